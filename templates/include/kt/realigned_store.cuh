// Storing a matrix whose rows start anywhere, in vectors all the same.
//
// Each row goes into shared memory as far past a multiple of 16 bytes as it lies in the array. Threads then copy the
// vectors that lie wholly inside it, and the few elements before and after those one by one:
//
//   row 0   |. . . a|b c d e|f g h i|j k . .|
//   row 1   |. . a b|c d e f|g h i j|k . . .|
#pragma once
#include "kt/packet.cuh"
#include "kt/ptx/schedule.cuh"
#include "kt/window.cuh"

namespace kt {

// Stores the tile at `index`, `Band` rows at a time. Its rows are counted along `RowAxis`, its `Columns` go along the
// array's contiguous axis, and any other axis has one element. Registers lie in one block of 16 rows `Together` at a
// time. What lies outside the array is skipped.
template <class L, int RowAxis, int Rows, int Columns, int Band, int Together, class Threads, class Array, class T,
          unsigned Room>
KT_DEVICE void store_realigned(Threads group, const Array& array, TileIndex<Array> index, const Tile<T, L>& tile,
                               T (&buffer)[Room]) {
  // A thread copies from rows that are 16 apart, and so have the same shift.
  constexpr int kVector = 16 / sizeof(T), kAxis = Array::kUnitAxis, kLanes = Threads::kThreads / 16;
  constexpr int kVectors = (Columns + kVector - 1) / kVector, kOwnVectors = (kVectors + kLanes - 1) / kLanes;
  static_assert(Band % 16 == 0 && Band * (kVectors + 2) * kVector <= Room, "the buffer holds a band, and its shifts");
  const Window<L, Array> window(array, index, /*thread=*/0);
  const int rows = window.has(0) ? window.room[RowAxis] : 0, columns = window.room[kAxis];
  const auto stride = array.stride(RowAxis);
  const int pitch = (kVectors + 1) * kVector + unsigned(stride) % kVector;  // the spare vector spreads rows over banks
  const int shift = reinterpret_cast<unsigned long long>(window.first) / sizeof(T) % kVector;

  // Addresses that were computed ahead of a loop would take registers all through it.
  const unsigned thread = unsigned(copy_register(group.thread)) % Threads::kThreads;
  const auto mine = coordinates<L>(thread, 0);
  const int own_place = shift + mine[RowAxis] * pitch + mine[kAxis];
  const int own_row = thread / kLanes, lane = thread % kLanes;
  const int head = -(shift + own_row * pitch) & (kVector - 1), tail = (columns - head) & (kVector - 1);

  #pragma unroll
  for (int start = 0; start < Rows; start += Band) {
    if (start > 0) group.sync();
    #pragma unroll
    for (int first = 0; first < L::kRegisters; first += Together) {
      if ((thread & L::kCopies) || unsigned(mine[RowAxis] + coordinates<L>(0, first)[RowAxis] - start) >= Band) continue;
      #pragma unroll
      for (int i = first; i < first + Together; ++i) {
        const auto more = coordinates<L>(0, i);
        T* row = buffer + (own_place + (more[RowAxis] - start) * pitch);
        if (is_element<L>(thread, i)) store_shared(row + more[kAxis], pack<1>(elements(tile) + i));
      }
    }
    group.sync();
    #pragma unroll 1
    for (int row = own_row; row < Band && start + row < rows; row += 16) {
      const T* from = buffer + shift + row * pitch;
      T* to = window.first + (start + row) * stride;
      Packet<16> vectors[kOwnVectors];
      #pragma unroll
      for (int i = 0, col = head + lane * kVector; i < kOwnVectors; ++i, col += kLanes * kVector) {
        if (col + kVector <= columns) vectors[i] = load_shared<16>(from + col);
      }
      #pragma unroll
      for (int first = 0; first < 2 * kVector; first += kLanes) {
        const int edge = first + lane, col = edge < head ? edge : columns - 1 - (edge - head);
        if (edge < head + tail && edge < columns) array.write(to + col, load_shared<sizeof(T)>(from + col));
      }
      #pragma unroll
      for (int i = 0, col = head + lane * kVector; i < kOwnVectors; ++i, col += kLanes * kVector) {
        if (col + kVector <= columns) array.write(to + col, vectors[i]);
      }
    }
  }
}

}  // namespace kt
