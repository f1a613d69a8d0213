// Tiles in registers, their layouts, and the threads that hold them.
#pragma once
#include "kt/index.cuh"
#include "kt/ptx/thread.cuh"

namespace kt {

// `Count` threads from thread `First` on, and the hardware barrier at which they meet. Barrier 0 is the whole block's.
template <int Count, int First = 0, int Barrier = 0>
struct Group {
  static constexpr int kThreads = Count;
  const int thread;  // this thread's number in the group

  KT_DEVICE explicit Group(unsigned in_block = threadIdx.x) : thread((in_block - First) % Count) {}
  // The shuffle shows the compiler that the answer is the same throughout a warp.
  KT_DEVICE bool is_active() const { return shuffle(threadIdx.x / 32, 0) - First / 32 < Count / 32; }
  KT_DEVICE void sync() const { Barrier == 0 ? sync_block() : sync_named(Barrier, Count); }
};

template <int... Extents>
struct Shape {
  static constexpr int kRank = sizeof...(Extents);
  static constexpr int kSize = (Extents * ...);
  // Registers cover the next power of two along each axis. Those beyond the extent hold garbage.
  static constexpr bool kPadded = ((Extents & (Extents - 1)) || ...);
  static KT_DEVICE Index<kRank> extents() { return {Extents...}; }
};

// A layout derives from this, and says which element a thread's register i holds: by `col`, `row` and `plane` for the
// last three axes, or at higher ranks by `at`. What a thread adds to a coordinate is the same for all its registers.
template <class TileShape, int Registers>
struct Layout : TileShape {
  static constexpr int kRegisters = Registers;
  static constexpr int kCopies = 0;
  static KT_DEVICE int plane(int, int) { return 0; }
  static KT_DEVICE int row(int, int) { return 0; }
  static KT_DEVICE int col(int, int) { return 0; }
};

template <class L>
KT_DEVICE Index<L::kRank> coordinates(int thread, int i) {
  if constexpr (L::kRank == 1) return {L::col(thread, i)};
  else if constexpr (L::kRank == 2) return {L::row(thread, i), L::col(thread, i)};
  else if constexpr (L::kRank == 3) return {L::plane(thread, i), L::row(thread, i), L::col(thread, i)};
  else return L::at(thread, i);
}

// Whether a register holds an element of the tile, and not padding.
template <class L>
KT_DEVICE bool is_element(int thread, int i) {
  return !L::kPadded || coordinates<L>(thread, i).inside(L::extents());
}

template <class T, int N>
struct Registers {
  T values[N];
  KT_DEVICE T& operator[](int i) { return values[i]; }
  KT_DEVICE const T& operator[](int i) const { return values[i]; }
};

template <class T, int N> struct Storage { using Type = Registers<T, N>; };
template <class T> struct Storage<T, 1> { using Type = T; };

// One thread's part of a tile. A part of one element is a plain T.
template <class T, class L>
using Tile = typename Storage<T, L::kRegisters>::Type;

template <class T, int N> KT_DEVICE T* elements(Registers<T, N>& tile) { return tile.values; }
template <class T, int N> KT_DEVICE const T* elements(const Registers<T, N>& tile) { return tile.values; }
template <class T> KT_DEVICE T* elements(T& tile) { return &tile; }

template <class L, class T>
KT_DEVICE Tile<T, L> full(T value) {
  Tile<T, L> tile;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; ++i) elements(tile)[i] = value;
  return tile;
}

}  // namespace kt
