// Any regular part of a tile, through shared memory.
#pragma once
#include "kt/convert_layout.cuh"

namespace kt {

// Element `at` of the result is element `start + step * at` of the tile, or zero where the tile has no such element.
template <class From, class To, class Threads, class Part, class T, unsigned Room>
KT_DEVICE Tile<T, To> section(Threads group, const Part& tile, Index<From::kRank> start, Index<From::kRank> step,
                              T (&buffer)[Room]) {
  const auto from = [&](int i) {
    unsigned position = 0;
    bool is_kept = is_element<From>(group.thread, i);
    #pragma unroll
    for (int axis = 0; axis < From::kRank; ++axis) {
      const int distance = unsigned(coordinates<From>(group.thread, i)[axis]) - start[axis];
      const unsigned at = distance / step[axis], extent = To::extents()[axis];
      is_kept &= distance % step[axis] == 0 && at < extent;
      position = position * extent + at;
    }
    return is_kept ? position : ~0u;
  };
  const auto to = [&](int i) {
    Index<From::kRank> at = coordinates<To>(group.thread, i);
    #pragma unroll
    for (int axis = 0; axis < From::kRank; ++axis) at[axis] = unsigned(start[axis]) + step[axis] * at[axis];
    return at.inside(From::extents()) ? row_major_position<To>(group.thread, i) : ~0u;
  };
  return move_through<From, To, 1, 1, To::kSize, /*Skips=*/true>(group, elements(tile), buffer, from, to);
}

}  // namespace kt
