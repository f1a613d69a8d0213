// Loading a tile whose elements each have their own index.
#pragma once
#include "kt/packed_tile.cuh"
#include "kt/places.cuh"

namespace kt {

template <class L, int Run, bool Proven = true, class Threads, class Array, class PlaceOf,
          class T = typename Array::Element>
KT_DEVICE Tile<T, L> gather(Threads group, const Array& array, PlaceOf place_of, typename Array::Element padding = {}) {
  const Places<L, Run, Proven, Array, PlaceOf> places{array, place_of, group.thread};
  PackedTile<T, L, Run> runs;
  if (places.are_vectors()) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      runs.set(i, [&](int) { return padding; });
      if (places.has(i)) runs[i] = array.template read<Run>(places.address(i));
    }
  } else {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      runs.set(i, [&](int k) { return places.has(i + k) ? array.read_one(places.address(i + k)) : padding; });
    }
  }
  return runs.unpacked();
}

}  // namespace kt
