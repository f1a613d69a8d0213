// Conversions from floats to integers of 32 and 64 bits. They truncate and saturate.
#pragma once
#include "kt/ptx/base.cuh"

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

}  // namespace kt
