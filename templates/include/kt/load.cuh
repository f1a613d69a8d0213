// Loading a tile from global memory into registers.
#pragma once
#include "kt/packed_tile.cuh"
#include "kt/window.cuh"

namespace kt {

// Loads the tile at `index`, `Run` registers to an access. What lies outside the array is `padding`.
template <class L, int Run, class Threads, class Array, class T = typename Array::Element>
KT_DEVICE Tile<T, L> load(Threads group, const Array& array, TileIndex<Array> index,
                          typename Array::Element padding = {}) {
  const Window<L, Array> window(array, index, group.thread);
  PackedTile<T, L, Run> runs;
  if (window.is_inside) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      if constexpr (L::kPadded) runs.set(i, [&](int) { return padding; });
      if (is_element<L>(group.thread, i)) runs[i] = array.template read<Run>(window.address(i));
    }
  } else if (window.template has_whole_runs<Run>()) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      runs.set(i, [&](int) { return padding; });
      if (window.has(i)) runs[i] = array.template read<Run>(window.address(i));
    }
  } else {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      runs.set(i, [&](int k) { return window.has(i + k) ? array.read_one(window.address(i + k)) : padding; });
    }
  }
  return runs.unpacked();
}

}  // namespace kt
