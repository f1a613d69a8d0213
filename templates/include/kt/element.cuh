// Single elements of an array.
#pragma once
#include "kt/global.cuh"

namespace kt {

// Where an element lies, and whether it is wanted at all.
template <int Rank, class Int>
struct Place {
  Index<Rank, Int> index;
  bool wanted = true;

  KT_DEVICE Place only_if(bool mask) const { return {index, mask}; }
  template <class Array>
  KT_DEVICE bool is_in(const Array& array) const { return wanted & array.contains(index); }
};

template <class... Ints>
KT_DEVICE auto at(Ints... index) { return Place<sizeof...(Ints), decltype((0 + ... + index))>{{index...}}; }

template <class Array, class Where>
KT_DEVICE auto read(const Array& array, Where place, typename Array::Element padding = {}) {
  return place.is_in(array) ? array.read_one(array.data + array.offset(place.index)) : padding;
}

// The group's first thread writes for all.
template <class Threads, class Array, class Where>
KT_DEVICE void write(Threads group, const Array& array, Where place, typename Array::Element value) {
  if (group.thread == 0 && place.is_in(array)) array.write_one(array.data + array.offset(place.index), value);
}

}  // namespace kt
