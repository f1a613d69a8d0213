// Conversion from float to the bits of the nearest tfloat32, with ties to even, on sm_90 and later.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned cvt_tf32(float x) {
  unsigned bits;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

}  // namespace kt
