// The threads of a kernel whose warps work in fours.
#pragma once
#include "kt/tile.cuh"

namespace kt {

// A group of whole warpgroups. wgmma takes its addresses from uniform registers, so `warp` comes through a shuffle,
// which shows the compiler that it is the same throughout a warp.
template <int Count, int First = 0, int Barrier = 0>
struct Warpgroups : Group<Count, First, Barrier> {
  const int warp;  // this warp's number in the group; outside it, not below Count / 32

  KT_DEVICE Warpgroups() : warp((shuffle(threadIdx.x / 32, 0) - First / 32) % 256) {}
  KT_DEVICE bool is_active() const { return warp < Count / 32; }
};

}  // namespace kt
