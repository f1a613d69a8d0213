// Host twin: the words and variables that CUDA adds to C++.
#pragma once
#include "kt/host/model.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define KT_DEVICE inline
#define KT_OUT_OF_LINE
#define KT_INLINED

using kt::host::blockDim;
using kt::host::blockIdx;
using kt::host::gridDim;
using kt::host::threadIdx;

namespace kt {

template <class To, class From>
KT_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace kt
