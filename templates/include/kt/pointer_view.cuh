// A tile of pointers with strides, under a mask of bounds, as an array of its own.
#pragma once
#include "kt/global.cuh"

namespace kt {

// How many of the `size` integers from `start` on are less than `limit`.
template <class Int>
KT_DEVICE int count_below(Int start, Int limit, int size) {
  using Unsigned = typename UnsignedOf<Int>::Type;
  const Unsigned left = start < limit ? Unsigned(limit) - Unsigned(start) : 0;
  return int(left < Unsigned(size) ? left : size);
}

// How many are no greater.
template <class Int>
KT_DEVICE int count_up_to(Int start, Int limit, int size) {
  return start <= limit ? count_below(start, limit, size - 1) + 1 : 0;
}

template <class View, class Pointer>
KT_DEVICE View view_at(Pointer first, decltype(View::shape) shape, decltype(View::strides) strides) {
  return {first.data, shape, strides};
}

}  // namespace kt
