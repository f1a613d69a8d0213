// Instructions on the bits of integers. Each takes an integer of 32 or 64 bits, signed or not.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// How many bits are set.
template <class Int>
KT_DEVICE int popc(Int x) {
  static_assert(sizeof(Int) >= 4, "widen it first");
  return sizeof(Int) == 4 ? __popc(x) : __popcll(x);
}

// How many zeros lie above the highest set bit: all of them, for 0.
template <class Int>
KT_DEVICE int clz(Int x) {
  static_assert(sizeof(Int) >= 4, "widen it first");
  return sizeof(Int) == 4 ? __clz(x) : __clzll(x);
}

// The place of the lowest set bit, counted from 1; or 0 if none is set.
template <class Int>
KT_DEVICE int ffs(Int x) {
  static_assert(sizeof(Int) >= 4, "widen it first");
  return sizeof(Int) == 4 ? __ffs(x) : __ffsll(x);
}

// The bits in reverse order.
template <class Int>
KT_DEVICE Int brev(Int x) {
  static_assert(sizeof(Int) >= 4, "widen it first");
  return Int(sizeof(Int) == 4 ? __brev(x) : __brevll(x));
}

// The high half of the full product.
template <class Int>
KT_DEVICE Int mul_hi(Int a, Int b) {
  static_assert(sizeof(Int) >= 4, "widen it first");
  if constexpr (Int(-1) > Int(0)) return Int(sizeof(Int) == 4 ? __umulhi(a, b) : __umul64hi(a, b));
  else return Int(sizeof(Int) == 4 ? __mulhi(a, b) : __mul64hi(a, b));
}

// Byte k of the result is the one of the eight in `low` and `high` that bits 4k to 4k + 2 of `selector` name.
KT_DEVICE unsigned byte_perm(unsigned low, unsigned high, unsigned selector) {
  return __byte_perm(low, high, selector & 0x7777);
}

}  // namespace kt
