// Float operations that are one instruction, or nearly. CUDA's own math functions need no declaration.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// `ftz` takes subnormal operands and results as zero. All five are approximate: within 2 units in the last place,
// but for the reciprocal (1), tanh (a relative error of 2^-11) and exp (a further unit for each unit of |x|).
KT_DEVICE float exp2_ftz(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

KT_DEVICE float rsqrt_ftz(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

KT_DEVICE float reciprocal_ftz(float x) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

KT_DEVICE float tanh_approx(float x) {
  asm("tanh.approx.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

KT_DEVICE float exp_approx(float x) { return __expf(x); }

// Unlike fmaxf and fminf, these give NaN if either operand is NaN.
KT_DEVICE float max_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

KT_DEVICE float min_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
}

}  // namespace kt
