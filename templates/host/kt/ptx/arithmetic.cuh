// Host twin: arithmetic with a chosen rounding. Approx and Full round to nearest.
#pragma once
#include "kt/ptx/base.cuh"
#include "kt/rounding_mode.cuh"

namespace kt {

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float add(Float a, Float b) {
  return host::calculate(host::Operation::add, int(R), Flush, a, b);
}

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float sub(Float a, Float b) {
  return host::calculate(host::Operation::sub, int(R), Flush, a, b);
}

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float mul(Float a, Float b) {
  return host::calculate(host::Operation::mul, int(R), Flush, a, b);
}

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float div(Float a, Float b) {
  return host::calculate(host::Operation::div, int(R), Flush, a, b);
}

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float sqrt(Float a) {
  return host::calculate(host::Operation::sqrt, int(R), Flush, a, a);
}

}  // namespace kt
