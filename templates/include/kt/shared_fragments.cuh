// Moving the tensor cores' fragments between registers and a shared tile, four 8 x 8 matrices to an instruction.
#pragma once
#include "kt/packet.cuh"
#include "kt/ptx/ldmatrix.cuh"
#include "kt/ptx/stmatrix.cuh"
#include "kt/shared_tile.cuh"

namespace kt {

// Each lane points at 16 bytes of a row. Four neighbouring lanes hold those, a word each, or if the matrices are
// `Transposed`, every fourth lane holds one of their elements.
template <class L, bool Transposed, class T>
KT_DEVICE Index<3> matrix_row(int thread) {
  const int warp = thread & ~31, matrix = thread % 32 / 8, row = thread % 8;
  return Transposed ? position<L>(warp + row / 2, 2 * matrix + row % 2) : position<L>(warp + 4 * row, matrix * 4 / sizeof(T));
}

template <class L, bool Transposed = false, class Threads, class Shared, class T = typename Shared::Element>
KT_DEVICE Tile<T, L> load_fragments(Threads group, const Shared& from) {
  constexpr int kCount = 16 / sizeof(T);
  Tile<T, L> tile;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += kCount) {
    Packet<16> packet;
    ldmatrix<4, Transposed>(packet.words, from.at(matrix_row<L, Transposed, T>(group.thread), position<L>(0, i)));
    unpack<kCount>(packet, elements(tile) + i);
  }
  return tile;
}

template <class L, bool Transposed = false, class Threads, class Shared, class T = typename Shared::Element>
KT_DEVICE void store_fragments(Threads group, Shared& to, const Tile<T, L>& tile) {
  constexpr int kCount = 16 / sizeof(T);
  if (group.thread & L::kCopies) return;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; i += kCount) {
    void* row = to.at(matrix_row<L, Transposed, T>(group.thread), position<L>(0, i));
    stmatrix<4, Transposed>(row, pack<kCount>(elements(tile) + i).words);
  }
}

}  // namespace kt
