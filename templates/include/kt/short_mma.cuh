// A wgmma whose rows are no power of two. Warpgroups take blocks of 64 rows in turn, and skip those of the padding:
//
//   192 rows   first warpgroup    0-63     128-191
//              second warpgroup   64-127
//
// Both feed the same tensor cores, so it costs nothing that one has a block more.
#pragma once
#include "kt/warpgroup_mma.cuh"

namespace kt {

// As `wgmma_async`, for the first `Rows` only. The left operand lies in shared memory.
template <class L, class Instruction, int Rows, int K, ScaleD Start = ScaleD::One, class Threads, class Sum, int N,
          class A, class B>
KT_DEVICE void short_wgmma_async(Threads group, Registers<Sum, N>& acc, const A& a, const B& b) {
  constexpr int kBlocks = Rows / 64, kGroups = Threads::kThreads / 128;
  constexpr int kEach = kNextPowerOfTwo<Instruction::kColumns> / 2;  // the registers of a block
  using More = Registers<Sum, (kBlocks + kGroups - 1) / kGroups * kEach>;
  using Fewer = Registers<Sum, kBlocks / kGroups * kEach>;
  // Each side has its own fence and commit. With those outside the branch, ptxas would add more.
  if (group.warp / 4 < kBlocks % kGroups) wgmma_async<L, Instruction, K, Start>(group, reinterpret_cast<More&>(acc), a, b);
  else wgmma_async<L, Instruction, K, Start>(group, reinterpret_cast<Fewer&>(acc), a, b);
}

}  // namespace kt
