// Conversions to the 4-bit integers, each of which is held as the 8-bit integer of the same value.
#pragma once
#include "kt/integer.cuh"

namespace kt {

// An integer keeps its low bits.
template <class Int> KT_DEVICE unsigned char to_uint4(Int x) { return unsigned(x) & 15; }
template <class Int> KT_DEVICE signed char to_int4(Int x) { return (to_uint4(x) ^ 8) - 8; }

// A float is truncated and saturates, and NaN becomes 0.
KT_DEVICE unsigned char to_uint4(float x) { return min(max(to_integer<int>(x), 0), 15); }
KT_DEVICE unsigned char to_uint4(double x) { return min(max(to_integer<int>(x), 0), 15); }
KT_DEVICE signed char to_int4(float x) { return min(max(to_integer<int>(x), -8), 7); }
KT_DEVICE signed char to_int4(double x) { return min(max(to_integer<int>(x), -8), 7); }

}  // namespace kt
