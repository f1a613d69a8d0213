// A small matrix in shared memory between TMA and threads, such as a row of scales. It has no swizzle.
#pragma once
#include "kt/shared_tile.cuh"

namespace kt {

template <class T, int Rows, int Columns>
struct alignas(128) SideTile {
  using Element = T;
  using Bytes = SideTile<unsigned char, Rows, Columns * sizeof(T)>;
  static constexpr int kRows = Rows, kColumns = Columns, kBoxColumns = Columns;

  unsigned char bytes[Rows * Columns * sizeof(T)];

  static KT_DEVICE unsigned plain_offset(unsigned row, unsigned col) { return (row * Columns + col) * sizeof(T); }

  KT_DEVICE const void* at(Index<3> mine, Index<3> more) const {
    return bytes + plain_offset(mine[1], mine[2]) + plain_offset(more[1], more[2]);
  }

  KT_DEVICE void* at(Index<3> mine, Index<3> more) {
    return bytes + plain_offset(mine[1], mine[2]) + plain_offset(more[1], more[2]);
  }
};

}  // namespace kt
