// Conversion from float to the bits of a bfloat16, on sm_80 and later.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned short cvt_bf16(float x) {
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

}  // namespace kt
