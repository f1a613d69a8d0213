// The upper half of a float: 8 exponent bits and 7 fraction bits.
#pragma once
#include "kt/ptx/arithmetic_bf16.cuh"
#include "kt/ptx/cvt_bf16.cuh"
#include "kt/ptx/to_odd.cuh"

namespace kt {

struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;
  KT_DEVICE explicit bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
    bits = cvt_bf16(x);
#else
    const unsigned word = bit_cast<unsigned>(x);
    bits = x != x ? 0x7FFF : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
#endif
  }
  template <class T>
  KT_DEVICE explicit bfloat16(T x) : bfloat16(to_odd(x)) {}
  KT_DEVICE explicit operator float() const { return bit_cast<float>(unsigned(bits) << 16); }
};

// A float has over twice the digits, so results that go through one are correctly rounded too.
#if __CUDA_ARCH__ >= 900
KT_DEVICE bfloat16 operator+(bfloat16 a, bfloat16 b) { return bit_cast<bfloat16>(add_bf16(a.bits, b.bits)); }
KT_DEVICE bfloat16 operator-(bfloat16 a, bfloat16 b) { return bit_cast<bfloat16>(sub_bf16(a.bits, b.bits)); }
KT_DEVICE bfloat16 operator*(bfloat16 a, bfloat16 b) { return bit_cast<bfloat16>(mul_bf16(a.bits, b.bits)); }
#else
KT_DEVICE bfloat16 operator+(bfloat16 a, bfloat16 b) { return bfloat16(float(a) + float(b)); }
KT_DEVICE bfloat16 operator-(bfloat16 a, bfloat16 b) { return bfloat16(float(a) - float(b)); }
KT_DEVICE bfloat16 operator*(bfloat16 a, bfloat16 b) { return bfloat16(float(a) * float(b)); }
#endif
KT_DEVICE bfloat16 operator/(bfloat16 a, bfloat16 b) { return bfloat16(float(a) / float(b)); }
KT_DEVICE bfloat16 operator-(bfloat16 a) { return bit_cast<bfloat16>(static_cast<unsigned short>(a.bits ^ 0x8000)); }

KT_DEVICE bool operator==(bfloat16 a, bfloat16 b) { return float(a) == float(b); }
KT_DEVICE bool operator!=(bfloat16 a, bfloat16 b) { return float(a) != float(b); }
KT_DEVICE bool operator<(bfloat16 a, bfloat16 b) { return float(a) < float(b); }
KT_DEVICE bool operator<=(bfloat16 a, bfloat16 b) { return float(a) <= float(b); }
KT_DEVICE bool operator>(bfloat16 a, bfloat16 b) { return float(a) > float(b); }
KT_DEVICE bool operator>=(bfloat16 a, bfloat16 b) { return float(a) >= float(b); }

}  // namespace kt
