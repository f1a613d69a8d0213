// The 8-bit floats. A value too large for one, infinity included, becomes its largest finite value.
#pragma once
#include "kt/ptx/cvt_f16.cuh"
#include "kt/ptx/cvt_fp8.cuh"
#include "kt/ptx/to_odd.cuh"

namespace kt {

// What cvt.rn.satfinite does, for GPUs that lack it.
template <int FractionBits, int Bias, unsigned Largest>
KT_DEVICE unsigned char round_to_float8(float x) {
  constexpr int kDropped = 23 - FractionBits;
  const unsigned sign = bit_cast<unsigned>(x) >> 24 & 0x80, magnitude = bit_cast<unsigned>(x) & 0x7FFFFFFF;
  if (x != x) return 0x7F;
  if (magnitude < (128u - Bias) << 23) {
    // Subnormal: add the power of two whose last place is one step of the result, and let the sum round.
    constexpr unsigned kPower = (128u - Bias + kDropped) << 23;
    return sign | (bit_cast<unsigned>(bit_cast<float>(magnitude) + bit_cast<float>(kPower)) - kPower);
  }
  const unsigned rounded = (magnitude + (1u << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1)) >> kDropped;
  const unsigned bits = rounded - ((127u - Bias) << FractionBits);
  return sign | (bits < Largest ? bits : Largest);
}

// Reaches 448, and has no infinity.
struct float8_e4m3 {
  unsigned char bits;

  float8_e4m3() = default;
  template <class T>
  KT_DEVICE explicit float8_e4m3(T x) : float8_e4m3(to_odd(x)) {}
#if __CUDA_ARCH__ >= 890
  KT_DEVICE explicit float8_e4m3(float x) : bits(cvt_e4m3(x)) {}
  KT_DEVICE explicit operator float() const { return cvt_from_f16(cvt_f16_from_e4m3(bits)); }
#else
  KT_DEVICE explicit float8_e4m3(float x) : bits(round_to_float8<3, 7, 0x7E>(x)) {}
  KT_DEVICE explicit operator float() const {
    // The same fields in a float16, whose bias is greater by 8.
    return 256 * cvt_from_f16((bits & 0x7F) == 0x7F ? 0x7FFF : (bits & 0x80) << 8 | (bits & 0x7F) << 7);
  }
#endif
};

// The upper half of a float16. Reaches 57344.
struct float8_e5m2 {
  unsigned char bits;

  float8_e5m2() = default;
  template <class T>
  KT_DEVICE explicit float8_e5m2(T x) : float8_e5m2(to_odd(x)) {}
#if __CUDA_ARCH__ >= 890
  KT_DEVICE explicit float8_e5m2(float x) : bits(cvt_e5m2(x)) {}
#else
  KT_DEVICE explicit float8_e5m2(float x) : bits(round_to_float8<2, 15, 0x7B>(x)) {}
#endif
  KT_DEVICE explicit operator float() const { return cvt_from_f16(bits << 8); }
};

// A scale with 5 exponent bits, 3 fraction bits and no sign, which it drops. Reaches 114688.
struct float8_e5m3 {
  unsigned char bits;

  float8_e5m3() = default;
  template <class T>
  KT_DEVICE explicit float8_e5m3(T x) : float8_e5m3(to_odd(x)) {}
  KT_DEVICE explicit float8_e5m3(float x)
      : bits(x != x ? 0xFF : round_to_float8<3, 15, 0xFE>(bit_cast<float>(bit_cast<unsigned>(x) & 0x7FFFFFFF))) {}
  // The same fields in a float, whose bias is greater by 112.
  KT_DEVICE explicit operator float() const {
    return 0x1p112f * bit_cast<float>(bits == 0xFF ? 0x7FC00000 : bits << 20);
  }
};

// A scale that is a float's exponent alone: a power of two from 2^-127 to 2^127. It drops the sign.
struct float8_e8m0 {
  unsigned char bits;

  float8_e8m0() = default;
  // Rounds toward zero, or else up.
  template <class T>
  KT_DEVICE explicit float8_e8m0(T x, bool up = false) : float8_e8m0(to_odd(x), up) {}
  KT_DEVICE explicit float8_e8m0(float x, bool up = false) {
    const unsigned magnitude = bit_cast<unsigned>(x) & 0x7FFFFFFF;
    const unsigned exponent = (magnitude + (up && magnitude > 0x400000 ? 0x7FFFFF : 0)) >> 23;
    bits = x != x ? 0xFF : exponent < 0xFE ? exponent : 0xFE;
  }
  // Halfway between two powers, it rounds up.
  template <class T>
  static KT_DEVICE float8_e8m0 nearest(T x) { return nearest(to_odd(x)); }
  static KT_DEVICE float8_e8m0 nearest(float x) {
    const unsigned magnitude = bit_cast<unsigned>(x) & 0x7FFFFFFF;
    return float8_e8m0(x, magnitude < 0x800000 ? magnitude >= 0x600000 : (magnitude & 0x400000) != 0);
  }
  KT_DEVICE explicit operator float() const {
    return bit_cast<float>(bits == 0xFF ? 0x7FC00000 : bits == 0 ? 0x400000 : bits << 23);
  }
};

}  // namespace kt
