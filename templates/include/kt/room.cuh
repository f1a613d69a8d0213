// How much of a tile lies in its array, so that reductions, scans and sorts can skip the rest.
#pragma once
#include "kt/global.cuh"

namespace kt {

// How many of the `size` elements of the tile at `index` lie in an axis of `extent`.
template <class Int>
KT_DEVICE int elements_inside(Int extent, Int index, int size) {
  using Unsigned = typename UnsignedOf<Int>::Type;
  const Unsigned left = Unsigned(index) <= Unsigned(extent) / size ? extent - Unsigned(index) * size : 0;
  return int(left < Unsigned(size) ? left : size);
}

// How many of the `size` elements from `start` on come before the end of the axis. An empty axis has none.
template <class Int>
KT_DEVICE int elements_before_end(Int extent, Int start, int size) {
  return extent == 0 || start >= extent ? 0 : start <= extent - size ? size : int(extent - start);
}

}  // namespace kt
