// From 8-bit floats to 16-bit ones, two at a time.
#pragma once
#include "kt/float8.cuh"
#include "kt/pair.cuh"

namespace kt {

#if __CUDA_ARCH__ >= 890
KT_DEVICE Pair<float16> as_float16(float8_e4m3 a, float8_e4m3 b) { return {cvt_f16x2_from_e4m3x2(a.bits | b.bits << 8)}; }
KT_DEVICE Pair<float16> as_float16(float8_e5m2 a, float8_e5m2 b) { return {cvt_f16x2_from_e5m2x2(a.bits | b.bits << 8)}; }

template <class Float8>
KT_DEVICE Pair<bfloat16> as_bfloat16(Float8 a, Float8 b) {
  const Pair<float16> both = as_float16(a, b);
  return {cvt_bf16x2(float(both.first()), float(both.second()))};
}
#else
template <class Float8> KT_DEVICE Pair<float16> as_float16(Float8 a, Float8 b) { return pair(float16(a), float16(b)); }
template <class Float8> KT_DEVICE Pair<bfloat16> as_bfloat16(Float8 a, Float8 b) { return pair(bfloat16(a), bfloat16(b)); }
#endif

}  // namespace kt
