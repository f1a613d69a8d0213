// Storing a tile whose elements each have their own index.
#pragma once
#include "kt/packed_tile.cuh"
#include "kt/places.cuh"

namespace kt {

template <class L, int Run, bool Proven = true, class Threads, class Array, class PlaceOf>
KT_DEVICE void scatter(Threads group, const Array& array, PlaceOf place_of,
                       const Tile<typename Array::Element, L>& tile) {
  if (group.thread & L::kCopies) return;
  const Places<L, Run, Proven, Array, PlaceOf> places{array, place_of, group.thread};
  const PackedTile<typename Array::Element, L, Run> runs(tile);
  if (places.are_vectors()) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      if (places.has(i)) array.write(places.address(i), runs[i]);
    }
  } else {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; ++i) {
      if (places.has(i)) array.write_one(places.address(i), runs.element(i));
    }
  }
}

}  // namespace kt
