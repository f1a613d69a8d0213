// A bitonic sorting network. Each of its stages compares the elements whose coordinates differ in one bit.
#pragma once
#include "kt/path.cuh"

namespace kt {

// Bit K of the coordinate along a path, as a mask of the register's number or of the thread's. Past the end it is 0.
template <int K, class Along>
struct BitOf {
  static constexpr int kRegister = 0, kThread = 0;
};
template <int K, class Step, class... Rest>
struct BitOf<K, Path<Step, Rest...>> {
  using Later = BitOf<K - Step::kCount, Path<Rest...>>;
  static constexpr int kScale = K >= 0 && K < Step::kCount ? 1 << (K & 31) : 0;
  static constexpr int kRegister = Step::kRegister * kScale + Later::kRegister;
  static constexpr int kThread = Step::kThread * kScale + Later::kThread;
};

// Returns the values of the thread whose number differs in the bit `Thread`.
template <int Thread, int Room, class Threads, class T, int N>
KT_DEVICE Registers<T, N> from_partner(Threads group, Registers<T, N> values, unsigned* buffer) {
  if constexpr (Thread < 32) {
    #pragma unroll
    for (int i = 0; i < N; ++i) values[i] = Carrier<T>::shuffle(values[i], Thread);
  } else {
    constexpr int kStride = Threads::kThreads, kRow = kStride * Carrier<T>::kWords;
    #pragma unroll
    for (int start = 0; start < N; start += Room / kRow) {
      #pragma unroll
      for (int i = start; i < start + Room / kRow && i < N; ++i) {
        Carrier<T>::store(buffer + (i - start) * kRow + group.thread, kStride, values[i]);
      }
      group.sync();
      #pragma unroll
      for (int i = start; i < start + Room / kRow && i < N; ++i) {
        values[i] = Carrier<T>::load(buffer + (i - start) * kRow + (group.thread ^ Thread), kStride);
      }
      group.sync();
    }
  }
  return values;
}

// Orders the pairs that differ in the bit `Pair`.
template <class Pair, int Room, class Threads, class T, int N, class Precedes, class IsBackward>
KT_DEVICE void sort_stage(Threads group, Registers<T, N>& values, Precedes precedes, IsBackward is_backward,
                          unsigned* buffer) {
  if constexpr (Pair::kThread == 0) {
    #pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i & Pair::kRegister) continue;
      const T low = values[i], high = values[i | Pair::kRegister];
      const bool swaps = call(precedes, high, low) != is_backward(i);
      values[i] = swaps ? high : low;
      values[i | Pair::kRegister] = swaps ? low : high;
    }
  } else {
    const Registers<T, N> others = from_partner<Pair::kThread, Room>(group, values, buffer);
    const bool is_high = group.thread & Pair::kThread;
    #pragma unroll
    for (int i = 0; i < N; ++i) {
      const T mine = values[i], other = others[i];
      if (call(precedes, is_high ? mine : other, is_high ? other : mine) != is_backward(i)) values[i] = other;
    }
  }
}

// Orders the pairs that differ in bit `Bit`: backward where bit `Run` is set. Then does the later stages.
template <class Along, int Run, int Bit, int Room, class Threads, class T, int N, class Precedes>
KT_DEVICE void sort_stages(Threads group, Registers<T, N>& values, Precedes precedes, unsigned* buffer) {
  using Direction = BitOf<Run, Along>;
  const auto is_backward = [&](int i) { return (i & Direction::kRegister) || (group.thread & Direction::kThread); };
  sort_stage<BitOf<Bit, Along>, Room>(group, values, precedes, is_backward, buffer);
  if constexpr (Bit > 0) sort_stages<Along, Run, Bit - 1, Room>(group, values, precedes, buffer);
  else if constexpr (Run < Along::kBits) sort_stages<Along, Run + 1, Run, Room>(group, values, precedes, buffer);
}

// The coordinate of a thread's register i along a path, from bit K on.
template <class Along, int K = 0>
KT_DEVICE int place_along(int thread, int i) {
  using Bit = BitOf<K, Along>;
  if constexpr (K == Along::kBits) return 0;
  else return ((i & Bit::kRegister) | (thread & Bit::kThread) ? 1 << K : 0) | place_along<Along, K + 1>(thread, i);
}

// Those stages from bit `Bit` down that sort runs of `run` bits.
template <class Along, int Bit, int Room, class Threads, class T, int N, class Precedes>
KT_DEVICE void merge_runs(Threads group, Registers<T, N>& values, Precedes precedes, int run, unsigned* buffer) {
  const int first = place_along<Along>(group.thread, 0);
  const auto is_backward = [&](int i) { return ((first | place_along<Along>(0, i)) >> run & 1) != 0; };
  if (Bit < run) sort_stage<BitOf<Bit, Along>, Room>(group, values, precedes, is_backward, buffer);
  if constexpr (Bit > 0) merge_runs<Along, Bit - 1, Room>(group, values, precedes, run, buffer);
}

// A network with more comparisons for each thread is a loop: written out in full, it takes minutes to compile.
constexpr int kMostUnrolledComparisons = 1024;

template <class Along, class Threads, class Part, class Precedes, class Buffer = unsigned*>
KT_DEVICE Part sort(Threads group, Part part, Precedes precedes, Buffer&& buffer = nullptr) {
  auto values = as_array(part);
  constexpr int kBits = Along::kBits, kRoom = sizeof(Buffer) / 4, kRegisters = sizeof(values) / sizeof(values[0]);
  if constexpr (kRegisters * kBits * (kBits + 1) / 2 <= kMostUnrolledComparisons) {
    sort_stages<Along, 1, 0, kRoom>(group, values, precedes, buffer);
  } else {
    #pragma unroll 1
    for (int run = 1; run <= kBits; ++run) merge_runs<Along, kBits - 1, kRoom>(group, values, precedes, run, buffer);
  }
  return as_part(values);
}

}  // namespace kt
