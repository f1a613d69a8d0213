// Host twin: conversions to integers. Those from floats truncate and saturate.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

template <class Int>
KT_DEVICE Int cvt_integer(double x) {
  constexpr Int kMost = Int(~0ull >> (64 - 8 * sizeof(Int) + (Int(-1) < Int(0)))), kLeast = ~kMost;
  return x != x ? 0 : x >= double(kMost) ? kMost : x <= double(kLeast) ? kLeast : Int(x);
}

template <class Int, class Wide>
KT_DEVICE Int wrap(Wide x) { return Int(x); }

}  // namespace kt
