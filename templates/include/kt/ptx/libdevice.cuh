// What Triton's libdevice has beyond `math.cuh`. Most of it is CUDA's own, and needs no declaration.
#pragma once
#include "kt/ptx/math.cuh"

namespace kt {

// The reciprocal, from the upper 32 bits of `x` and to as many.
KT_DEVICE double rcp64h(double x) {
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(x) : "d"(x));
  return x;
}

// The number of the SM that runs this thread.
KT_DEVICE int smid() {
  int id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

// The time in nanoseconds, from a start that the whole GPU shares.
KT_DEVICE long long globaltimer() {
  long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

}  // namespace kt
