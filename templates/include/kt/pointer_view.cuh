// A tile of pointers with strides, under a mask of bounds, as an array of its own.
#pragma once
#include "kt/window.cuh"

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

// An array that is no larger than its tile, which is loaded or stored at index zero.
template <class Array> struct OneTile : Array {};
template <class Array> constexpr bool kIsOneTile<OneTile<Array>> = true;

template <class View, class Pointer>
KT_DEVICE View view_at(Pointer first, decltype(View::shape) shape, decltype(View::strides) strides) {
  View view;
  view.data = first.data;
  view.shape = shape;
  view.strides = strides;
  return view;
}

}  // namespace kt
