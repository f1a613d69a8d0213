// Correctly rounded arithmetic on the bits of bfloat16 values, on sm_90 and later.
#pragma once
#include "kt/ptx/base.cuh"

// The `mov` is explained in cvt_f16.cuh.
#define KT_BF16(op)                                                                               \
  KT_DEVICE unsigned short op##_bf16(unsigned short a, unsigned short b) {                        \
    asm("{ .reg .b16 t; " #op ".rn.bf16 t, %1, %2; mov.b16 %0, t; }" : "=h"(a) : "h"(a), "h"(b)); \
    return a;                                                                                     \
  }

namespace kt {

KT_BF16(add)
KT_BF16(sub)
KT_BF16(mul)

}  // namespace kt

#undef KT_BF16
