// Storing a tile from registers to global memory.
#pragma once
#include "kt/packed_tile.cuh"
#include "kt/window.cuh"

namespace kt {

// Stores the tile at `index`, `Run` registers to an access. What lies outside the array is skipped.
template <class L, int Run, class Threads, class Array>
KT_DEVICE void store(Threads group, const Array& array, TileIndex<Array> index,
                     const Tile<typename Array::Element, L>& tile) {
  if (group.thread & L::kCopies) return;
  const Window<L, Array> window(array, index, group.thread);
  const PackedTile<typename Array::Element, L, Run> runs(tile);
  if (window.is_inside) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      if (is_element<L>(group.thread, i)) array.write(window.address(i), runs[i]);
    }
  } else if (window.template has_whole_runs<Run>()) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      if (window.has(i)) array.write(window.address(i), runs[i]);
    }
  } else {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; ++i) {
      if (window.has(i)) array.write_one(window.address(i), runs.element(i));
    }
  }
}

}  // namespace kt
