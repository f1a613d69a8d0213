// What one thread's subscripts need, beside those that kt::Global has itself.
#pragma once
#include "kt/global.cuh"

namespace kt {

// Compiles `body` twice, with its argument as a constant, and runs the version for `condition`.
template <class Body>
KT_DEVICE void in_two_versions(bool condition, Body body) {
  if (condition) body(true);
  else body(false);
}

// Calls the rare version of a kernel. Inlined, it would cost the usual one up to a third of its speed.
template <auto Function, class... Arguments>
KT_OUT_OF_LINE void out_of_line(Arguments... arguments) { Function(arguments...); }

template <class Array> struct FirstRow;
template <class Row, int Rows> struct FirstRow<Row[Rows]> { using Type = Row*; };

// A shared or local array, as a pointer that takes the same subscripts.
template <class Array>
using Pointer = typename FirstRow<Array>::Type;

// Python's subscripts count from the end when they are negative.
template <class Int, class Extent>
KT_DEVICE auto wrap_negative(Int index, Extent extent, bool is_excused = false) {
  return !is_excused && index < 0 ? index + extent : index;
}

// Whether `0 <= index < extent`, in one comparison.
template <class Int, class Extent>
KT_DEVICE bool is_in_range(Int index, Extent extent) {
  if constexpr (sizeof(Int) <= 4 && sizeof(Extent) <= 4) return unsigned(index) < unsigned(extent);
  else return 1ull * index < 1ull * extent;
}

template <class Array, class... Ints>
KT_DEVICE bool has_element(const Array& array, Ints... index) {
  int axis = 0;
  return (is_in_range(index, array.shape[axis++]) && ...);
}

// The subscripts of a kt.Disjoint, which leave alone what lies outside the array.
template <class Array, class... Ints>
KT_DEVICE auto read_or_zero(const Array& array, Ints... index) {
  return has_element(array, index...) ? array(index...) : typename Array::Element{};
}

template <class Array, class... Ints>
KT_DEVICE void write_or_drop(const Array& array, typename Array::Element value, Ints... index) {
  if (has_element(array, index...)) array(index...) = value;
}

}  // namespace kt
