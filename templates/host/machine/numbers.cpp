// The small float formats, and arithmetic with directed rounding.
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "machine.h"

namespace kt::host {
namespace {

float from_bits(unsigned bits) {
  float x;
  memcpy(&x, &bits, 4);
  return x;
}

unsigned bits_of(float x) {
  unsigned bits;
  memcpy(&bits, &x, 4);
  return bits;
}

// Rounds to nearest even. Every magnitude from `Ceiling` up becomes `Ceiling`: infinity, or the largest finite value.
template <int ExponentBits, int FractionBits, unsigned Ceiling>
unsigned narrow(float x) {
  constexpr int kWidth = ExponentBits + FractionBits, kLeastExponent = 129 - (1 << (ExponentBits - 1));
  if (x != x) return (1u << kWidth) - 1;
  const int field = bits_of(x) >> 23 & 0xFF, exponent = field ? field : 1;
  const unsigned significand = (bits_of(x) & 0x7FFFFF) | (field ? 0x800000 : 0);
  const int above_least = exponent - kLeastExponent, dropped = 23 - FractionBits - (above_least < 0 ? above_least : 0);
  unsigned bits = 0;
  if (dropped < 25) bits = (significand + (1u << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  if (above_least > 0) bits += above_least << FractionBits;
  return bits_of(x) >> 31 << kWidth | (bits < Ceiling ? bits : Ceiling);
}

float widen_f16(unsigned bits) {
  const unsigned field = bits >> 10 & 31, fraction = bits & 1023;
  const unsigned wide_field = field == 31 ? 255 : field + 112;
  const float magnitude = field ? from_bits(wide_field << 23 | fraction << 13) : fraction * 0x1p-24f;
  return bits & 0x8000 ? -magnitude : magnitude;
}

template <class Float>
Float calculate_rounded(Operation operation, int rounding, Float a, Float b, Float c) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  volatile Float left = a, right = b, result = 0;  // volatile keeps the operation between the changes of mode
  fesetround(rounding < 4 ? kModes[rounding] : FE_TONEAREST);
  switch (operation) {
    case Operation::add: result = left + right; break;
    case Operation::sub: result = left - right; break;
    case Operation::mul: result = left * right; break;
    case Operation::div: result = left / right; break;
    case Operation::sqrt: result = sizeof(Float) == 4 ? __builtin_sqrtf(left) : __builtin_sqrt(left); break;
    case Operation::fma: result = sizeof(Float) == 4 ? __builtin_fmaf(left, b, c) : __builtin_fma(left, b, c); break;
  }
  fesetround(FE_TONEAREST);
  return result;
}

float flushed(float x) { return __builtin_fabsf(x) < FLT_MIN ? __builtin_copysignf(0, x) : x; }

}  // namespace

unsigned encode(Type type, float x) {
  switch (type) {
    case Type::f16: return narrow<5, 10, 0x7C00>(x);
    case Type::bf16: return narrow<8, 7, 0x7F80>(x);
    case Type::e4m3: return narrow<4, 3, 0x7E>(x);
    case Type::e5m2: return narrow<5, 2, 0x7B>(x);
    default: return bits_of(x);
  }
}

float decode(Type type, unsigned bits) {
  switch (type) {
    case Type::f16: return widen_f16(bits);
    case Type::bf16: return from_bits(bits << 16);
    case Type::tf32: return from_bits(bits & 0xFFFFE000);
    case Type::e4m3: return (bits & 0x7F) == 0x7F ? NAN : 256 * widen_f16((bits & 0x80) << 8 | (bits & 0x7F) << 7);
    case Type::e5m2: return widen_f16(bits << 8);
    case Type::s8: return static_cast<signed char>(bits);
    case Type::u8: return static_cast<unsigned char>(bits);
    default: return from_bits(bits);
  }
}

float to_odd(double x) {
  const float nearest = float(x);
  if (nearest == x || x != x) return nearest;
  return from_bits((bits_of(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(x))) | 1);
}

float to_odd(unsigned long long magnitude, bool negative) {
  const int dropped = magnitude >> 24 ? 40 - __builtin_clzll(magnitude) : 0;
  const unsigned long long kept = magnitude >> dropped;
  const float odd = float((kept | (kept << dropped != magnitude)) << dropped);
  return negative ? -odd : odd;
}

float calculate(Operation operation, int rounding, bool flush, float a, float b, float c) {
  if (flush) return flushed(calculate_rounded(operation, rounding, flushed(a), flushed(b), flushed(c)));
  return calculate_rounded(operation, rounding, a, b, c);
}

double calculate(Operation operation, int rounding, bool, double a, double b, double c) {
  return calculate_rounded(operation, rounding, a, b, c);
}

}  // namespace kt::host
