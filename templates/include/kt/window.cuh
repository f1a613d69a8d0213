// The part of an array that one tile covers.
#pragma once
#include "kt/global.cuh"
#include "kt/tile.cuh"

namespace kt {

// One thread's view of the tile at `index`, which counts in tiles.
template <class L, class Array>
struct Window {
  const Array& array;
  decltype(+array.data) first;  // the element of register 0
  Index<L::kRank> room;         // how far the tile and the array both go on from there
  bool is_interior;             // the whole tile lies in the array

  KT_DEVICE Window(const Array& array, Index<L::kRank> index, int thread) : array(array), is_interior(!L::kPadded) {
    Index<L::kRank> at = coordinates<L>(thread, 0);
    #pragma unroll
    for (int axis = 0; axis < L::kRank; ++axis) {
      const unsigned extent = L::extents()[axis], size = array.shape[axis], origin = index[axis] * extent;
      const unsigned left = unsigned(index[axis]) <= size / extent ? size - origin : 0;
      is_interior &= left >= extent;
      room[axis] = int(left < extent ? left : extent) - at[axis];
      at[axis] += origin;
    }
    first = array.data + array.offset(at);
  }

  KT_DEVICE auto address(int i) const { return first + array.offset(coordinates<L>(0, i)); }

  KT_DEVICE bool has(int i) const {
    bool inside = true;
    #pragma unroll
    for (int axis = 0; axis < L::kRank; ++axis) inside &= coordinates<L>(0, i)[axis] < room[axis];
    return inside;
  }
};

}  // namespace kt
