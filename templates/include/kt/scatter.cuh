// Storing a tile whose elements each have their own index.
#pragma once
#include "kt/places.cuh"

namespace kt {

template <class L, int Run, bool Proven = true, class Threads, class Array, class PlaceOf>
KT_DEVICE void scatter(Threads group, const Array& array, PlaceOf place_of, const Tile<typename Array::Element, L>& tile) {
  if (group.thread & L::kCopies) return;
  const Places<L, Run, Proven, Array, PlaceOf> places{array, place_of, group.thread};
  if (places.are_vectors()) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      if (places.has(i)) array.template write<Run>(places.address(i), elements(tile) + i);
    }
  } else {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; ++i) {
      if (places.has(i)) array.template write<1>(places.address(i), elements(tile) + i);
    }
  }
}

}  // namespace kt
