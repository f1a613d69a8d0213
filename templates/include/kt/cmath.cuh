// Python's cmath, with its branch cuts. The inverse functions follow Kahan's "Branch cuts for complex elementary
// functions". An infinite part may give NaN where Python has a table of special values.
#pragma once
#include "kt/complex.cuh"
#include "kt/math.cuh"

namespace kt::cmath {

// CUDA's functions of a float and of a double, under one name.
#define KT_REAL(name)                                                                    \
  template <class T, class... Others>                                                    \
  KT_DEVICE T real_##name(T x, Others... others) {                                       \
    if constexpr (sizeof(T) == 4) return ::name##f(x, others...);                        \
    else return ::name(x, others...);                                                    \
  }
KT_REAL(exp) KT_REAL(log) KT_REAL(log1p) KT_REAL(sqrt) KT_REAL(fabs) KT_REAL(copysign) KT_REAL(atan2)
KT_REAL(sin) KT_REAL(cos) KT_REAL(tan) KT_REAL(sinh) KT_REAL(cosh) KT_REAL(tanh) KT_REAL(asinh)
#undef KT_REAL

template <class T> KT_DEVICE T abs(Complex<T> z) { return kt::hypot(z.real, z.imag); }
template <class T> KT_DEVICE T phase(Complex<T> z) { return real_atan2(z.imag, z.real); }
template <class T> KT_DEVICE Complex<T> conjugate(Complex<T> z) { return {z.real, -z.imag}; }
template <class T> KT_DEVICE Complex<T> times_i(Complex<T> z) { return {-z.imag, z.real}; }
template <class T> KT_DEVICE Complex<T> over_i(Complex<T> z) { return {z.imag, -z.real}; }

template <class T>
KT_DEVICE Complex<T> exp(Complex<T> z) { return real_exp(z.real) * Complex<T>(real_cos(z.imag), real_sin(z.imag)); }

template <class T> KT_DEVICE Complex<T> log(Complex<T> z) { return {real_log(abs(z)), phase(z)}; }
template <class T> KT_DEVICE Complex<T> log10(Complex<T> z) { return log(z) / T(2.302585092994046); }

template <class T>
KT_DEVICE Complex<T> sqrt(Complex<T> z) {
  const T large = real_sqrt(real_fabs(z.real) / 2 + abs(z) / 2), small = large ? real_fabs(z.imag) / (2 * large) : 0;
  if (z.real >= 0) return {large, real_copysign(small, z.imag)};
  return {small, real_copysign(large, z.imag)};
}

template <class T>
KT_DEVICE Complex<T> pow(Complex<T> z, int power) {
  Complex<T> product(1);
  for (unsigned left = power < 0 ? 0u - power : power; left; left /= 2, z = z * z) {
    if (left % 2) product = product * z;
  }
  return power < 0 ? Complex<T>(1) / product : product;
}

template <class T>
KT_DEVICE Complex<T> pow(Complex<T> z, Complex<T> power) {
  const Complex<T> zero(0);
  return power == zero ? Complex<T>(1) : z == zero && power.real > 0 ? zero : exp(power * log(z));
}

template <class T>
KT_DEVICE Complex<T> sinh(Complex<T> z) {
  return {real_sinh(z.real) * real_cos(z.imag), real_cosh(z.real) * real_sin(z.imag)};
}

template <class T>
KT_DEVICE Complex<T> cosh(Complex<T> z) {
  return {real_cosh(z.real) * real_cos(z.imag), real_sinh(z.real) * real_sin(z.imag)};
}

template <class T>
KT_DEVICE Complex<T> tanh(Complex<T> z) {
  const T x = real_tanh(z.real), y = real_tan(z.imag), sech = 1 / real_cosh(z.real);
  return Complex<T>(x * (1 + y * y), y * sech * sech) / (1 + x * y * x * y);
}

template <class T> KT_DEVICE Complex<T> sin(Complex<T> z) { return over_i(sinh(times_i(z))); }
template <class T> KT_DEVICE Complex<T> cos(Complex<T> z) { return cosh(times_i(z)); }
template <class T> KT_DEVICE Complex<T> tan(Complex<T> z) { return over_i(tanh(times_i(z))); }

template <class T>
KT_DEVICE Complex<T> asin(Complex<T> z) {
  const Complex<T> below = sqrt(Complex<T>(1 - z.real, -z.imag)), above = sqrt(Complex<T>(1 + z.real, z.imag));
  return {real_atan2(z.real, (below * above).real), real_asinh((conjugate(below) * above).imag)};
}

template <class T>
KT_DEVICE Complex<T> acos(Complex<T> z) {
  const Complex<T> below = sqrt(Complex<T>(1 - z.real, -z.imag)), above = sqrt(Complex<T>(1 + z.real, z.imag));
  return {2 * real_atan2(below.real, above.real), real_asinh((conjugate(above) * below).imag)};
}

template <class T>
KT_DEVICE Complex<T> acosh(Complex<T> z) {
  const Complex<T> below = sqrt(Complex<T>(z.real - 1, z.imag)), above = sqrt(Complex<T>(z.real + 1, z.imag));
  return {real_asinh((conjugate(below) * above).real), 2 * real_atan2(below.imag, above.real)};
}

template <class T>
KT_DEVICE Complex<T> atanh(Complex<T> z) {
  const T x = real_fabs(z.real), y = z.imag, real = real_log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
  return {real_copysign(real, z.real), real_atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

template <class T> KT_DEVICE Complex<T> asinh(Complex<T> z) { return over_i(asin(times_i(z))); }
template <class T> KT_DEVICE Complex<T> atan(Complex<T> z) { return over_i(atanh(times_i(z))); }

}  // namespace kt::cmath
