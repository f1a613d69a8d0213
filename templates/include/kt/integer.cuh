// Integer operations with Python's rounding. Each is defined for all operands: results wrap, and x / 0 gives 0.
#pragma once
#include "kt/ptx/cvt_integer.cuh"

namespace kt {

template <class Int>
constexpr bool is_signed = Int(-1) < Int(0);

// Marks arithmetic that may overflow, as in `kt::wrapping(m) * TM + row`. The kernel's integers wrap, while signed
// overflow is undefined in C++, so such an expression is computed unsigned.
KT_DEVICE constexpr unsigned wrapping(int a) { return a; }
KT_DEVICE constexpr unsigned long long wrapping64(long long a) { return a; }

template <class Int>
KT_DEVICE Int min(Int a, Int b) { return b < a ? b : a; }

template <class Int>
KT_DEVICE Int max(Int a, Int b) { return a < b ? b : a; }

template <class Int>
KT_DEVICE Int abs(Int a) {
  if constexpr (is_signed<Int>) return wrap<Int>(a < 0 ? 0ull - a : a);
  else return a;
}

template <class Int>
KT_DEVICE auto as_unsigned(Int a) {
  if constexpr (sizeof(Int) == 8) return 1ull * a;
  else return unsigned(a);
}

// It has no branch, so that divisions by one number share its reciprocal.
template <class Int>
KT_DEVICE Int floor_div(Int a, Int b) {
  auto dividend = as_unsigned(a), divisor = as_unsigned(b), sign = as_unsigned(Int(0));
  if constexpr (is_signed<Int>) {
    dividend = b < 0 ? 0 - dividend : dividend;
    divisor = b < 0 ? 0 - divisor : divisor;
    sign = b < 0 ? -(a > 0) : a >> (8 * sizeof(Int) - 1);
  }
  // Complementing a negative dividend and its quotient rounds down, with a division of non-negative numbers.
  return wrap<Int>(((dividend ^ sign) / (divisor + (b == 0)) ^ sign) * (b != 0));
}

template <class Int>
KT_DEVICE Int floor_mod(Int a, Int b) {
  const Int remainder = wrap<Int>((as_unsigned(a) - as_unsigned(floor_div(a, b)) * b) * (b != 0));
  const Int low_bits = Int(a & (as_unsigned(b) - 1));  // all that is left where `b` is a constant power of two
  return (b > 0) & ((b & (as_unsigned(b) - 1)) == 0) ? low_bits : remainder;
}

// C++'s own division, but for what that leaves undefined: a divisor of zero gives the dividend, and the rest wraps.
// Like floor_div, it has no branch.
template <class Int>
KT_DEVICE Int trunc_div(Int a, Int b) {
  static_assert(is_signed<Int>, "floor_div divides unsigned integers");
  const auto sign_a = as_unsigned(a >> (8 * sizeof(Int) - 1)), sign_b = as_unsigned(b >> (8 * sizeof(Int) - 1));
  const auto dividend = (a ^ sign_a) - sign_a, divisor = (b ^ sign_b) - sign_b, sign = sign_a ^ sign_b;
  return wrap<Int>((dividend / (divisor + (b == 0)) ^ sign) - sign);
}

template <class Int>
KT_DEVICE Int trunc_mod(Int a, Int b) {
  return wrap<Int>((as_unsigned(a) - as_unsigned(trunc_div(a, b)) * b) * (b != 0));
}

// Division that rounds up.
template <class Int>
KT_DEVICE Int cdiv(Int a, Int b) {
  return wrap<Int>(floor_div(a, b) + (floor_mod(a, b) != 0));
}

// A negative exponent gives the true power, truncated.
template <class Int>
KT_DEVICE Int integer_pow(Int base, Int exponent) {
  if constexpr (is_signed<Int>) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : Int(1)) : Int(0);
  }
  Int result = 1;
  const auto take_lowest_bit = [&] {
    if (exponent % 2) result = wrap<Int>(1ull * result * base);
    exponent /= 2, base = wrap<Int>(1ull * base * base);
  };
  // Only a small constant exponent may be unrolled: NVRTC's time doubles with each squaring in a chain.
  #pragma unroll 1
  while (exponent / 64 != 0) take_lowest_bit();
  while (exponent != 0) take_lowest_bit();
  return result;
}

// A subscript, of which a negative one counts from the end.
template <class Int>
KT_DEVICE Int wrap_negative(Int index, Int extent) { return index < 0 ? index + extent : index; }

// A count that is negative, or not less than the width, shifts every bit out.
template <class Int>
KT_DEVICE Int shift_left(Int a, Int count) {
  return 1ull * count < 8 * sizeof(Int) ? Int(1ull * a << count) : Int(0);
}

template <class Int>
KT_DEVICE Int shift_right(Int a, Int count) {
  if (1ull * count < 8 * sizeof(Int)) return Int(a >> count);
  return is_signed<Int> ? Int(a >> (8 * sizeof(Int) - 1)) : Int(0);
}

// Truncates and saturates. NaN gives 0.
template <class Int, class Float>
KT_DEVICE Int to_integer(Float x) {
  if constexpr (sizeof(Int) >= 4) {
    return cvt_integer<Int>(x);
  } else {
    constexpr int kMost = (1 << (8 * sizeof(Int) - is_signed<Int>)) - 1, kLeast = is_signed<Int> ? -kMost - 1 : 0;
    return Int(min(max(cvt_integer<int>(x), kLeast), kMost));
  }
}

}  // namespace kt
