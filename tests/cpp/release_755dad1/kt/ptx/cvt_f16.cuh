// Conversions between float and the bits of a float16.
#ifndef KT_PTX_CVT_F16_CUH_
#define KT_PTX_CVT_F16_CUH_
#include "base.cuh"

namespace kt {

// The result passes through a `mov`. Without one, ptxas 13.0 stores its low byte as if converting it to an integer.
KT_DEVICE unsigned short cvt_f16(float x) {
  unsigned short bits;
  asm("{ .reg .b16 t; cvt.rn.f16.f32 t, %1; mov.b16 %0, t; }" : "=h"(bits) : "f"(x));
  return bits;
}

KT_DEVICE float cvt_from_f16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

}  // namespace kt

#endif  // KT_PTX_CVT_F16_CUH_
