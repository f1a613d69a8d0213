// Instructions on the two 16-bit halves of a word. The arithmetic is correctly rounded, and never fused.
#pragma once
#include "kt/ptx/base.cuh"

#define KT_PAIRWISE(op, type)                                         \
  KT_DEVICE unsigned op##_##type(unsigned a, unsigned b) {            \
    asm(#op ".rn." #type " %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));  \
    return a;                                                         \
  }

namespace kt {

KT_PAIRWISE(add, f16x2)
KT_PAIRWISE(sub, f16x2)
KT_PAIRWISE(mul, f16x2)

// On sm_90 and later.
KT_PAIRWISE(add, bf16x2)
KT_PAIRWISE(sub, bf16x2)
KT_PAIRWISE(mul, bf16x2)

// On sm_80 and later.
KT_DEVICE unsigned fma_bf16x2(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  return a;
}

// (x & mask) ^ flips. With two constants, the compiler would make two instructions of that.
KT_DEVICE unsigned and_xor(unsigned x, unsigned mask, unsigned flips) {
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(x) : "r"(x), "r"(mask), "r"(flips));
  return x;
}

}  // namespace kt

#undef KT_PAIRWISE
