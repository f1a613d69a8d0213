// Saturating conversions between float and the bits of an 8-bit float, on sm_89 and later.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned char cvt_e4m3(float x) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
  return static_cast<unsigned char>(pair);
}

KT_DEVICE unsigned char cvt_e5m2(float x) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(x));
  return static_cast<unsigned char>(pair);
}

// Each takes two 8-bit floats, and returns the bits of two float16 values in the same order.
KT_DEVICE unsigned cvt_f16x2_from_e4m3x2(unsigned short bits) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bits));
  return pair;
}

KT_DEVICE unsigned cvt_f16x2_from_e5m2x2(unsigned short bits) {
  unsigned pair;
  asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(pair) : "h"(bits));
  return pair;
}

KT_DEVICE unsigned short cvt_f16_from_e4m3(unsigned char bits) {
  return static_cast<unsigned short>(cvt_f16x2_from_e4m3x2(bits));
}

}  // namespace kt
