// Instructions on the bits of a 32- or 64-bit integer.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

template <class Int> KT_DEVICE int popc(Int x) { return sizeof(Int) == 4 ? __popc(unsigned(x)) : __popcll(x); }
template <class Int> KT_DEVICE int clz(Int x) { return sizeof(Int) == 4 ? __clz(int(x)) : __clzll(x); }
template <class Int> KT_DEVICE int ffs(Int x) { return sizeof(Int) == 4 ? __ffs(int(x)) : __ffsll(x); }
template <class Int> KT_DEVICE Int brev(Int x) { return Int(sizeof(Int) == 4 ? __brev(unsigned(x)) : __brevll(x)); }

KT_DEVICE int mul_hi(int a, int b) { return __mulhi(a, b); }
KT_DEVICE unsigned mul_hi(unsigned a, unsigned b) { return __umulhi(a, b); }
KT_DEVICE long long mul_hi(long long a, long long b) { return __mul64hi(a, b); }
KT_DEVICE unsigned long long mul_hi(unsigned long long a, unsigned long long b) { return __umul64hi(a, b); }

}  // namespace kt
