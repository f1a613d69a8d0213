// Conversion from float to the bits of a bfloat16, on sm_80 and later.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// The `mov` is explained in cvt_f16.cuh.
KT_DEVICE unsigned short cvt_bf16(float x) {
  unsigned short bits;
  asm("{ .reg .b16 t; cvt.rn.bf16.f32 t, %1; mov.b16 %0, t; }" : "=h"(bits) : "f"(x));
  return bits;
}

// The first is in the low half.
KT_DEVICE unsigned cvt_bf16x2(float first, float second) {
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
  return bits;
}

}  // namespace kt
