// Conversions to integers. Those from floats, to 32 and 64 bits, truncate and saturate.
#ifndef KT_PTX_CVT_INTEGER_CUH_
#define KT_PTX_CVT_INTEGER_CUH_
#include "base.cuh"

namespace kt {

template <class Int>
KT_DEVICE Int cvt_integer(float x) {
  if constexpr (sizeof(Int) == 4) return Int(-1) < Int(0) ? Int(__float2int_rz(x)) : Int(__float2uint_rz(x));
  else return x != x ? 0 : Int(-1) < Int(0) ? Int(__float2ll_rz(x)) : Int(__float2ull_rz(x));
}

// Only the instruction from float to 32 bits turns NaN into 0 by itself.
template <class Int>
KT_DEVICE Int cvt_integer(double x) {
  if (x != x) return 0;
  if constexpr (sizeof(Int) == 4) return Int(-1) < Int(0) ? Int(__double2int_rz(x)) : Int(__double2uint_rz(x));
  else return Int(-1) < Int(0) ? Int(__double2ll_rz(x)) : Int(__double2ull_rz(x));
}

// Keeps the low bits. Every 8- or 16-bit result that may have overflowed passes through here, which keeps its
// arithmetic in 32 bits: ptxas 13.0 takes `neg.s16` and `abs.s16` of -32768 to be +32768 in the instructions after them.
template <class Int, class Wide>
KT_DEVICE Int wrap(Wide x) {
  int low = int(x);
  if constexpr (sizeof(Int) >= 4) return Int(x);
  else if constexpr (Int(-1) > Int(0)) asm("and.b32 %0, %1, %2;" : "=r"(low) : "r"(low), "n"(int(Int(-1))));
  else if constexpr (sizeof(Int) == 2) asm("cvt.s32.s16 %0, %1;" : "=r"(low) : "r"(low));
  else asm("cvt.s32.s8 %0, %1;" : "=r"(low) : "r"(low));
  return Int(low);
}

}  // namespace kt

#endif  // KT_PTX_CVT_INTEGER_CUH_
