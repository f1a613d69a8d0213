// Printing a tile as nested lists.
#pragma once
#include "kt/convert_layout.cuh"
#include "kt/print.cuh"

namespace kt {

// How many of the lists start at a row-major position.
template <class L>
KT_DEVICE int lists_starting_at(unsigned position) {
  int count = 0;
  for (int axis = L::kRank - 1, size = 1; axis >= 0; --axis) {
    size *= L::extents()[axis];
    count += position % size == 0;
  }
  return count;
}

// The elements reach the first thread through `buffer`, in as many rounds as that takes.
template <class L, class Threads, class Part, class T, unsigned Room>
KT_DEVICE void print_tile(Threads group, const char* conversion, const Part& tile, T (&buffer)[Room]) {
  for (unsigned start = 0; start < L::kSize; start += Room) {
    if (start > 0) group.sync();
    #pragma unroll
    for (int i = 0; i < L::kRegisters; ++i) {
      const unsigned place = row_major_position<L>(group.thread, i) - start;
      if ((group.thread & L::kCopies) == 0 && place < Room) store_shared(buffer + place, pack<1>(elements(tile) + i));
    }
    group.sync();
    #pragma unroll 1
    for (unsigned position = start; group.thread == 0 && position < start + Room && position < L::kSize; ++position) {
      T value;
      unpack<1>(load_shared<sizeof(T)>(buffer + (position - start)), &value);
      if (position > 0) print(", ");
      for (int k = lists_starting_at<L>(position); k > 0; --k) print("[");
      print(conversion, spelt(value));
      for (int k = lists_starting_at<L>(position + 1); k > 0; --k) print("]");
    }
  }
}

}  // namespace kt
