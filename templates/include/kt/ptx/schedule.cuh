// Ways to steer how ptxas allocates registers and orders instructions.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// Returns `value` as the result of an instruction of its own, whose register ptxas can choose freely.
KT_DEVICE unsigned copy_register(unsigned value) {
  asm volatile("prmt.b32 %0, %0, %0, 0x3210;" : "+r"(value));
  return value;
}

// Returns `pointer`, but the compiler cannot work out ahead of a loop what is then added to it, a register for each sum.
template <class T>
KT_DEVICE T* opaque(T* pointer) {
  T* same;
  asm("mov.b64 %0, %1;" : "=l"(same) : "l"(pointer));
  return same;
}

// A loop that never repeats, since a grid is never empty. ptxas cannot remove it, and moves little across it.
KT_DEVICE void end_basic_block() {
  asm volatile("{ .reg .pred p; .reg .u32 n; L: mov.u32 n, %nctaid.x; setp.eq.u32 p, n, 0; @p bra L; }" ::: "memory");
}

// ptxas moves nothing across this one instruction, which only counts an event for a profiler.
KT_DEVICE void keep_order() { asm volatile("pmevent 0;" ::: "memory"); }

}  // namespace kt
