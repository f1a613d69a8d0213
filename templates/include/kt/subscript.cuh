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
using RowPointer = typename FirstRow<Array>::Type;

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

// A kt::Global whose negative indices count from the end, along each axis that has a bit in `Axes`.
template <unsigned long long Axes, class Array>
struct Wraparound {
  using Element = typename Array::Element;

  const Array& array;
  unsigned long long excused;  // the axes whose indices are known not to be negative after all

  template <int Axis, class Int>
  KT_DEVICE auto place(Int index) const {
    if constexpr (Axes >> Axis & 1) return wrap_negative(index, array.shape[Axis], excused >> Axis & 1);
    else return index;
  }

  // Each step takes one index from the front, and puts its place at the back.
  template <int Axis = 0, class Int, class... Ints>
  KT_DEVICE auto address(Int index, Ints... rest) const {
    if constexpr (Axis == Array::kRank) return array.address(index, rest...);
    else return address<Axis + 1>(rest..., place<Axis>(index));
  }

  template <int Axis = 0, class Int, class... Ints>
  KT_DEVICE bool has(Int index, Ints... rest) const {
    if constexpr (Axis == Array::kRank) return has_element(array, index, rest...);
    else return has<Axis + 1>(rest..., place<Axis>(index));
  }

  template <class... Ints>
  KT_DEVICE decltype(auto) operator()(Ints... index) const { return Array::element_at(address(index...)); }

  template <class Int>
  KT_DEVICE decltype(auto) operator[](Int index) const { return (*this)(index); }

  template <class... Ints>
  KT_DEVICE Element unchanged(Ints... index) const { return load_constant(address(index...)); }

  template <int Axis = 0, class Int, class... Ints>
  KT_DEVICE auto row(Int index, Ints... rest) const {
    if constexpr (Axis > sizeof...(Ints)) return array.row(index, rest...);
    else return row<Axis + 1>(rest..., place<Axis>(index));
  }

  template <class Int>
  KT_DEVICE auto column(Int index) const { return array.column(wrap_negative(index, array.shape[1], excused)); }
};

template <unsigned long long Axes = ~0ull, unsigned long long Excused = Axes, class Array>
KT_DEVICE Wraparound<Axes, Array> wraparound(const Array& array, bool is_excused = false) {
  return {array, is_excused ? Excused : 0};
}

template <unsigned long long Axes, class Array, class... Ints>
KT_DEVICE bool has_element(const Wraparound<Axes, Array>& view, Ints... index) { return view.has(index...); }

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
