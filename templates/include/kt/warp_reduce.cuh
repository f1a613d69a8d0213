// Reductions over all the lanes of a warp, of one value each.
#pragma once
#include "kt/ptx/warp.cuh"
#include "kt/reduce.cuh"

namespace kt {

template <class T> KT_DEVICE T warp_sum(T value) { return reduce_lanes<31>(value, Sum{}); }
template <class T> KT_DEVICE T warp_min(T value) { return reduce_lanes<31>(value, Min{}); }
template <class T> KT_DEVICE T warp_max(T value) { return reduce_lanes<31>(value, Max{}); }

template <class T>
KT_DEVICE T warp_cumsum(T value) {
  #pragma unroll
  for (int delta = 1; delta < 32; delta *= 2) {
    const T below = shuffle_up(value, delta);
    if (lane_index() >= delta) value = Sum{}(below, value);
  }
  return value;
}

}  // namespace kt
