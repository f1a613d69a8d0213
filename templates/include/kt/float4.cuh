// The 4-bit float, kept in the low half of a byte. Its magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
#pragma once
#include "kt/float8.cuh"

namespace kt {

// A value too large for it becomes 6 or -6, and NaN becomes 6.
struct float4_e2m1 {
  unsigned char bits;

  float4_e2m1() = default;
  template <class T>
  KT_DEVICE explicit float4_e2m1(T x) : float4_e2m1(to_odd(x)) {}
  KT_DEVICE explicit float4_e2m1(float x) {
    const unsigned byte = round_to_float8<1, 1, 7>(x);
    bits = byte >> 7 << 3 | (byte & 7);
  }
  // The same fields in a float16, whose bias is greater by 14.
  KT_DEVICE explicit operator float() const { return 16384 * cvt_from_f16((bits & 8) << 12 | (bits & 7) << 9); }
};

}  // namespace kt
