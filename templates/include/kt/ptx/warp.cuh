// What the lanes of a warp do together: shuffles, votes and matches.
//
// `mask` has a bit for each lane that takes part, the caller's among them. Each of those must make the same kind of
// call with the same mask, unless it has exited or lies beyond the end of the block. A value taken from any other lane
// is undefined. Of these, only sync_warp orders accesses to memory.
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

constexpr unsigned kAllLanes = ~0u;

// Threads are dealt to warps with x fastest, then y, then z.
KT_DEVICE int lane_index() {
  int lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

KT_DEVICE int warp_index() { return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) / 32; }

// The lanes that happen to be at this call together. Those in the same branch need not all be.
KT_DEVICE unsigned active_mask() { return __activemask(); }

KT_DEVICE void sync_warp(unsigned mask) { __syncwarp(mask); }

template <class T, class Move>
KT_DEVICE T word_by_word(T value, Move move) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  for (unsigned& word : words) word = move(word);
  memcpy(&value, words, sizeof(T));
  return value;
}

template <class T>
KT_DEVICE T shuffle(T value, int lane, unsigned mask) {
  return word_by_word(value, [=](unsigned word) { return __shfl_sync(mask, word, lane); });
}

template <class T>
KT_DEVICE T shuffle_xor(T value, int bits, unsigned mask) {
  return word_by_word(value, [=](unsigned word) { return __shfl_xor_sync(mask, word, bits); });
}

// Returns `value` as the lane `delta % 32` below holds it. The lowest lanes keep their own.
template <class T>
KT_DEVICE T shuffle_up(T value, int delta, unsigned mask = kAllLanes) {
  return word_by_word(value, [=](unsigned word) { return __shfl_up_sync(mask, word, delta); });
}

// Returns `value` as the lane `delta % 32` above holds it. The highest lanes keep their own.
template <class T>
KT_DEVICE T shuffle_down(T value, int delta, unsigned mask = kAllLanes) {
  return word_by_word(value, [=](unsigned word) { return __shfl_down_sync(mask, word, delta); });
}

// The lanes that vote true.
KT_DEVICE unsigned ballot(bool vote, unsigned mask = kAllLanes) { return __ballot_sync(mask, vote); }
KT_DEVICE bool vote_any(bool vote, unsigned mask = kAllLanes) { return __any_sync(mask, vote); }
KT_DEVICE bool vote_all(bool vote, unsigned mask = kAllLanes) { return __all_sync(mask, vote); }

// The lanes whose `value` has the same bits as this one's.
template <class T>
KT_DEVICE unsigned match_any(T value, unsigned mask = kAllLanes) {
  static_assert(sizeof(T) <= 8, "a match compares at most 8 bytes");
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  return sizeof(T) > 4 ? __match_any_sync(mask, bits) : __match_any_sync(mask, unsigned(bits));
}

// Whether `value` has the same bits in every lane.
template <class T>
KT_DEVICE bool match_all(T value, unsigned mask = kAllLanes) {
  static_assert(sizeof(T) <= 8, "a match compares at most 8 bytes");
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  int same;
  if constexpr (sizeof(T) > 4) __match_all_sync(mask, bits, &same);
  else __match_all_sync(mask, unsigned(bits), &same);
  return same;
}

}  // namespace kt
