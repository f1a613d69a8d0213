// Host twin: conversion to float that truncates, and sets the last bit if anything was lost.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

template <class T>
KT_DEVICE float to_odd(T x) {
  if constexpr (__is_class(T)) return float(x);
  else if constexpr (sizeof(T) < 4) return bit_cast<float>(0x4B400000 + x) - 0x1.8p23f;
  else return host::to_odd(x < T(0) ? 0ull - x : x, x < T(0));
}

KT_DEVICE float to_odd(double x) { return host::to_odd(x); }

}  // namespace kt
