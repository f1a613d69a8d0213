// A warp's MMA on the tensor cores: acc (16 x 8) += a (16 x K) * b (K x 8), where K elements are 32 bytes.
//
// With group = lane / 4 and slot = lane % 4, a lane holds:
//   a[r], r < 4     row group + 8 * (r % 2), and along K the 4 bytes at 4 * slot + 16 * (r / 2)
//   b[r], r < 2     column group, and along K the 4 bytes at 4 * slot + 16 * r
//   acc[i], i < 4   row group + 8 * (i / 2), column 2 * slot + i % 2
// A float16 accumulator is two `unsigned`, each a packed pair. Integer sums saturate.
#pragma once
#include "kt/ptx/base.cuh"

// A GPU that runs an older one's code is told so, and then takes that one's shapes.
#ifndef KT_MMA_ARCH
#define KT_MMA_ARCH __CUDA_ARCH__
#endif

namespace kt {

struct float16;
struct bfloat16;
struct tfloat32;
struct float8_e4m3;
struct float8_e5m2;

// A and B are the element types. float16 and the integers need sm_75, the 8-bit floats sm_89, and the others sm_80.
template <class A, class B = A, class Acc>
KT_DEVICE void mma_sync(Acc* acc, const unsigned* a, const unsigned* b) = delete;

#define KT_MMA_AB "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])
#define KT_MMA(A, B, Acc) template <> KT_DEVICE void mma_sync<A, B>(Acc* acc, const unsigned* a, const unsigned* b)
#define KT_MMA_32(op, c)                                                                                 \
  asm volatile("mma.sync.aligned." op " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : c(acc[0]), c(acc[1]), c(acc[2]), c(acc[3]) : KT_MMA_AB)
#define KT_MMA_16(op)                                                                    \
  asm volatile("mma.sync.aligned." op " {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};" \
               : "+r"(acc[0]), "+r"(acc[1]) : KT_MMA_AB)

#if KT_MMA_ARCH >= 800
#define KT_MMA_INT(types) KT_MMA_32("m16n8k32.row.col.satfinite.s32." types ".s32", "+r")

KT_MMA(float16, float16, float) { KT_MMA_32("m16n8k16.row.col.f32.f16.f16.f32", "+f"); }
KT_MMA(float16, float16, unsigned) { KT_MMA_16("m16n8k16.row.col.f16.f16.f16.f16"); }
#else
// sm_75 has the same MMAs in halves and quarters.
#define KT_MMA_INT(types)                                                                                       \
  for (int r = 0; r < 4; ++r)                                                                                   \
    asm volatile("mma.sync.aligned.m8n8k16.row.col.satfinite.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
                 : "+r"(acc[r % 2 * 2]), "+r"(acc[r % 2 * 2 + 1]) : "r"(a[r]), "r"(b[r / 2]))

KT_MMA(float16, float16, float) {
  for (int k = 0; k < 2; ++k)
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
                 : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
}
KT_MMA(float16, float16, unsigned) {
  for (int k = 0; k < 2; ++k)
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
                 : "+r"(acc[0]), "+r"(acc[1]) : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
}
#endif

KT_MMA(bfloat16, bfloat16, float) { KT_MMA_32("m16n8k16.row.col.f32.bf16.bf16.f32", "+f"); }
KT_MMA(tfloat32, tfloat32, float) { KT_MMA_32("m16n8k8.row.col.f32.tf32.tf32.f32", "+f"); }
KT_MMA(signed char, signed char, int) { KT_MMA_INT("s8.s8"); }
KT_MMA(signed char, unsigned char, int) { KT_MMA_INT("s8.u8"); }
KT_MMA(unsigned char, signed char, int) { KT_MMA_INT("u8.s8"); }
KT_MMA(unsigned char, unsigned char, int) { KT_MMA_INT("u8.u8"); }

#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 5 && __CUDA_ARCH__ >= 900
// sm_90 has no such instruction for 8-bit floats, and what ptxas 12.4 puts in its place drops the accumulator.
#define KT_WIDEN(type, to, from) asm("cvt.rn.f16x2." type "x2 %0, %1;" : "=r"(to) : "h"((unsigned short)(from)))
#define KT_MMA_FP8(A, B)                                                  \
  for (int shift = 0; shift < 32; shift += 16) {                          \
    unsigned wide_a[4], wide_b[2];                                        \
    for (int r = 0; r < 4; ++r) KT_WIDEN(A, wide_a[r], a[r] >> shift);    \
    for (int r = 0; r < 2; ++r) KT_WIDEN(B, wide_b[r], b[r] >> shift);    \
    float sum[4] = {};                                                    \
    mma_sync<float16, float16>(sum, wide_a, wide_b);                      \
    for (int i = 0; i < 4; ++i) acc[i] += sum[i];                         \
  }
#else
#define KT_MMA_FP8(A, B) KT_MMA_32("m16n8k32.row.col.f32." A "." B ".f32", "+f")
#endif

KT_MMA(float8_e4m3, float8_e4m3, float) { KT_MMA_FP8("e4m3", "e4m3"); }
KT_MMA(float8_e4m3, float8_e5m2, float) { KT_MMA_FP8("e4m3", "e5m2"); }
KT_MMA(float8_e5m2, float8_e4m3, float) { KT_MMA_FP8("e5m2", "e4m3"); }
KT_MMA(float8_e5m2, float8_e5m2, float) { KT_MMA_FP8("e5m2", "e5m2"); }

// acc (16 x 8) += a (16 x 8) * b (8 x 8), on sm_80 and later. A lane holds a as it does acc, and b[i], i < 2, at
// (2 * slot + i, group). The instructions count K in another order, which changes only the order of the sum.
KT_DEVICE void mma_sync(double* acc, const double* a, const double* b) {
#if KT_MMA_ARCH >= 900  // where the small shape has half the rate
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
               : "d"(a[0]), "d"(a[2]), "d"(a[1]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
  for (int k = 0; k < 2; ++k)
    for (int i = 0; i < 4; i += 2)
      asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                   : "+d"(acc[i]), "+d"(acc[i + 1]) : "d"(a[i + k]), "d"(b[k]));
#endif
}

}  // namespace kt

#undef KT_MMA_AB
#undef KT_MMA
#undef KT_MMA_32
#undef KT_MMA_16
#undef KT_MMA_INT
#undef KT_MMA_FP8
#undef KT_WIDEN
#undef KT_MMA_ARCH
