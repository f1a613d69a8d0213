// A tile's place in a tensor map of all memory.
//
// The map's columns and rows are windows of one tile, and the tile starts so far into them that it leaves them where its
// mask ends. Two more axes count 16 bytes and 16 GiB, and put the windows at any address, since TMA's sums wrap.
// The map starts at an argument, `base`. It could not start just anywhere: TMA touches that address whenever a box
// leaves the map.
#pragma once
#include "kt/pointer.cuh"
#include "kt/subarray.cuh"
#include "kt/tile_at.cuh"

namespace kt {

constexpr unsigned long long kMaxPitchBytes = 1ull << 40;

template <int Rank>
struct MemoryCorner : TilePlace<Rank> {};

template <int Extent, int Axis, int Rank>
KT_DEVICE int first_element(MemoryCorner<Rank> corner) { return corner[Rank + Axis]; }

KT_DEVICE unsigned long long bytes_of_rows(int pitch, unsigned rows, unsigned itemsize) {
  return 1ull * unsigned(pitch) * (rows * itemsize);
}

KT_DEVICE unsigned long long bytes_of_rows(long long pitch, unsigned rows, unsigned itemsize) {
  return 1ull * pitch * itemsize % kMaxPitchBytes * rows;
}

// Of the tile that starts at `first`, so many `rows` and `columns` are wanted. Its rows lie `pitch` elements apart.
template <int Rows, int Columns, class Base, class T, class Int>
KT_DEVICE MemoryCorner<4> corner_in_memory(Base base, Pointer<T> first, Int pitch, int rows, int columns) {
  const int row = Rows - rows, column = Columns - columns;
  const unsigned long long skipped = bytes_of_rows(pitch, row, sizeof(T)) + unsigned(column) * sizeof(T);
  const unsigned long long place = (address_of(first) - address_of(base) - skipped) / 16;
  return {tile_at(int(place / (1 << 30)), int(place % (1 << 30)), row, column)};
}

// The same for a vector, whose map has no rows.
template <int Columns, class Base, class T>
KT_DEVICE MemoryCorner<3> corner_in_memory(Base base, Pointer<T> first, int columns) {
  const MemoryCorner<4> corner = corner_in_memory<1, Columns>(base, first, 0, 1, columns);
  return {tile_at(corner[0], corner[1], corner[3])};
}

}  // namespace kt
