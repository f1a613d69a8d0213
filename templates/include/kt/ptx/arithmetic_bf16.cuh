// Correctly rounded arithmetic on the bits of bfloat16 values, on sm_90 and later.
#pragma once
#include "kt/ptx/base.cuh"

#define KT_BF16(op)                                                         \
  KT_DEVICE unsigned short op##_bf16(unsigned short a, unsigned short b) {  \
    asm(#op ".rn.bf16 %0, %0, %1;" : "+h"(a) : "h"(b));                     \
    return a;                                                               \
  }

namespace kt {

KT_BF16(add)
KT_BF16(sub)
KT_BF16(mul)

}  // namespace kt

#undef KT_BF16
