// Gathering a tile into a stage of a pipeline.
#pragma once
#include "kt/cp_async_pipeline.cuh"
#include "kt/places.cuh"

namespace kt {

// For a tile whose runs are known to be aligned vectors, each of which is wanted whole or not at all. Each `Span`
// columns lie side by side in memory, and so share one address: the copiers have few instructions to spare.
template <class L, int Rows, int Columns, int Span, class Threads, class Shared, class Array, class PlaceOf>
KT_DEVICE void gather_vectors_async(Threads group, Shared& to, const Array& array, PlaceOf place_of) {
  if (group.thread & L::kCopies) return;
  auto from = array.data;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += 16 / sizeof(typename Shared::Element)) {
    const auto place = place_of(i);
    const int further = coordinates<L>(0, i)[Columns] % Span;
    if (further == 0) from = array.data + array.offset(place.index);
    if (!is_element<L>(group.thread, i)) continue;
    const int bytes = place.is_in(array) ? 16 : 0;  // a copy of none reads nothing, so its address may lie anywhere
    cp_async(destination<L, Rows, Columns>(to, group.thread, i), from + further, bytes);
  }
}

// Runs that turn out to be aligned vectors are copied in the background, and any others at once.
template <class L, int Rows, int Columns, bool Proven = true, class Threads, class To, class Array, class PlaceOf>
KT_DEVICE void gather_async(Threads group, To& to, const Array& array, PlaceOf place_of) {
  using T = typename To::Element;
  constexpr int kRun = 16 / sizeof(T);
  if (group.thread & L::kCopies) return;
  const Places<L, kRun, Proven, Array, PlaceOf> places{array, place_of, group.thread};
  if (places.are_vectors()) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += kRun) {
      if (!is_element<L>(group.thread, i)) continue;
      copy_run<L, Rows, Columns>(to, group.thread, i, array, places.address(i), places.has(i));
    }
    return;
  }
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += kRun) {
    if (!is_element<L>(group.thread, i)) continue;
    T values[kRun];
    #pragma unroll
    for (int k = 0; k < kRun; ++k) values[k] = places.has(i + k) ? array.read_one(places.address(i + k)) : T{};
    put_run<L, Rows, Columns>(to, group.thread, i, pack<kRun>(values));
  }
}

}  // namespace kt
