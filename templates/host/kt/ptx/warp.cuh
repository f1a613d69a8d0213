// Host twin: shuffles, votes and matches.
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

constexpr unsigned kAllLanes = ~0u;

KT_DEVICE int lane_index() { return host::lane(); }
KT_DEVICE int warp_index() { return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) / 32; }
KT_DEVICE unsigned active_mask(int line = __builtin_LINE()) { return host::active_mask(line); }
KT_DEVICE void sync_warp(unsigned mask) { host::sync_lanes(mask); }

template <class T>
KT_DEVICE T shuffle(T value, int lane, unsigned mask) {
  unsigned long long words[(sizeof(T) + 7) / 8] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  for (unsigned long long& word : words) word = host::shuffle_among(mask, word, lane);
  __builtin_memcpy(&value, words, sizeof(T));
  return value;
}

template <class T>
KT_DEVICE T shuffle_xor(T value, int bits, unsigned mask) {
  return shuffle(value, lane_index() ^ bits, mask);
}

template <class T>
KT_DEVICE T shuffle_up(T value, int delta, unsigned mask = kAllLanes) {
  const int source = lane_index() - (delta & 31);
  return shuffle(value, source < 0 ? lane_index() : source, mask);
}

template <class T>
KT_DEVICE T shuffle_down(T value, int delta, unsigned mask = kAllLanes) {
  const int source = lane_index() + (delta & 31);
  return shuffle(value, source > 31 ? lane_index() : source, mask);
}

KT_DEVICE unsigned ballot(bool vote, unsigned mask = kAllLanes) { return host::ballot(mask, vote); }
KT_DEVICE bool vote_any(bool vote, unsigned mask = kAllLanes) { return ballot(vote, mask); }
KT_DEVICE bool vote_all(bool vote, unsigned mask = kAllLanes) { return !ballot(!vote, mask); }

template <class T>
KT_DEVICE unsigned long long bits_to_match(T value) {
  static_assert(sizeof(T) <= 8, "a match compares at most 8 bytes");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <class T>
KT_DEVICE unsigned match_any(T value, unsigned mask = kAllLanes) {
  return host::match(mask, bits_to_match(value), false);
}

template <class T>
KT_DEVICE bool match_all(T value, unsigned mask = kAllLanes) {
  return host::match(mask, bits_to_match(value), true);
}

}  // namespace kt
