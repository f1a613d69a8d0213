// Conversion to float that truncates, and sets the last bit if anything was lost. Rounding that float to a narrower
// type gives what rounding the original would have: the value is in effect rounded only once.
#ifndef KT_PTX_TO_ODD_CUH_
#define KT_PTX_TO_ODD_CUH_
#include "base.cuh"

namespace kt {

KT_DEVICE float mark_inexact(float x, bool inexact) { return __uint_as_float(__float_as_uint(x) | inexact); }

template <class T>
KT_DEVICE float to_odd(T x) {
  if constexpr (__is_class(T)) {
    return float(x);  // another narrow float
  } else if constexpr (sizeof(T) < 4) {
    return __int_as_float(0x4B400000 + x) - 0x1.8p23f;  // exact, and quicker than the instruction that converts
  } else if constexpr (sizeof(T) == 4) {
    const float truncated = T(-1) < T(0) ? __int2float_rz(x) : __uint2float_rz(x);
    return mark_inexact(truncated, T(truncated) != x);
  } else {
    const float truncated = T(-1) < T(0) ? __ll2float_rz(x) : __ull2float_rz(x);
    return mark_inexact(truncated, T(truncated) != x);
  }
}

KT_DEVICE float to_odd(double x) { return mark_inexact(__double2float_rz(x), __double2float_rz(x) != x); }

}  // namespace kt

#endif  // KT_PTX_TO_ODD_CUH_
