// Arrays that a kernel makes for itself, from another array or from an address.
#pragma once
#include "kt/global.cuh"

namespace kt {

// The elements from `start` up to `stop` along `Axis`. Both are clamped to the array.
template <class Part, int Axis, class Array>
KT_DEVICE Part slice(const Array& array, typename Array::Extent start, typename Array::Extent stop) {
  Part part = array.template as<Part>();
  stop = stop < 0 ? 0 : stop < part.shape[Axis] ? stop : part.shape[Axis];
  start = start < 0 ? 0 : start < stop ? start : stop;
  part.data += 1ll * start * part.strides[Axis];
  part.shape[Axis] = stop - start;
  return part;
}

// All the memory from an array's first element on, as one row.
template <class Row, class Array>
KT_DEVICE Row raw_memory(const Array& array) {
  using Extent = typename Row::Extent;
  return {array.data, {Extent(~0ull >> (65 - 8 * sizeof(Extent)))}, {1}};
}

template <class Array>
KT_DEVICE unsigned long long address_of(const Array& array) { return reinterpret_cast<unsigned long long>(array.data); }

template <class Array>
KT_DEVICE Array array_at(unsigned long long address, decltype(Array::shape) shape, decltype(Array::strides) strides) {
  return {reinterpret_cast<typename Array::Element*>(address), shape, strides};
}

}  // namespace kt
