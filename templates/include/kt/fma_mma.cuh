// An MMA by fused multiply-adds: for any shape and dtype, on any GPU.
#pragma once
#include "kt/math.cuh"
#include "kt/shared_tile.cuh"

namespace kt {

// The part of an accumulator that one thread holds: `Rows` x `Columns`, of which so many in a row are neighbours.
template <int Rows, int Columns, int RowRun, int ColumnRun>
struct Patch {
  static constexpr int kRows = Rows, kColumns = Columns, kRowRun = RowRun, kColumnRun = ColumnRun;
};

// Reads `Count` rows of a left operand, or columns of a right one, at `Depth` places along K from `mine` on.
template <bool IsLeft, int Run, class Sum, int Count, int Depth, class Operand, class PlaceOf>
KT_DEVICE void read_patch(Sum (&to)[Count][Depth], const Operand& from, Index<3> mine, PlaceOf place_of) {
  using T = typename Operand::Element;
  constexpr bool kAlongK = IsLeft != Operand::kTransposed;
  constexpr int kMost = 16 / sizeof(T), kWanted = kAlongK ? Depth : Run, kWidth = kWanted < kMost ? kWanted : kMost;
  #pragma unroll
  for (int n = 0; n < Count; n += kAlongK ? 1 : kWidth) {
    #pragma unroll
    for (int k = 0; k < Depth; k += kAlongK ? kWidth : 1) {
      Index<3> more = place_of(n);
      more[IsLeft ? 2 : 1] = k;
      T values[kWidth];
      unpack<kWidth>(load_shared<kWidth * sizeof(T)>(from.at(mine, more)), values);
      #pragma unroll
      for (int j = 0; j < kWidth; ++j) to[kAlongK ? n : n + j][kAlongK ? k + j : k] = Sum(values[j]);
    }
  }
}

KT_DEVICE float multiply_add(float a, float b, float sum) { return fmaf(a, b, sum); }
KT_DEVICE double multiply_add(double a, double b, double sum) { return fma(a, b, sum); }
KT_DEVICE int multiply_add(int a, int b, int sum) {
  const long long exact = 1ll * sum + a * b;
  return exact > 0x7FFFFFFF ? 0x7FFFFFFF : exact < -0x80000000ll ? -0x7FFFFFFF - 1 : int(exact);
}

// acc += a @ b
template <class L, class P, int K, class Threads, class Accumulator, class A, class B>
KT_DEVICE void fma_mma(Threads group, Accumulator& acc, const A& a, const B& b) {
  using Sum = decltype(+*elements(acc));
  constexpr int kDepth = K % 4 == 0 && sizeof(Sum) == 4 ? 4 : K % 2 == 0 ? 2 : 1, kPatch = P::kRows * P::kColumns;
  const Index<3> mine = position<L>(group.thread, 0);
  #pragma unroll
  for (int first = 0; first < L::kRegisters; first += kPatch) {
    const int plane = L::plane(0, first);
    #pragma unroll 4  // about 1,000 instructions for the largest patch: both half and twice that were slower
    for (int k = 0; k < K; k += kDepth) {
      Sum left[P::kRows][kDepth], right[P::kColumns][kDepth];
      read_patch<true, P::kRowRun>(left, a, {mine[0], mine[1], k},
                                   [=](int m) { return Index<3>{plane, L::row(0, m * P::kColumns), 0}; });
      read_patch<false, P::kColumnRun>(right, b, {mine[0], k, mine[2]},
                                       [=](int n) { return Index<3>{plane, 0, L::col(0, n)}; });
      #pragma unroll
      for (int j = 0; j < kDepth; ++j) {
        #pragma unroll
        for (int i = 0; i < kPatch; ++i) {
          Sum& sum = elements(acc)[first + i];
          sum = multiply_add(left[i / P::kColumns][j], right[i % P::kColumns][j], sum);
        }
      }
    }
  }
}

}  // namespace kt
