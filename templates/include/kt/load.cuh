// Loading a tile from global memory into registers.
#pragma once
#include "kt/window.cuh"

namespace kt {

// Loads the tile at `index`, `Run` registers to an access. What lies outside the array is `padding`.
template <class L, int Run, class Threads, class Array, class T = typename Array::Element>
KT_DEVICE Tile<T, L> load(Threads group, const Array& array, Index<L::kRank> index, typename Array::Element padding = {}) {
  const Window<L, Array> window(array, index, group.thread);
  // Unpacking inside the branches would wait for this tile before the next one's loads have started.
  Packet<Run * sizeof(T)> runs[L::kRegisters / Run];
  if (window.is_interior) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) runs[i / Run] = array.template read<Run>(window.address(i));
  } else {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      T values[Run];
      #pragma unroll
      for (int k = 0; k < Run; ++k) values[k] = padding;
      if constexpr (Run == 1 || Array::kWholeVectors) {
        runs[i / Run] = pack<Run>(values);
        if (window.has(i)) runs[i / Run] = array.template read<Run>(window.address(i));
      } else {
        #pragma unroll
        for (int k = 0; k < Run; ++k) {
          if (window.has(i + k)) values[k] = array.read_one(window.address(i + k));
        }
        runs[i / Run] = pack<Run>(values);
      }
    }
  }
  Tile<T, L> tile;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += Run) unpack<Run>(runs[i / Run], elements(tile) + i);
  return tile;
}

}  // namespace kt
