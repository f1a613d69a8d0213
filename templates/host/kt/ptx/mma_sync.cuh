// Host twin: a warp's MMA on the tensor cores.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

struct float16;
struct bfloat16;
struct tfloat32;
struct float8_e4m3;
struct float8_e5m2;

template <class A, class B = A, class Acc>
KT_DEVICE void mma_sync(Acc* acc, const unsigned* a, const unsigned* b) = delete;

#define KT_MMA(A, B, Acc, a_type, b_type, acc_type, arch)                                         \
  template <>                                                                                     \
  KT_DEVICE void mma_sync<A, B>(Acc* acc, const unsigned* a, const unsigned* b) {                 \
    host::require_arch("mma_sync on " #a_type, arch, __CUDA_ARCH__);                              \
    host::mma_sync({host::Type::acc_type, host::Type::a_type, host::Type::b_type, 8}, acc, a, b); \
  }

KT_MMA(float16, float16, float, f16, f16, f32, 750)
KT_MMA(float16, float16, unsigned, f16, f16, f16, 750)
KT_MMA(bfloat16, bfloat16, float, bf16, bf16, f32, 800)
KT_MMA(tfloat32, tfloat32, float, tf32, tf32, f32, 800)
KT_MMA(signed char, signed char, int, s8, s8, s32, 750)
KT_MMA(signed char, unsigned char, int, s8, u8, s32, 750)
KT_MMA(unsigned char, signed char, int, u8, s8, s32, 750)
KT_MMA(unsigned char, unsigned char, int, u8, u8, s32, 750)
KT_MMA(float8_e4m3, float8_e4m3, float, e4m3, e4m3, f32, 890)
KT_MMA(float8_e4m3, float8_e5m2, float, e4m3, e5m2, f32, 890)
KT_MMA(float8_e5m2, float8_e4m3, float, e5m2, e4m3, f32, 890)
KT_MMA(float8_e5m2, float8_e5m2, float, e5m2, e5m2, f32, 890)

#undef KT_MMA

KT_DEVICE void mma_sync(double* acc, const double* a, const double* b) {
  host::require_arch("mma_sync on f64", 800, __CUDA_ARCH__);
  host::mma_sync(acc, a, b);
}

}  // namespace kt
