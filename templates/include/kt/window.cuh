// The part of an array that one tile covers.
#pragma once
#include "kt/global.cuh"
#include "kt/ptx/schedule.cuh"
#include "kt/tile.cuh"

namespace kt {

// The position of a tile in an array, in the array's own type of integer.
template <class Array>
using TileIndex = Index<Array::kRank, typename Array::Extent>;

template <class Array> constexpr bool kIsOneTile = false;  // see kt/pointer_view.cuh

// One thread's view of the tile at `index`, which counts in tiles.
template <class L, class Array>
struct Window {
  const Array& array;
  decltype(+array.data) first;  // the element of register 0
  Index<L::kRank> room;         // how far the tile and the array both go on from there
  Index<L::kRank> mine;         // where register 0 lies in the tile
  bool is_inside = true;        // the whole tile lies in the array, and can move in whole runs

  KT_DEVICE Window(const Array& array, TileIndex<Array> index, int thread) : array(array) {
    using Unsigned = typename UnsignedOf<typename Array::Extent>::Type;
    mine = coordinates<L>(thread, 0);
    TileIndex<Array> at;
    #pragma unroll
    for (int axis = 0; axis < L::kRank; ++axis) {
      const Unsigned extent = L::extents()[axis], size = array.shape[axis], origin = index[axis] * extent;
      const Unsigned left = Unsigned(index[axis]) <= size / extent ? size - origin : 0;
      is_inside &= left >= extent;
      room[axis] = int(left < extent ? left : extent) - mine[axis];
      at[axis] = origin + mine[axis];
    }
    if constexpr (kIsOneTile<Array> && Array::kAligned16) is_inside = false;  // a second path would cost registers
    if constexpr (Array::kTestsAlignment) is_inside &= array.is_aligned();
    first = array.data + array.offset(at);
    if constexpr (kIsOneTile<Array>) first = opaque(first);
  }

  // The step along the unit axis is added last, so that it becomes the instruction's immediate offset.
  KT_DEVICE auto address(int i) const {
    Index<L::kRank> at = coordinates<L>(0, i);
    int along = 0;
    if constexpr (Array::kUnitAxis >= 0) {
      along = at[Array::kUnitAxis];
      at[Array::kUnitAxis] = 0;
    }
    return first + array.offset(at) + along;
  }

  KT_DEVICE bool has(int i) const {
    bool inside = is_element<L>(0, i);  // known at compile time, so a register that is all padding costs nothing
    #pragma unroll
    for (int axis = 0; axis < L::kRank; ++axis) {
      const int further = coordinates<L>(0, i)[axis];
      inside &= kIsOneTile<Array> && Array::kAligned16 ? mine[axis] + further < array.shape[axis] : further < room[axis];
    }
    return inside;
  }

  // Whether each of this thread's runs is known to lie wholly inside the array or wholly outside it.
  template <int Run>
  KT_DEVICE bool has_whole_runs() const {
    if (Array::kAligned16 || !kIsOneTile<Array> || Run == 1) return Array::kAligned16;
    bool all = true;
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) all &= has(i) == has(i + Run - 1);
    return all;
  }
};

}  // namespace kt
