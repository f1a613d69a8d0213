// Host twin: instructions on the bits of integers. A kernel links against nothing, so these call no library.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

template <class Int>
KT_DEVICE unsigned long long zero_extended(Int x) {
  static_assert(sizeof(Int) >= 4, "widen it first");
  return sizeof(Int) == 4 ? unsigned(x) : static_cast<unsigned long long>(x);
}

template <class Int>
KT_DEVICE int popc(Int x) {
  int count = 0;
  for (int bit = 0; bit < 64; ++bit) count += zero_extended(x) >> bit & 1;
  return count;
}

template <class Int>
KT_DEVICE int clz(Int x) {
  return (x ? __builtin_clzll(zero_extended(x)) : 64) - (64 - 8 * int(sizeof(Int)));
}

template <class Int>
KT_DEVICE int ffs(Int x) {
  return x ? __builtin_ctzll(zero_extended(x)) + 1 : 0;
}

template <class Int>
KT_DEVICE Int brev(Int x) {
  unsigned long long reversed = 0;
  for (unsigned bit = 0; bit < 8 * sizeof(Int); ++bit) reversed = reversed << 1 | (zero_extended(x) >> bit & 1);
  return Int(reversed);
}

template <class Int>
KT_DEVICE Int mul_hi(Int a, Int b) {
  static_assert(sizeof(Int) >= 4, "widen it first");
  return Int(static_cast<unsigned __int128>(a) * static_cast<unsigned __int128>(b) >> 8 * sizeof(Int));
}

KT_DEVICE unsigned byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int k = 0; k < 4; ++k) result |= unsigned(bytes >> 8 * (selector >> 4 * k & 7) & 0xFF) << 8 * k;
  return result;
}

}  // namespace kt
