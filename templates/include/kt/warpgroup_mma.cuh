// An MMA on Hopper's tensor cores by wgmma, which runs in the background until it is waited for.
#pragma once
#include "kt/bits.cuh"
#include "kt/left_operand.cuh"
#include "kt/ptx/schedule.cuh"
#include "kt/ptx/wgmma.cuh"
#include "kt/shared_tile.cuh"
#include "kt/warpgroups.cuh"

namespace kt {

template <class T> struct Plain { using Type = T; };
template <class T> struct Plain<T&> : Plain<T> {};
template <class T> struct Plain<const T> : Plain<T> {};

// Where wgmma finds an operand, from `mine + more` on. Only `mine` is not a constant.
template <bool IsLeft, class Operand>
KT_DEVICE Descriptor describe(const Operand& operand, Index<2> mine, Index<2> more) {
  const auto& tile = operand.stored();
  constexpr int kRow = Operand::kTransposed, kColumn = !Operand::kTransposed;
  constexpr bool kAlongK = IsLeft != Operand::kTransposed;
  using Stored = typename Plain<decltype(tile)>::Type;
  return descriptor<Stored::kSwizzle>(&tile, kAlongK ? 16 : Stored::kBoxBytes) +
         Stored::plain_offset(mine[kRow], mine[kColumn]) + Stored::plain_offset(more[kRow], more[kColumn]);
}

// The bytes along K that one instruction reads of each row.
constexpr int kStepBytes = 32;

// Starts the instructions for the step along K that begins at `k`, one for each block of 64 rows.
template <class L, class Instruction, class Threads, class Sum, int N, class A, class B>
KT_DEVICE void wgmma_step(Threads group, Registers<Sum, N>& acc, A& a, const B& b, int k, bool accumulate,
                          Index<2> origin = {}) {
  using Left = typename Plain<A>::Type;
  constexpr int kStep = kStepBytes / sizeof(typename B::Element);
  constexpr int kBlockRegisters = kNextPowerOfTwo<Instruction::kColumns> / 2, kBlocks = N / kBlockRegisters;
  constexpr Major kRight = B::kTransposed ? Major::K : Major::MN;
  const int first = group.warp / 4 * 128, row = L::row(first, 0), col = L::col(first, 0);
  const Descriptor right = describe<false>(b, {0, col}, {k, origin[1]});
  #pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    Sum* to = &acc[block * kBlockRegisters];
    if constexpr (is_in_registers<Left>) {
      Instruction::template start<Major::K, kRight>(to, a.template fragment<kBlocks>(block, k / kStep), right, accumulate);
    } else {
      const Descriptor left = describe<true>(a, {row, 0}, {origin[0] + L::row(0, block * kBlockRegisters), k});
      Instruction::template start<Left::kTransposed ? Major::MN : Major::K, kRight>(to, left, right, accumulate);
    }
  }
}

// What an MMA adds to: nothing, an accumulator that threads have written, or that of an MMA that may still be running.
enum class ScaleD { Zero, One, OneInFlight };

// Starts acc += a @ b, or acc = a @ b. Until `wgmma_wait`, nothing else may touch the accumulator or the operands.
// The accumulator may hold only a part of the product, from `origin` on.
// With `BySteps`, each step along K asks only for its own part of `a`, so that the later parts are computed under it.
template <class L, class Instruction, int K, ScaleD Start = ScaleD::One, bool BySteps = false,
          class Threads, class Sum, int N, class A, class B>
KT_DEVICE void wgmma_async(Threads group, Registers<Sum, N>& acc, A&& a, const B& b, Index<2> origin = {}) {
  using Left = typename Plain<A>::Type;
  constexpr int kStep = kStepBytes / sizeof(typename B::Element);
  constexpr int kBlockRegisters = kNextPowerOfTwo<Instruction::kColumns> / 2, kBlocks = N / kBlockRegisters;
  if constexpr (is_in_registers<Left> && !BySteps) pin(a.words);
  #pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    if constexpr (Start == ScaleD::One) pin<Instruction::kColumns / 2>(&acc[block * kBlockRegisters]);
  }
  #pragma unroll
  for (int k = 0; k < K; k += kStep) {
    if constexpr (BySteps) {
      #pragma unroll
      for (int block = 0; block < kBlocks; ++block) pin<4>(a.template fragment<kBlocks>(block, k / kStep));
    }
    if (k == 0 || BySteps) wgmma_fence();
    wgmma_step<L, Instruction>(group, acc, a, b, k, /*accumulate=*/Start != ScaleD::Zero || k > 0, origin);
  }
  wgmma_commit();
}

// The part of an accumulator that an MMA of `Used` columns writes, of a tile whose warps hold `Held`.
template <int Used, int Held, class Sum, int N>
struct FirstColumns {
  Registers<Sum, N>& acc;
};

template <int Used, int Held, class Sum, int N>
KT_DEVICE FirstColumns<Used, Held, Sum, N> first_columns(Registers<Sum, N>& acc) { return {acc}; }

template <class Sum, int N>
KT_DEVICE void pin_tile(Registers<Sum, N>& acc) { pin(acc.values); }

template <class T, class L>
KT_DEVICE void pin_tile(LeftOperand<T, L>& operand) { pin(operand.words); }

template <int Used, int Held, class Sum, int N>
KT_DEVICE void pin_tile(FirstColumns<Used, Held, Sum, N> part) {
  #pragma unroll
  for (int first = 0; first < N; first += Held / 2) pin<Used / 2>(&part.acc[first]);
}

// Keeps the compiler from moving uses of these registers past this point, into a stretch where MMAs are running.
template <class... Tiles>
KT_DEVICE void fence_accumulator(Tiles&&... tiles) { (pin_tile(tiles), ...); }

// Readies an accumulator for a loop of MMAs. Were a load to write its registers itself, ptxas might serialise the loop.
template <class Sum, int N>
KT_DEVICE void init_accumulator(Registers<Sum, N>& acc) {
  #pragma unroll
  for (int i = 0; i < N; ++i) acc[i] = bit_cast<Sum>(copy_register(bit_cast<unsigned>(acc[i])));
  fence_accumulator(acc);
}

// Finishes computing `tiles` before going on. Within a basic block ptxas would move the next wait up, before that work.
template <class... Tiles>
KT_DEVICE void fence_operands(Tiles... tiles) {
  fence_accumulator(tiles...);
  end_basic_block();
}

// Waits for all MMAs but the latest `Pending`. `tiles` are the registers that those were using.
template <int Pending, class... Tiles>
KT_DEVICE void wgmma_wait(Tiles&&... tiles) {
  wgmma_wait_group<Pending>();
  fence_accumulator(tiles...);
}

}  // namespace kt
