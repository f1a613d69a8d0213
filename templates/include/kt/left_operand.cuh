// The left operand of an MMA, held in registers.
#pragma once
#include "kt/packet.cuh"
#include "kt/tile.cuh"

namespace kt {

// Four words make up the 16 rows and 32 bytes that one instruction reads.
template <class T, class L>
struct LeftOperand {
  using Element = T;
  static constexpr int kWords = L::kRegisters * sizeof(T) / 4;

  unsigned words[kWords];

  // The words of step `step` along K, for block `block` of a warp's `Blocks` blocks of rows.
  template <int Blocks>
  KT_DEVICE const unsigned* fragment(int block, int step) const { return words + block * (kWords / Blocks) + 4 * step; }
  template <int Blocks>
  KT_DEVICE unsigned* fragment(int block, int step) { return words + block * (kWords / Blocks) + 4 * step; }
};

// The padding becomes zeros, so that it adds nothing to an MMA.
template <class L, class Threads, class T, int N>
KT_DEVICE LeftOperand<T, L> left_operand(Threads group, Registers<T, N> tile) {
  if constexpr (L::kPadded) {
    #pragma unroll
    for (int i = 0; i < N; ++i) tile[i] = is_element<L>(group.thread, i) ? tile[i] : T{};
  }
  return bit_cast<LeftOperand<T, L>>(pack<N>(tile.values));
}

template <class Operand> constexpr bool is_in_registers = false;
template <class T, class L> constexpr bool is_in_registers<LeftOperand<T, L>> = true;

}  // namespace kt
