// A tile's place, as TMA wants it.
#pragma once
#include "kt/index.cuh"

namespace kt {

// An index that an int cannot hold lies outside every tensor map, as the least int does.
template <class Int>
KT_DEVICE int narrowed_index(Int index) { return index == int(index) ? int(index) : -0x7FFFFFFF - 1; }

// The last two indices count in tiles, along the rows and the columns. Any before them count in elements.
template <int Rank>
struct TilePlace : Index<Rank> {
  static constexpr int kRank = Rank;
};

template <class... Ints>
KT_DEVICE TilePlace<sizeof...(Ints)> tile_at(Ints... index) { return {{{narrowed_index(index)...}}}; }

// A tile's first element, in the same order.
template <int Rank>
struct TileCorner : TilePlace<Rank> {};

template <class... Ints>
KT_DEVICE TileCorner<sizeof...(Ints)> corner_at(Ints... index) { return {tile_at(index...)}; }

// The first element of a tile along an axis, counted from the last. A tile whose elements an int cannot count is moved to
// just before the array. An array of rank 1 is one row.
template <int Extent, int Axis, int Rank>
KT_DEVICE int first_element(TilePlace<Rank> tile) {
  const int index = Rank + Axis < 0 ? 0 : tile[Rank + Axis < 0 ? 0 : Rank + Axis];
  return unsigned(index) <= 0x7FFFFFFF / Extent - 1 ? index * Extent : -Extent;
}

template <int Extent, int Axis, int Rank>
KT_DEVICE int first_element(TileCorner<Rank> corner) {
  return unsigned(corner[Rank + Axis]) + Extent <= 0x7FFFFFFF ? corner[Rank + Axis] : -Extent;
}

// Calls `copy` with the coordinates of a box, innermost first: `col`, `row`, and the rest from `index`.
template <class Copy, int Rank, class... Ints>
KT_DEVICE void with_corner(Copy copy, Index<Rank> index, int col, int row, Ints... rest) {
  if constexpr (Rank == 1) copy(col);
  else if constexpr (2 + sizeof...(Ints) == Rank) copy(col, row, rest...);
  else with_corner(copy, index, col, row, rest..., index[Rank - 3 - sizeof...(Ints)]);
}

}  // namespace kt
