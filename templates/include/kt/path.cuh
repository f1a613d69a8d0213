// The way along an axis of a tile: where the bits of its coordinate come from, lowest first.
#pragma once
#include "kt/tuple.cuh"

namespace kt {

// Each step is `Count` bits, from bit `First` on, of the number of a register, a lane or a warp.
template <int First, int Count>
struct InRegisters {
  static constexpr int kCount = Count, kRegister = 1 << First, kThread = 0;
};
template <int First, int Count>
struct AcrossLanes {
  static constexpr int kCount = Count, kRegister = 0, kThread = 1 << First;
};
template <int First, int Count>
struct AcrossWarps {
  static constexpr int kCount = Count, kRegister = 0, kThread = 32 << First;
};

template <class... Steps>
struct Path {
  static constexpr int kBits = (0 + ... + Steps::kCount);
};

// A thread's part of a tile, as an array even if it is one element; and back.
template <class T, int N> KT_DEVICE Registers<T, N> as_array(Registers<T, N> part) { return part; }
template <class T> KT_DEVICE Registers<T, 1> as_array(T part) { return {{part}}; }
template <class T, int N> KT_DEVICE Registers<T, N> as_part(Registers<T, N> values) { return values; }
template <class T> KT_DEVICE T as_part(Registers<T, 1> values) { return values[0]; }

}  // namespace kt
