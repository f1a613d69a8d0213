// Complex numbers, laid out as NumPy's are.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real, imag;

  Complex() = default;
  KT_DEVICE Complex(T real, T imag = 0) : real(real), imag(imag) {}
  template <class Other>
  KT_DEVICE explicit Complex(Complex<Other> z) : real(T(z.real)), imag(T(z.imag)) {}

  friend KT_DEVICE bool operator==(Complex a, Complex b) { return a.real == b.real && a.imag == b.imag; }
  friend KT_DEVICE bool operator!=(Complex a, Complex b) { return !(a == b); }
  friend KT_DEVICE Complex operator-(Complex a) { return {-a.real, -a.imag}; }
  friend KT_DEVICE Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imag + b.imag}; }
  friend KT_DEVICE Complex operator-(Complex a, Complex b) { return {a.real - b.real, a.imag - b.imag}; }
  friend KT_DEVICE Complex operator*(Complex a, T b) { return {a.real * b, a.imag * b}; }
  friend KT_DEVICE Complex operator*(T a, Complex b) { return b * a; }
  friend KT_DEVICE Complex operator/(Complex a, T b) { return {a.real / b, a.imag / b}; }

  friend KT_DEVICE Complex operator*(Complex a, Complex b) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  }

  // Smith's method, which squares nothing and so overflows only where the quotient does.
  friend KT_DEVICE Complex operator/(Complex a, Complex b) {
    if ((b.real < 0 ? -b.real : b.real) < (b.imag < 0 ? -b.imag : b.imag)) a = {a.imag, -a.real}, b = {b.imag, -b.real};
    const T ratio = b.imag / b.real;
    return Complex(a.real + a.imag * ratio, a.imag - a.real * ratio) / (b.real + b.imag * ratio);
  }
};

using complex64 = Complex<float>;
using complex128 = Complex<double>;

}  // namespace kt
