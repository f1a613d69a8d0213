// Scans and reductions by any associative function. Operands keep their order, so it need not commute.
//
// Each step of the path combines neighbouring groups into larger ones, which leaves the totals of a reduction. A scan
// then comes back down, and each step turns what lies before a group into what lies before each of its members.
#pragma once
#include "kt/bits.cuh"
#include "kt/path.cuh"

namespace kt {

// `Room` counts the words of `buffer`. `Done` has the bits of a thread's number that earlier steps combined.
template <bool Scans, bool Reverse, int Room, class Threads, class Combine, class T>
struct Sweep {
  Threads group;
  Combine function;
  T identity;
  unsigned* buffer;

  KT_DEVICE T combine(T a, T b) const { return call(function, a, b); }
  static KT_DEVICE int in_order(int k, int count) { return Reverse ? count - 1 - k : k; }

  template <int Done, int N>
  KT_DEVICE Registers<T, N> along(Path<>, Registers<T, N> values) const {
    #pragma unroll
    for (int i = 0; i < N; ++i) values[i] = Scans ? identity : values[i];
    return values;
  }

  // The registers that it combines are gone for the later steps, which number the rest afresh.
  template <int Done, int N, int First, int Count, class... Rest>
  KT_DEVICE auto along(Path<InRegisters<First, Count>, Rest...>, Registers<T, N> values) const {
    constexpr int kLength = 1 << Count, kStride = 1 << First;
    const auto member = [](int j, int k) {
      return (j / kStride * kLength + in_order(k, kLength)) * kStride + j % kStride;
    };
    Registers<T, N / kLength> totals;
    #pragma unroll
    for (int j = 0; j < N / kLength; ++j) {
      totals[j] = values[member(j, 0)];
      #pragma unroll
      for (int k = 1; k < kLength; ++k) totals[j] = combine(totals[j], values[member(j, k)]);
    }
    auto above = along<Done>(Path<Rest...>{}, totals);
    if constexpr (Scans) {
      Registers<T, N> before;
      #pragma unroll
      for (int j = 0; j < N / kLength; ++j) {
        #pragma unroll
        for (int k = 0; k < kLength; ++k) {
          before[member(j, k)] = above[j];
          above[j] = combine(above[j], values[member(j, k)]);
        }
      }
      return before;
    } else {
      return above;
    }
  }

  template <int Done, int N, int First, int Count, class... Rest>
  KT_DEVICE auto along(Path<AcrossLanes<First, Count>, Rest...>, Registers<T, N> values) const {
    constexpr int kLanes = ((1 << Count) - 1) << First;
    Registers<T, N> before;
    #pragma unroll
    for (int i = 0; i < N; ++i) {
      before[i] = identity;
      #pragma unroll
      for (int bit = 1 << First; bit & kLanes; bit *= 2) {
        const bool is_later = ((group.thread & bit) != 0) != Reverse;
        const T other = Carrier<T>::shuffle(values[i], bit);
        if (is_later) before[i] = combine(other, before[i]);
        values[i] = combine(is_later ? other : values[i], is_later ? values[i] : other);
      }
    }
    return after(along<Done | kLanes>(Path<Rest...>{}, values), before);
  }

  template <int Done, int N, int First, int Count, class... Rest>
  KT_DEVICE auto along(Path<AcrossWarps<First, Count>, Rest...>, Registers<T, N> values) const {
    constexpr int kLength = 1 << Count, kWarps = (kLength - 1) * 32 << First, kLanes = Done % 32;
    constexpr int kWriters = Threads::kThreads >> kBitCount<kLanes>, kRow = kWriters * Carrier<T>::kWords;
    const int mine = without_bits<kLanes>(group.thread), first = without_bits<kLanes>(group.thread & ~kWarps);
    const int place = in_order((group.thread & kWarps) >> (5 + First), kLength);
    Registers<T, N> before;
    #pragma unroll
    for (int start = 0; start < N; start += Room / kRow) {
      if (start > 0 || Done >= 32) group.sync();
      #pragma unroll
      for (int i = start; i < start + Room / kRow && i < N; ++i) {
        if ((group.thread & kLanes) == 0) Carrier<T>::store(buffer + (i - start) * kRow + mine, kWriters, values[i]);
      }
      group.sync();
      #pragma unroll
      for (int i = start; i < start + Room / kRow && i < N; ++i) {
        before[i] = identity;
        #pragma unroll
        for (int k = 0; k < kLength; ++k) {
          const int writer = first + without_bits<kLanes>(in_order(k, kLength) * 32 << First);
          const T theirs = Carrier<T>::load(buffer + (i - start) * kRow + writer, kWriters);
          if (k > 0 && k == place) before[i] = values[i];
          values[i] = k == 0 ? theirs : combine(values[i], theirs);
        }
      }
    }
    return after(along<Done | kWarps>(Path<Rest...>{}, values), before);
  }

  // What a step returns, given what the later steps returned and what lies before each value within its own group.
  template <int M, int N>
  KT_DEVICE Registers<T, M> after(Registers<T, M> above, Registers<T, N> before) const {
    if constexpr (Scans) {
      #pragma unroll
      for (int i = 0; i < N; ++i) above[i] = combine(above[i], before[i]);
    }
    return above;
  }
};

// Combines each element with all those before it on the path; or, if `Reverse`, with all those after it.
template <class Along, bool Reverse = false, class Threads, class Part, class Combine, class T,
          class Buffer = unsigned*>
KT_DEVICE Part scan(Threads group, Part part, Combine combine, T identity, Buffer&& buffer = nullptr) {
  const Sweep<true, Reverse, sizeof(Buffer) / 4, Threads, Combine, T> sweep{group, combine, identity, buffer};
  const auto before = sweep.template along<0>(Along{}, as_array(part));
  #pragma unroll
  for (int i = 0; i < int(sizeof(Part) / sizeof(T)); ++i) {
    elements(part)[i] = sweep.combine(before[i], elements(part)[i]);
  }
  return part;
}

// Combines all the elements on the path. Every thread that had one gets the same bits.
template <class Along, class Threads, class Part, class Combine, class Buffer = unsigned*>
KT_DEVICE auto reduce_along(Threads group, Part part, Combine combine, Buffer&& buffer = nullptr) {
  auto any = *elements(part);
  const Sweep<false, false, sizeof(Buffer) / 4, Threads, Combine, decltype(any)> sweep{group, combine, any, buffer};
  return as_part(sweep.template along<0>(Along{}, as_array(part)));
}

}  // namespace kt
