// Loading a tile whose elements each have their own index.
#pragma once
#include "kt/places.cuh"

namespace kt {

template <class L, int Run, bool Proven = true, class Threads, class Array, class PlaceOf, class T = typename Array::Element>
KT_DEVICE Tile<T, L> gather(Threads group, const Array& array, PlaceOf place_of, typename Array::Element padding = {}) {
  const Places<L, Run, Proven, Array, PlaceOf> places{array, place_of, group.thread};
  // Unpacking inside the branches would wait for this tile before the next one's loads have started.
  Packet<Run * sizeof(T)> runs[L::kRegisters / Run];
  T values[Run];
  if (places.are_vectors()) {
    #pragma unroll
    for (int k = 0; k < Run; ++k) values[k] = padding;
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      runs[i / Run] = pack<Run>(values);
      if (places.has(i)) runs[i / Run] = array.template read<Run>(places.address(i));
    }
  } else {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      #pragma unroll
      for (int k = 0; k < Run; ++k) values[k] = places.has(i + k) ? array.read_one(places.address(i + k)) : padding;
      runs[i / Run] = pack<Run>(values);
    }
  }
  Tile<T, L> tile;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += Run) unpack<Run>(runs[i / Run], elements(tile) + i);
  return tile;
}

}  // namespace kt
