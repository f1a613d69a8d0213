// A tile's place, as TMA wants it.
#pragma once
#include "kt/index.cuh"

namespace kt {

// The last two indices count in tiles, along the rows and the columns. Any before them count in elements.
template <class... Ints>
KT_DEVICE Index<sizeof...(Ints)> tile_at(Ints... index) { return {index...}; }

// The first element of tile `index`. One whose elements an int cannot count is moved to just before the array.
template <int Extent>
KT_DEVICE int first_element(int index) { return unsigned(index) <= 0x7FFFFFFF / Extent - 1 ? index * Extent : -Extent; }

// Calls `copy` with the coordinates of a box, innermost first: `col`, `row`, and the rest from `index`.
template <class Copy, int Rank, class... Ints>
KT_DEVICE void with_corner(Copy copy, Index<Rank> index, int col, int row, Ints... rest) {
  if constexpr (Rank == 1) copy(col);
  else if constexpr (2 + sizeof...(Ints) == Rank) copy(col, row, rest...);
  else with_corner(copy, index, col, row, rest..., index[Rank - 3 - sizeof...(Ints)]);
}

}  // namespace kt
