// Float constants, and the functions that CUDA's math library lacks or defines otherwise than Python.
#pragma once
#include "kt/ptx/math.cuh"

namespace kt {

#ifdef __CUDACC_RTC__  // NVRTC lacks the usual built-ins, and older host compilers lack this one
inline constexpr float inf = __builtin_bit_cast(float, 0x7F800000), nan = __builtin_bit_cast(float, 0x7FC00000);
#else
inline constexpr float inf = __builtin_huge_valf(), nan = __builtin_nanf("");
#endif

KT_DEVICE double max_nan(double a, double b) { return a != a || b != b ? a + b : fmax(a, b); }
KT_DEVICE double min_nan(double a, double b) { return a != a || b != b ? a + b : fmin(a, b); }

// The floor of the true quotient. Where the division rounded up to a whole number, the exact remainder shows it.
// A huge quotient is rounded as Python rounds it, after the remainder is taken off, and that of an infinity is NaN.
KT_DEVICE float floor_div(float a, float b) {
  const float whole = floorf(a / b), rest = whole == 0 ? a : fmaf(-whole, b, a);
  if (fabsf(whole) < 0x1p22f || b == 0) return (b < 0 ? rest > 0 : rest < 0) ? whole - 1 : whole;
  const float mod = fmodf(a, b), quotient = (a - mod) / b - (mod != 0 && (mod < 0) != (b < 0));
  return floorf(quotient) + (quotient - floorf(quotient) > 0.5f);
}

KT_DEVICE double floor_div(double a, double b) {
  const double whole = floor(a / b), rest = whole == 0 ? a : fma(-whole, b, a);
  if (fabs(whole) < 0x1p51 || b == 0) return (b < 0 ? rest > 0 : rest < 0) ? whole - 1 : whole;
  const double mod = fmod(a, b), quotient = (a - mod) / b - (mod != 0 && (mod < 0) != (b < 0));
  return floor(quotient) + (quotient - floor(quotient) > 0.5);
}

// The remainder has the divisor's sign, even when it is zero.
KT_DEVICE float floor_mod(float a, float b) {
  const float rest = fmodf(a, b);
  return copysignf(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

KT_DEVICE double floor_mod(double a, double b) {
  const double rest = fmod(a, b);
  return copysign(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

// An integer power by repeated squaring: a constant exponent leaves only its multiplications.
template <class Float>
KT_DEVICE Float pow(Float base, int exponent) {
  const auto power_of = [exponent](Float factor) {
    Float result = 1;
    for (unsigned n = exponent < 0 ? 0u - exponent : exponent; n != 0; n /= 2, factor *= factor) {
      if (n % 2) result *= factor;
    }
    return result;
  };
  const Float power = power_of(base);
  if (exponent >= 0) return power;
  return power - power == 0 ? 1 / power : power_of(1 / base);  // dividing last rounds 10 ** -3 only once
}

// The same, for an exponent that is a whole number of any size.
template <class Float>
KT_DEVICE Float true_pow(Float base, Float exponent) {
  const bool is_huge = exponent <= -0x1p30f || exponent >= 0x1p30f;  // then only its sign and its parity matter
  return pow(base, is_huge ? int(copysign(0x1p30, double(exponent)) + fmod(double(exponent), 2.0)) : int(exponent));
}

KT_DEVICE float hypot(float x, float y) { return hypotf(x, y); }
// CUDA's may be an ulp too great, and so overflow where one side is the greatest double and the other is negligible.
KT_DEVICE double hypot(double x, double y) {
  const double a = fabs(x), b = fabs(y);
  return b < a * 0x1p-27 ? a : a < b * 0x1p-27 ? b : ::hypot(a, b);
}

KT_DEVICE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
KT_DEVICE double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// For 1 + tanh(x). Its error is below 2^-21, and below 2^-24 near -1, where that sum cancels. The factor is -2 / ln 2.
KT_DEVICE float tanh_absolute(float x) { return fmaf(2, reciprocal_ftz(1 + exp2_ftz(-2.88539008f * x)), -1); }

// Whether `a` comes before `b` in an order that has a place for NaN: before every number, or else after.
template <bool Descending, bool NanFirst, class Float>
KT_DEVICE bool precedes(Float a, Float b) {
  return !(Descending ? a <= b : a >= b) && (NanFirst ? b == b : a == a);
}

// Turns a subnormal into a zero of its sign.
KT_DEVICE float flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0.0f, x) : x; }

}  // namespace kt
