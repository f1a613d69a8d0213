// An MMA of float64 on the tensor cores. ldmatrix cannot move such elements, so each lane reads its own.
#pragma once
#include "kt/warp_mma.cuh"

namespace kt {

// Reads an operand's element at a thread's position plus a constant one, and the next along K, which is axis `Axis`.
template <int Axis, class Operand>
KT_DEVICE void read_pair(double* to, const Operand& from, Index<3> mine, Index<3> more) {
  if constexpr ((Axis == 2) != Operand::kTransposed) {
    unpack<2>(load_shared<16>(from.at(mine, more)), to);
  } else {
    unpack<1>(load_shared<8>(from.at(mine, more)), to);
    ++more[Axis];
    unpack<1>(load_shared<8>(from.at(mine, more)), to + 1);
  }
}

// acc += a @ b. An operand in shared memory may lie either way.
//
// In each step of 8 along K a lane takes two neighbours, and any two will do if both operands agree. Of 16, the four lanes
// of a row take pairs 0, 2, 5 and 7, and then the others. No two of their reads then meet in a bank, along K or across it.
template <class L, class W, int K, class Threads, int N, class A, class B>
KT_DEVICE void warp_mma_f64(Threads group, Registers<double, N>& acc, const A& a, const B& b) {
  constexpr int kBlockRegisters = 4 * W::kColumnBlocks, kSpan = K % 16 || is_in_registers<A> ? 8 : 16;
  const Index<3> warp = position<L>(group.thread & ~31, 0);
  const int line = group.thread % 32 / 4, slot = group.thread % 4;
  #pragma unroll
  for (int first = 0; first < N; first += W::kRowBlocks * kBlockRegisters) {
    const int plane = L::plane(0, first);
    #pragma unroll
    for (int step = 0; step < K / 8; ++step) {
      const int k = 8 * step / kSpan * kSpan, pair = kSpan == 8 ? slot : 2 * slot + (slot / 2 ^ step % 2);
      double right[W::kUsedColumnBlocks][2];
      #pragma unroll
      for (int n = 0; n < W::kUsedColumnBlocks; ++n) {
        read_pair<1>(right[n], b, {warp[0], 2 * pair, warp[2] + line}, {plane, k, 8 * n});
      }
      #pragma unroll
      for (int m = 0; m < W::kRowBlocks; ++m) {
        double left[4];
        if constexpr (is_in_registers<A>) {
          const unsigned* words = a.template fragment<W::kRowBlocks>(m, 2 * step);
          #pragma unroll
          for (int r = 0; r < 4; ++r) unpack<1>(Packet<8>{{words[2 * r], words[2 * r + 1]}}, left + r);
        } else {
          const int row = L::row(0, m * kBlockRegisters);
          read_pair<2>(left, a, {warp[0], warp[1] + line, 2 * pair}, {plane, row, k});
          read_pair<2>(left + 2, a, {warp[0], warp[1] + line, 2 * pair}, {plane, row + 8, k});
        }
        #pragma unroll
        for (int n = 0; n < W::kUsedColumnBlocks; ++n) mma_sync(&acc[first + m * kBlockRegisters + 4 * n], left, right[n]);
      }
    }
  }
}

}  // namespace kt
