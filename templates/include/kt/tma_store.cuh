// Storing or adding an MMA's fragments by TMA. Each warp sends its own rows, so no barrier is needed between warps.
// If the tile is transposed, those are only 16 columns of the array, so a warpgroup may fill each box together.
#pragma once
#include "kt/ptx/roles.cuh"
#include "kt/ptx/schedule.cuh"
#include "kt/ptx/stmatrix.cuh"
#include "kt/ptx/tma.cuh"
#include "kt/side_tile.cuh"
#include "kt/tile_at.cuh"

namespace kt {

constexpr int kTeamBarriers = 14;  // the first of them

// A warp fills one box while the copy engine reads its others. A box takes the 16 rows of some fragments.
template <int BoxBytes, int Warps, int Boxes>
struct alignas(BoxBytes < 1024 ? BoxBytes & -BoxBytes : 1024) StoreBuffer {
  static constexpr int kBoxes = Boxes;

  unsigned char bytes[Warps * Boxes * BoxBytes];

  // A box of the `Team` warps among which this one is.
  template <int Team>
  KT_DEVICE unsigned char* box(int warp, int which) { return bytes + (warp / Team * Boxes + which) * Team * BoxBytes; }
};

// Rows whose length is no power of two have no swizzle. That length itself spreads them over the banks.
template <class T, int Rows, int Columns, int Bytes = Columns * sizeof(T), bool = (Bytes & (Bytes - 1)) == 0>
struct BoxOf { using Type = SharedTile<T, Rows, Columns, Bytes>; };
template <class T, int Rows, int Columns, int Bytes>
struct BoxOf<T, Rows, Columns, Bytes, false> { using Type = SideTile<T, Rows, Columns>; };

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
      void* to = box.at({0, lane % 16, lane / 16 * 8}, {0, 0, col});
      if (col + 16 <= Box::kColumns) stmatrix<4>(to, pack<8>(values + col / 2).words);
      else stmatrix<2>(to, pack<4>(values + col / 2).words);
    } else {
      store_shared(box.at({0, lane / 4, lane % 4 * 2}, {0, 0, col}), pack<2>(values + col / 2));
      store_shared(box.at({0, lane / 4, lane % 4 * 2}, {0, 8, col}), pack<2>(values + col / 2 + 2));
    }
  }
}

// Likewise, but each column of the fragments becomes a row of the box, from its column `first` on.
template <class Box, class T>
KT_DEVICE void fill_box_transposed(Box& box, const T* values, int lane, int first) {
  #pragma unroll
  for (int row = 0; row < Box::kRows; row += sizeof(T) == 2 ? 16 : 8) {
    if constexpr (sizeof(T) == 2) {
      void* to = box.at({0, lane / 16 * 8 + lane % 8, first + (lane & 8)}, {0, row, 0});
      if (row + 16 <= Box::kRows) stmatrix<4, /*Transposed=*/true>(to, pack<8>(values + row / 2).words);
      else stmatrix<2, /*Transposed=*/true>(to, pack<4>(values + row / 2).words);
    } else {
      #pragma unroll
      for (int i = 0; i < 4; ++i) {
        store_shared(box.at({0, lane % 4 * 2, lane / 4}, {0, row + i % 2, i / 2 * 8}), pack<1>(values + row / 2 + i));
      }
    }
  }
}

// Starts storing the tile at `index`, which is `Rows` x `Columns` in the array. What lies outside the array is skipped.
// A box takes `PerBox` columns of the layout, which are rows of the array if the tile is `Transposed`, from a `Team`
// of warps. If those are no power of two, a warp has registers for `Held` columns, and the boxes skip their padding.
template <class L, int Rows, int Columns, int PerBox, bool Transposed = false, int Team = 1, int Held = PerBox,
          bool Adds = false, class Threads, class Place, class T, int N, class Buffer>
KT_DEVICE void tma_store_tile(Threads group, const TensorMap& map, Place index, const Registers<T, N>& tile,
                              Buffer& buffer) {
  constexpr int kBoxes = Buffer::kBoxes, kAcross = Held == PerBox ? 1 : (Transposed ? Rows : Columns) / PerBox;
  using Box = typename BoxOf<T, Transposed ? PerBox : 16, Transposed ? 16 * Team : PerBox>::Type;
  const int first_row = first_element<Rows, -2>(index), first_col = first_element<Columns, -1>(index);
  // Addresses that were computed ahead of a loop would take registers all through it.
  const int lane = copy_register(group.thread) % 32, warp = group.warp, first = warp / Team * Team * 32;
  bool is_outside = first_row < 0 || first_col < 0 || (first & L::kCopies);
  #pragma unroll
  for (int axis = 0; axis < Place::kRank - 2; ++axis) is_outside |= index[axis] < 0;
  if (is_outside) return;
  tma_store_wait<0>();
  // A fence is slow, so if the buffer has room for all the boxes, they are sent together.
  constexpr int kCount = N / (Held / 2) * kAcross, kTogether = kCount <= kBoxes ? kCount : 1;
  const auto start_of = [](int count) KT_INLINED { return (count / kAcross * Held + count % kAcross * PerBox) / 2; };
  const auto row_of = [&](int count) KT_INLINED { return position<L>(first, start_of(count))[Transposed ? 2 : 1]; };
  const auto col_of = [&](int count) KT_INLINED { return position<L>(first, start_of(count))[Transposed ? 1 : 2]; };
  const auto meet = [&]() KT_INLINED { Team == 1 ? sync_warp() : sync_named(kTeamBarriers + warp / Team, 32 * Team); };
  const auto is_wanted = [&](int count) KT_INLINED { return !L::kPadded || (row_of(count) < Rows && col_of(count) < Columns); };
  #pragma unroll
  for (int start = 0; start < kCount; start += kTogether) {
    if (start >= kBoxes) tma_store_wait<kBoxes - 1>();
    meet();
    #pragma unroll
    for (int count = start; count < start + kTogether; ++count) {
      Box& box = *reinterpret_cast<Box*>(buffer.template box<Team>(warp, count % kBoxes));
      if (!is_wanted(count)) continue;
      if constexpr (Transposed) fill_box_transposed(box, &tile[start_of(count)], lane, warp % Team * 16);
      else fill_box(box, &tile[start_of(count)], lane);
    }
    fence_async_proxy();
    meet();
    if (warp % Team || !elect_one()) continue;  // the compiler then knows that one lane runs this, on uniform registers
    #pragma unroll
    for (int count = start; count < start + kTogether; ++count) {
      const StoreBox<Adds> send{map, buffer.template box<Team>(warp, count % kBoxes)};
      if (is_wanted(count)) with_corner(send, index, first_col + col_of(count), first_row + row_of(count));
    }
    tma_store_commit();
  }
}

// Starts adding the tile to the array, each element by a relaxed atomic for the device.
template <class L, int Rows, int Columns, int PerBox, bool Transposed = false, int Team = 1, int Held = PerBox,
          class Threads, class Place, class Part, class Buffer>
KT_DEVICE void tma_add_tile(Threads group, const TensorMap& map, Place index, const Part& tile, Buffer& buffer) {
  tma_store_tile<L, Rows, Columns, PerBox, Transposed, Team, Held, /*Adds=*/true>(group, map, index, tile, buffer);
}

// Waits until this warp's stores have read their shared memory, or until they have `Written` their arrays too.
template <bool Written = false>
KT_DEVICE void tma_store_wait_all() {
  Written ? tma_store_wait_written<0>() : tma_store_wait<0>();
}

}  // namespace kt
