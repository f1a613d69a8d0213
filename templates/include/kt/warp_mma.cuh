// An MMA on the tensor cores by mma.sync: each warp computes its own part of the accumulator.
#pragma once
#include "kt/left_operand.cuh"
#include "kt/ptx/ldmatrix.cuh"
#include "kt/ptx/mma_sync.cuh"
#include "kt/shared_tile.cuh"

namespace kt {

// The part of an accumulator that one warp holds. Columns from `UsedColumns` on are padding.
template <int Rows, int Columns, int UsedColumns = Columns>
struct WarpTile {
  static constexpr int kRowBlocks = Rows / 16, kColumnBlocks = Columns / 8, kUsedColumnBlocks = UsedColumns / 8;
};

// acc += a @ b. An operand in shared memory that is not contiguous along K must have a 16-bit type.
// With `Promote` the accumulator never enters the tensor cores, which on Ada keep only 13 bits of it for 8-bit floats.
template <class L, class W, int K, bool Promote = false, class Threads, class Sum, int N, class A, class B>
KT_DEVICE void warp_mma(Threads group, Registers<Sum, N>& acc, const A& a, const B& b) {
  constexpr int kHalf = 16 / sizeof(typename B::Element);  // of one instruction's depth
  constexpr int kBlockRegisters = 4 * W::kColumnBlocks;
  const Index<3> warp = position<L>(group.thread & ~31, 0);
  // For ldmatrix, each lane points at line `line` of one of four 8 x 8 matrices, which `low` and `high` choose.
  const int line = group.thread % 8, low = group.thread / 8 % 2, high = group.thread / 16 % 2;
  #pragma unroll
  for (int first = 0; first < N; first += W::kRowBlocks * kBlockRegisters) {
    const int plane = L::plane(0, first);
    #pragma unroll
    for (int k = 0; k < K; k += 2 * kHalf) {
      unsigned left[W::kRowBlocks][4];
      #pragma unroll
      for (int m = 0; m < W::kRowBlocks; ++m) {
        if constexpr (is_in_registers<A>) {
          #pragma unroll
          for (int r = 0; r < 4; ++r) left[m][r] = a.template fragment<W::kRowBlocks>(m, k / (2 * kHalf))[r];
        } else {
          const Index<3> a_lane = A::kTransposed ? Index<3>{warp[0], warp[1] + low * 8, high * 8 + line}
                                                 : Index<3>{warp[0], warp[1] + low * 8 + line, high * kHalf};
          ldmatrix<4, A::kTransposed>(left[m], a.at(a_lane, {plane, L::row(0, m * kBlockRegisters), k}));
        }
      }
      #pragma unroll
      for (int n = 0; n < W::kUsedColumnBlocks; n += 2) {
        unsigned right[4];
        const int pair = n + 1 < W::kUsedColumnBlocks ? high : 0;  // sm_75 wants an address even from an idle lane
        const Index<3> b_lane = B::kTransposed ? Index<3>{warp[0], low * kHalf, warp[2] + pair * 8 + line}
                                               : Index<3>{warp[0], low * 8 + line, warp[2] + pair * 8};
        const void* from = b.at(b_lane, {plane, k, 8 * n});
        if (n + 1 < W::kUsedColumnBlocks) ldmatrix<4, !B::kTransposed>(right, from);
        else ldmatrix<2, !B::kTransposed>(right, from);
        #pragma unroll
        for (int j = 0; j < 2 * W::kRowBlocks; ++j) {
          if (n + j % 2 == W::kUsedColumnBlocks) continue;
          Sum* block = &acc[first + j / 2 * kBlockRegisters + 4 * (n + j % 2)];
          Sum part[4] = {};
          mma_sync<typename A::Element, typename B::Element>(Promote ? part : block, left[j / 2], right + j % 2 * 2);
          if constexpr (Promote) {
            #pragma unroll
            for (int i = 0; i < 4; ++i) block[i] += part[i];
          }
        }
      }
    }
  }
}

}  // namespace kt
