// Storing or adding an MMA's fragments by TMA. Each warp sends its own rows, so no barrier is needed between warps.
#pragma once
#include "kt/ptx/roles.cuh"
#include "kt/ptx/schedule.cuh"
#include "kt/ptx/stmatrix.cuh"
#include "kt/ptx/tma.cuh"
#include "kt/shared_tile.cuh"
#include "kt/tile_at.cuh"

namespace kt {

// A warp fills one box while the copy engine reads its others. A box takes the 16 rows of some fragments.
template <int BoxBytes, int Warps, int Boxes>
struct alignas(BoxBytes < 1024 ? BoxBytes : 1024) StoreBuffer {
  static constexpr int kBoxes = Boxes;

  unsigned char boxes[Warps][Boxes][BoxBytes];
};

template <bool Adds>
struct StoreBox {
  const TensorMap& map;
  const void* from;

  template <class... Ints>
  KT_DEVICE void operator()(Ints... corner) const {
    Adds ? tma_add(map, from, corner...) : tma_store(map, from, corner...);
  }
};

// Writes the columns of one box from `values`, which are fragments of 16 x 8.
template <class Box, class T>
KT_DEVICE void fill_box(Box& box, const T* values, int lane) {
  #pragma unroll
  for (int col = 0; col < Box::kColumns; col += sizeof(T) == 2 ? 16 : 8) {
    if constexpr (sizeof(T) == 2) {
      stmatrix<4>(box.at({0, lane % 16, lane / 16 * 8}, {0, 0, col}), pack<8>(values + col / 2).words);
    } else {
      store_shared(box.at({0, lane / 4, lane % 4 * 2}, {0, 0, col}), pack<2>(values + col / 2));
      store_shared(box.at({0, lane / 4, lane % 4 * 2}, {0, 8, col}), pack<2>(values + col / 2 + 2));
    }
  }
}

// Likewise, but each column of the fragments becomes a row of the box, which is one or two whole sectors.
template <class Box, class T>
KT_DEVICE void fill_box_transposed(Box& box, const T* values, int lane) {
  constexpr int kRows = sizeof(T) == 2 && Box::kRows > 8 ? 16 : 8;  // at a time
  #pragma unroll
  for (int row = 0; row < Box::kRows; row += kRows) {
    if constexpr (sizeof(T) == 2) {
      void* to = box.at({0, lane / 16 * 8 % kRows + lane % 8, lane & 8}, {0, row, 0});
      stmatrix<kRows / 4, /*Transposed=*/true>(to, pack<kRows / 2>(values + row / 2).words);
    } else {
      #pragma unroll
      for (int i = 0; i < 4; ++i) {
        store_shared(box.at({0, lane % 4 * 2, lane / 4}, {0, row + i % 2, i / 2 * 8}), pack<1>(values + row / 2 + i));
      }
    }
  }
}

// Starts storing the tile at `index`, which is `Rows` x `Columns` in the array. What lies outside the array is skipped.
// A box takes `PerBox` columns of the layout, which are rows of the array if the tile is `Transposed`.
template <class L, int Rows, int Columns, int PerBox, bool Transposed = false, bool Adds = false, class Threads,
          class Place, class T, int N, class Buffer>
KT_DEVICE void tma_store_tile(Threads group, const TensorMap& map, Place index, const Registers<T, N>& tile,
                              Buffer& buffer) {
  constexpr int kBoxColumns = Transposed ? 16 : PerBox, kRegisters = PerBox / 2, kBoxes = Buffer::kBoxes;
  using Box = SharedTile<T, Transposed ? PerBox : 16, kBoxColumns, kBoxColumns * sizeof(T)>;
  const int first_row = first_element<Rows, -2>(index), first_col = first_element<Columns, -1>(index);
  // Addresses that were computed ahead of a loop would take registers all through it.
  const int lane = copy_register(group.thread) % 32, warp = group.warp, first = warp * 32;
  bool is_outside = first_row < 0 || first_col < 0 || (first & L::kCopies);
  #pragma unroll
  for (int axis = 0; axis < Place::kRank - 2; ++axis) is_outside |= index[axis] < 0;
  if (is_outside) return;
  tma_store_wait<0>();
  // A fence is slow, so if the buffer has room for all the boxes, they are sent together.
  constexpr int kCount = N / kRegisters, kTogether = kCount <= kBoxes ? kCount : 1;
  const auto row_of = [&](int count) KT_INLINED { return position<L>(first, count * kRegisters)[Transposed ? 2 : 1]; };
  const auto col_of = [&](int count) KT_INLINED { return position<L>(first, count * kRegisters)[Transposed ? 1 : 2]; };
  const auto is_wanted = [&](int count) KT_INLINED { return !L::kPadded || (row_of(count) < Rows && col_of(count) < Columns); };
  #pragma unroll
  for (int start = 0; start < kCount; start += kTogether) {
    if (start >= kBoxes) tma_store_wait<kBoxes - 1>();
    sync_warp();
    #pragma unroll
    for (int count = start; count < start + kTogether; ++count) {
      Box& box = *reinterpret_cast<Box*>(buffer.boxes[warp][count % kBoxes]);
      if (!is_wanted(count)) continue;
      if constexpr (Transposed) fill_box_transposed(box, &tile[count * kRegisters], lane);
      else fill_box(box, &tile[count * kRegisters], lane);
    }
    fence_async_proxy();
    sync_warp();
    if (!elect_one()) continue;  // the compiler then knows that one lane runs this, on uniform registers
    #pragma unroll
    for (int count = start; count < start + kTogether; ++count) {
      const StoreBox<Adds> send{map, buffer.boxes[warp][count % kBoxes]};
      if (is_wanted(count)) with_corner(send, index, first_col + col_of(count), first_row + row_of(count));
    }
    tma_store_commit();
  }
}

// Starts adding the tile to the array, each element by a relaxed atomic for the device.
template <class L, int Rows, int Columns, int PerBox, bool Transposed = false, class Threads, class Place,
          class Part, class Buffer>
KT_DEVICE void tma_add_tile(Threads group, const TensorMap& map, Place index, const Part& tile, Buffer& buffer) {
  tma_store_tile<L, Rows, Columns, PerBox, Transposed, /*Adds=*/true>(group, map, index, tile, buffer);
}

// Waits until this warp's stores have read their shared memory, or until they have `Written` their arrays too.
template <bool Written = false>
KT_DEVICE void tma_store_wait_all() {
  Written ? tma_store_wait_written<0>() : tma_store_wait<0>();
}

}  // namespace kt
