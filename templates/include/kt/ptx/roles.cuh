// What warps need to take different roles, on sm_90a and the later targets with that suffix.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// True in one lane of the warp, the same each time. The whole warp takes part.
KT_DEVICE bool elect_one() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// A whole warpgroup lowers or raises its registers a thread to a multiple of 8, from 24 to 256. A claim waits until
// the block's other warpgroups have released enough.
template <int Registers>
KT_DEVICE void setmaxnreg_dec() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers)); }

template <int Registers>
KT_DEVICE void setmaxnreg_inc() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers)); }

}  // namespace kt
