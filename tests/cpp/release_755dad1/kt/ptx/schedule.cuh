// What a kernel can know and say about how it is scheduled.
#ifndef KT_PTX_SCHEDULE_CUH_
#define KT_PTX_SCHEDULE_CUH_
#include "base.cuh"

namespace kt {

KT_DEVICE int multiprocessor_count() {
  int count;
  asm("mov.u32 %0, %%nsmid;" : "=r"(count));
  return count;
}

// Returns `value` as the result of an instruction of its own, whose register ptxas can choose freely.
KT_DEVICE unsigned copy_register(unsigned value) {
  asm volatile("prmt.b32 %0, %0, %0, 0x3210;" : "+r"(value));
  return value;
}

// A loop that never repeats, since a grid is never empty. ptxas cannot remove it, and moves little across it.
KT_DEVICE void end_basic_block() {
  asm volatile("{ .reg .pred p; .reg .u32 n; L: mov.u32 n, %nctaid.x; setp.eq.u32 p, n, 0; @p bra L; }" ::: "memory");
}

}  // namespace kt

#endif  // KT_PTX_SCHEDULE_CUH_
