// The float that tensor cores multiply: 8 exponent bits and 10 fraction bits, kept in a float's 32.
#pragma once
#include "kt/ptx/cvt_tf32.cuh"
#include "kt/ptx/to_odd.cuh"

namespace kt {

struct tfloat32 {
  unsigned bits;

  tfloat32() = default;
  KT_DEVICE explicit tfloat32(float x) {
#if __CUDA_ARCH__ >= 900
    bits = cvt_tf32(x);
#else
    const unsigned word = bit_cast<unsigned>(x);
    bits = (x != x ? 0x7FFFFFFF : word + 0xFFF + (word >> 13 & 1)) & 0xFFFFE000;
#endif
  }
  template <class T>
  KT_DEVICE explicit tfloat32(T x) : tfloat32(to_odd(x)) {}
  KT_DEVICE explicit operator float() const { return bit_cast<float>(bits); }
};

}  // namespace kt
