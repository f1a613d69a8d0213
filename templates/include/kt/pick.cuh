// A part of a tile that the same warps hold already.
#pragma once
#include "kt/bits.cuh"
#include "kt/tile.cuh"

namespace kt {

// Keeps the registers whose numbers agree with `which` in the bits of `Mask`. For a constant `which` that is free.
template <int Mask, class T, int N>
KT_DEVICE auto pick_registers(const Registers<T, N>& tile, int which) {
  typename Storage<T, (N >> kBitCount<Mask>)>::Type part;
  #pragma unroll
  for (int i = 0; i < N; ++i) {
    T& kept = elements(part)[without_bits<Mask>(i)];
    kept = (i & Mask) == 0 || (i & Mask) == which ? T(tile[i]) : T(kept);
  }
  return part;
}

// Gives each lane the registers of the one that agrees with `which` in the bits of `Mask`, and with itself elsewhere.
template <int Mask, class Threads, class Part>
KT_DEVICE Part pick_lanes(Threads group, Part part, int which) {
  auto* values = elements(part);
  const int lane = (group.thread % 32 & ~Mask) | (which & Mask);
  #pragma unroll
  for (int i = 0; i < int(sizeof(Part) / sizeof(*values)); ++i) values[i] = shuffle(values[i], lane);
  return part;
}

}  // namespace kt
