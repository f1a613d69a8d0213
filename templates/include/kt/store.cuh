// Storing a tile from registers to global memory.
#pragma once
#include "kt/window.cuh"

namespace kt {

// Stores the tile at `index`, `Run` registers to an access. What lies outside the array is skipped.
template <class L, int Run, class Threads, class Array>
KT_DEVICE void store(Threads group, const Array& array, Index<L::kRank> index, const Tile<typename Array::Element, L>& tile) {
  if (group.thread & L::kCopies) return;
  const Window<L, Array> window(array, index, group.thread);
  const auto* values = elements(tile);
  if (window.is_interior) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) array.template write<Run>(window.address(i), values + i);
  } else {
    constexpr int kStep = Array::kWholeVectors ? Run : 1;
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += kStep) {
      if (window.has(i)) array.template write<kStep>(window.address(i), values + i);
    }
  }
}

}  // namespace kt
