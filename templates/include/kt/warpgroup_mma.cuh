// A matrix product on Hopper's tensor cores by wgmma, which runs in the background until it is waited for.
#pragma once
#include "kt/left_operand.cuh"
#include "kt/ptx/schedule.cuh"
#include "kt/ptx/wgmma.cuh"
#include "kt/shared_tile.cuh"

namespace kt {

// A group of whole warpgroups. wgmma takes its addresses from uniform registers, so `warp` comes through a shuffle,
// which shows the compiler that it is the same throughout a warp.
template <int Count, int First = 0, int Barrier = 0>
struct Warpgroups : Group<Count, First, Barrier> {
  const int warp;  // this warp's number in the group; outside it, not below Count / 32

  KT_DEVICE Warpgroups() : warp((shuffle(threadIdx.x / 32, 0) - First / 32) % 256) {}
  KT_DEVICE bool is_active() const { return warp < Count / 32; }
};

template <class T> struct Plain { using Type = T; };
template <class T> struct Plain<T&> : Plain<T> {};
template <class T> struct Plain<const T> : Plain<T> {};

template <int N>
constexpr int kNextPowerOfTwo = 2 * kNextPowerOfTwo<(N + 1) / 2>;
template <>
inline constexpr int kNextPowerOfTwo<1> = 1;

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

// What a product adds to: nothing, sums that threads have written, or those of a product that may still be running.
enum class ScaleD { Zero, One, OneInFlight };

// Starts sums += a @ b, or sums = a @ b. Until `wgmma_wait`, nothing else may touch the sums or the operands.
template <class L, class Instruction, int K, ScaleD Start = ScaleD::One, class Threads, class Sum, int N, class A, class B>
KT_DEVICE void wgmma_async(Threads group, Registers<Sum, N>& sums, A&& a, const B& b) {
  using Left = typename Plain<A>::Type;
  constexpr int kStep = 32 / sizeof(typename B::Element);
  constexpr int kBlockRegisters = kNextPowerOfTwo<Instruction::kColumns> / 2, kBlocks = N / kBlockRegisters;
  constexpr Major kRight = B::kTransposed ? Major::K : Major::MN;
  const int first = group.warp / 4 * 128, row = L::row(first, 0), col = L::col(first, 0);
  if constexpr (is_in_registers<Left>) pin(a.words);
  #pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    if constexpr (Start == ScaleD::One) pin<Instruction::kColumns / 2>(&sums[block * kBlockRegisters]);
  }
  wgmma_fence();
  #pragma unroll
  for (int k = 0; k < K; k += kStep) {
    const bool accumulate = Start != ScaleD::Zero || k > 0;
    const Descriptor right = describe<false>(b, {0, col}, {k, 0});
    #pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      Sum* to = &sums[block * kBlockRegisters];
      if constexpr (is_in_registers<Left>) {
        Instruction::template start<Major::K, kRight>(to, a.template fragment<kBlocks>(block, k / kStep), right, accumulate);
      } else {
        const Descriptor left = describe<true>(a, {row, 0}, {L::row(0, block * kBlockRegisters), k});
        Instruction::template start<Left::kTransposed ? Major::MN : Major::K, kRight>(to, left, right, accumulate);
      }
    }
  }
  wgmma_commit();
}

// The sums that a product of `Used` columns writes, of a tile whose warps hold `Held`.
template <int Used, int Held, class Sum, int N>
struct FirstColumns {
  Registers<Sum, N>& sums;
};

template <int Used, int Held, class Sum, int N>
KT_DEVICE FirstColumns<Used, Held, Sum, N> first_columns(Registers<Sum, N>& sums) { return {sums}; }

template <class Sum, int N>
KT_DEVICE void pin_tile(Registers<Sum, N>& sums) { pin(sums.values); }

template <class T, class L>
KT_DEVICE void pin_tile(LeftOperand<T, L>& operand) { pin(operand.words); }

template <int Used, int Held, class Sum, int N>
KT_DEVICE void pin_tile(FirstColumns<Used, Held, Sum, N> part) {
  #pragma unroll
  for (int first = 0; first < N; first += Held / 2) pin<Used / 2>(&part.sums[first]);
}

// Keeps the compiler from moving uses of these registers past this point, into a stretch where products are running.
template <class... Tiles>
KT_DEVICE void fence_accumulator(Tiles&&... tiles) { (pin_tile(tiles), ...); }

// Readies sums for a loop of products. Were a load to write their registers itself, ptxas might serialise the loop.
template <class Sum, int N>
KT_DEVICE void init_accumulator(Registers<Sum, N>& sums) {
  #pragma unroll
  for (int i = 0; i < N; ++i) sums[i] = bit_cast<Sum>(copy_register(bit_cast<unsigned>(sums[i])));
  fence_accumulator(sums);
}

// Finishes computing `tiles` before going on. Within a basic block ptxas would move the next wait up, before that work.
template <class... Tiles>
KT_DEVICE void fence_operands(Tiles... tiles) {
  fence_accumulator(tiles...);
  end_basic_block();
}

// Waits for all products but the latest `Pending`. `tiles` are the registers that those were using.
template <int Pending, class... Tiles>
KT_DEVICE void wgmma_wait(Tiles&&... tiles) {
  wgmma_wait_group<Pending>();
  fence_accumulator(tiles...);
}

}  // namespace kt
