// d (64 x 64, in 32 registers a thread) = a (64 x 16) * b (16 x 64), plus d if `accumulate`.
#ifndef KT_PTX_WGMMA_M64N64K16_F32_F16_F16_CUH_
#define KT_PTX_WGMMA_M64N64K16_F32_F16_F16_CUH_
#include "wgmma.cuh"

#define KT_WGMMA "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15," \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31" \
  "}, "
#define KT_ACCUMULATOR \
  "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]), \
  "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15]), \
  "+f"(d[16]), "+f"(d[17]), "+f"(d[18]), "+f"(d[19]), "+f"(d[20]), "+f"(d[21]), "+f"(d[22]), "+f"(d[23]), \
  "+f"(d[24]), "+f"(d[25]), "+f"(d[26]), "+f"(d[27]), "+f"(d[28]), "+f"(d[29]), "+f"(d[30]), "+f"(d[31])

namespace kt {

template <Major A = Major::K, Major B = Major::K>
KT_DEVICE void wgmma_m64n64k16_f32_f16_f16(float* d, Descriptor a, Descriptor b, bool accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %34, 0; " KT_WGMMA "%32, %33, p, 1, 1, %35, %36; }"
               : KT_ACCUMULATOR
               : "l"(a.bits()), "l"(b.bits()), "r"(int(accumulate)), "n"(int(A)), "n"(int(B)));
}

template <Major A = Major::K, Major B = Major::K>
KT_DEVICE void wgmma_m64n64k16_f32_f16_f16(float* d, const unsigned* a, Descriptor b, bool accumulate) {
  static_assert(A == Major::K, "only a 16-bit operand in shared memory can be Major::MN");
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %37, 0; " KT_WGMMA "{%32, %33, %34, %35}, %36, p, 1, 1, %38; }"
               : KT_ACCUMULATOR
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "r"(int(accumulate)), "n"(int(B)));
}

struct Wgmma_m64n64k16_f32_f16_f16 {
  static constexpr int kColumns = 64;
  template <Major A, Major B, class Left>
  static KT_DEVICE void start(float* d, Left a, Descriptor b, bool accumulate) {
    wgmma_m64n64k16_f32_f16_f16<A, B>(d, a, b, accumulate);
  }
};

}  // namespace kt

#undef KT_WGMMA
#undef KT_ACCUMULATOR

#endif  // KT_PTX_WGMMA_M64N64K16_F32_F16_F16_CUH_
