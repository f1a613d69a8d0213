// An MMA of float64 on the tensor cores. ldmatrix cannot move such elements, so each lane reads its own.
#pragma once
#include "kt/ptx/shared_vector.cuh"
#include "kt/warp_mma.cuh"

namespace kt {

KT_DEVICE double read_double(const void* from) {
  double value;
  load_shared_vector<1>(static_cast<const double*>(from), &value);
  return value;
}

// acc += a @ b. An operand in shared memory may lie either way.
//
// Of 16 places along K, each of a row's four lanes takes four, and any will do if both operands agree. Here the lanes
// take 0, 3, 12 and 15 first, and then those with bit 0, bit 3 or both flipped. No two of their reads then meet in a bank.
template <class L, class W, int K, class Threads, int N, class A, class B>
KT_DEVICE void warp_mma_f64(Threads group, Registers<double, N>& acc, const A& a, const B& b) {
  constexpr int kBlockRegisters = 4 * W::kColumnBlocks, kSpan = K % 16 || is_in_registers<A> ? 8 : 16;
  const Index<3> warp = position<L>(group.thread & ~31, 0);
  const int line = group.thread % 32 / 4, slot = group.thread % 4;
  const int start = kSpan == 8 ? 2 * slot : slot % 2 + 2 * slot + slot / 2 * 8;
  #pragma unroll
  for (int first = 0; first < N; first += W::kRowBlocks * kBlockRegisters) {
    const int plane = L::plane(0, first);
    #pragma unroll
    for (int k = 0; k < K; k += 8) {
      const int span = k / kSpan * kSpan, mine = start ^ k % kSpan;
      double left[W::kRowBlocks][4];
      #pragma unroll
      for (int i = 0; i < 4 * W::kRowBlocks; ++i) {
        const int m = i / 4, r = i % 4, row = L::row(0, m * kBlockRegisters + r);
        if constexpr (is_in_registers<A>) {
          const unsigned* words = a.template fragment<W::kRowBlocks>(m, k / 4) + 2 * r;
          unpack<1>({words[0], words[1]}, &left[m][r]);
        } else {
          left[m][r] = read_double(a.at({warp[0], warp[1] + line, mine ^ r % 2}, {plane, row, span}));
        }
      }
      #pragma unroll
      for (int n = 0; n < W::kUsedColumnBlocks; ++n) {
        double right[2];
        #pragma unroll
        for (int r = 0; r < 2; ++r) right[r] = read_double(b.at({warp[0], mine ^ r, warp[2] + line}, {plane, span, 8 * n}));
        #pragma unroll
        for (int m = 0; m < W::kRowBlocks; ++m) mma_sync(&acc[first + m * kBlockRegisters + 4 * n], left[m], right);
      }
    }
  }
}

}  // namespace kt
