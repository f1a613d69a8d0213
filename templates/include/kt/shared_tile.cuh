// A matrix in shared memory, in the swizzled form that TMA, ldmatrix and wgmma all know.
#pragma once
#include "kt/ptx/memory.cuh"
#include "kt/tile.cuh"

namespace kt {

// The columns are cut into boxes of `Swizzle` bytes, and each box is stored row by row. Within 8 rows, the 16-byte
// chunks are permuted so that a column of chunks meets every bank. Boxes of one chunk or less are not permuted.
template <class T, int Rows, int Columns, int Swizzle, int Planes = 1>
struct alignas(8 * Swizzle) SharedTile {
  using Element = T;
  using Bytes = SharedTile<unsigned char, Rows, Columns * sizeof(T), Swizzle, Planes>;  // the swizzle counts in bytes
  static constexpr int kRows = Rows, kColumns = Columns, kSwizzle = Swizzle, kPlanes = Planes;
  static constexpr int kBoxColumns = Swizzle / sizeof(T), kBoxBytes = Rows * Swizzle;
  static constexpr bool kTransposed = false;

  unsigned char bytes[Planes * Rows * Columns * sizeof(T)];

  // Before the swizzle, as wgmma and TMA take it.
  static KT_DEVICE unsigned plain_offset(unsigned row, unsigned col) {
    return col / kBoxColumns * kBoxBytes + row * Swizzle + col % kBoxColumns * sizeof(T);
  }

  // The element at a thread's position plus a constant one, the two having no bit in common. Their offsets then
  // combine by XOR within a row and by addition elsewhere, which leaves few addresses to keep in registers.
  // The constant is added to the pointer last, so that it becomes the instruction's immediate offset.
  KT_DEVICE const void* at(Index<3> mine, Index<3> more) const {
    const unsigned a = swizzled(mine), b = swizzled(more);
    return shared_offset(bytes, a ^ b % Swizzle, b / Swizzle * Swizzle);
  }

  KT_DEVICE void* at(Index<3> mine, Index<3> more) { return const_cast<void*>(stored().at(mine, more)); }
  KT_DEVICE const SharedTile& stored() const { return *this; }

 private:
  static KT_DEVICE unsigned swizzled(Index<3> at) {
    const unsigned plane = Planes > 1 ? at[0] * (Rows * Columns * sizeof(T)) : 0, row = at[1];
    constexpr int kChunks = (Swizzle + 15) / 16;
    return plane + (plain_offset(row, at[2]) ^ row * Swizzle / 128 % kChunks * 16);
  }
};

// One buffer is written while an MMA reads the other.
template <class Stored>
using Alternating = Stored[2];

template <class Stored>
struct Transposed {
  using Element = typename Stored::Element;
  static constexpr bool kTransposed = true;

  const Stored& tile;

  KT_DEVICE const void* at(Index<3> mine, Index<3> more) const {
    return tile.at({mine[0], mine[2], mine[1]}, {more[0], more[2], more[1]});
  }
  KT_DEVICE const Stored& stored() const { return tile; }
};

template <class Stored>
KT_DEVICE Transposed<Stored> transposed(const Stored& tile) { return {tile}; }

// The plane, row and column of a register of a tile whose rank is 2 or 3.
template <class L>
KT_DEVICE Index<3> position(int thread, int i) { return {L::plane(thread, i), L::row(thread, i), L::col(thread, i)}; }

// Writes a tile from registers, `Run` to an access. Its padding becomes zeros, so that it adds nothing to an MMA.
template <class L, int Run, class Threads, class Shared>
KT_DEVICE void store_to_smem(Threads group, Shared& to, const Tile<typename Shared::Element, L>& tile) {
  using T = typename Shared::Element;
  if (group.thread & L::kCopies) return;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += Run) {
    if (L::kPadded && (L::row(group.thread, i) >= Shared::kRows || L::col(group.thread, i) >= Shared::kColumns)) continue;
    const auto packet = is_element<L>(group.thread, i) ? pack<Run>(elements(tile) + i) : Packet<Run * sizeof(T)>{};
    store_shared(to.at(position<L>(group.thread, 0), position<L>(0, i)), packet);
  }
}

template <class L, int Run, class Threads, class Shared, class T = typename Shared::Element>
KT_DEVICE Tile<T, L> load_from_smem(Threads group, const Shared& from) {
  Tile<T, L> tile = {};
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += Run) {
    if (!is_element<L>(group.thread, i)) continue;
    const void* address = from.at(position<L>(group.thread, 0), position<L>(0, i));
    unpack<Run>(load_shared<Run * sizeof(T)>(address), elements(tile) + i);
  }
  return tile;
}

}  // namespace kt
