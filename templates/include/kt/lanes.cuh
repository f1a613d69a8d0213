// Warp operations that only some lanes of a warp may reach.
#pragma once
#include "kt/ptx/bits.cuh"
#include "kt/warp_reduce.cuh"

namespace kt {

// The lanes that have not exited, once all of them are at this call.
KT_DEVICE unsigned live_lanes() { return ballot(true); }

// Whether the lane that a shuffle reads for the lane `own` is one of `lanes`.
KT_DEVICE bool can_shuffle(unsigned lanes, int, int lane) { return lanes >> (lane & 31) & 1; }
KT_DEVICE bool can_shuffle_xor(unsigned lanes, int own, int bits) { return can_shuffle(lanes, own, own ^ bits); }

KT_DEVICE bool can_shuffle_up(unsigned lanes, int own, int delta) {
  const int source = own - (delta & 31);
  return can_shuffle(lanes, own, source < 0 ? own : source);
}

KT_DEVICE bool can_shuffle_down(unsigned lanes, int own, int delta) {
  const int source = own + (delta & 31);
  return can_shuffle(lanes, own, source > 31 ? own : source);
}

// Combines the values of those of `lanes` up to `last`, in order. A butterfly would need the lanes that are missing.
template <class T, class Combine>
KT_DEVICE T fold_lanes(T value, unsigned lanes, Combine combine, int last = 31) {
  T result = shuffle(value, ffs(lanes) - 1, lanes);
  for (unsigned rest = lanes & (lanes - 1); rest; rest &= rest - 1) {
    const int lane = ffs(rest) - 1;
    const T theirs = shuffle(value, lane, lanes);
    if (lane <= last) result = combine(result, theirs);
  }
  return result;
}

template <class T>
KT_DEVICE T warp_sum(T value, unsigned lanes) {
  return lanes == kAllLanes ? warp_sum(value) : fold_lanes(value, lanes, Sum{});
}

template <class T>
KT_DEVICE T warp_min(T value, unsigned lanes) {
  return lanes == kAllLanes ? warp_min(value) : fold_lanes(value, lanes, Min{});
}

template <class T>
KT_DEVICE T warp_max(T value, unsigned lanes) {
  return lanes == kAllLanes ? warp_max(value) : fold_lanes(value, lanes, Max{});
}

template <class T>
KT_DEVICE T warp_cumsum(T value, unsigned lanes) {
  return lanes == kAllLanes ? warp_cumsum(value) : fold_lanes(value, lanes, Sum{}, lane_index());
}

}  // namespace kt
