// Host twin: instructions on the bits of an integer.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

template <class Int>
KT_DEVICE Int brev(Int x) {
  unsigned long long reversed = 0;
  for (unsigned bit = 0; bit < 8 * sizeof(Int); ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return Int(reversed);
}

template <class Int>
KT_DEVICE int popc(Int x) {
  int count = 0;
  for (unsigned bit = 0; bit < 8 * sizeof(Int); ++bit) count += x >> bit & 1;
  return count;
}

template <class Int> KT_DEVICE int ffs(Int x) { return x ? __builtin_ctzll(x) + 1 : 0; }
template <class Int> KT_DEVICE int clz(Int x) { return x ? ffs(brev(x)) - 1 : 8 * sizeof(Int); }

KT_DEVICE int mul_hi(int a, int b) { return int(1ll * a * b >> 32); }
KT_DEVICE unsigned mul_hi(unsigned a, unsigned b) { return unsigned(1ull * a * b >> 32); }
KT_DEVICE long long mul_hi(long long a, long long b) { return __int128_t(a) * b >> 64; }
KT_DEVICE unsigned long long mul_hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

}  // namespace kt
