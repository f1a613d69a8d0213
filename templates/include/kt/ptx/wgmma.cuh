// The protocol of a warpgroup's background MMAs, on sm_90a. Each instruction has a header of its own.
//
//   pin(acc);  wgmma_fence();  wgmma_m64n...(acc, a, b, accumulate); ...  wgmma_commit();
//   ...
//   wgmma_wait_group<0>();  pin(acc);
//
// From the first MMA until its wait, nothing else may touch the accumulator, nor change A's registers or the
// operands in shared memory. Warp w holds rows 16 * w to 16 * w + 15. With group = lane / 4 and slot = lane % 4:
//   acc[i]   row group + 8 * (i / 2 % 2), column 8 * (i / 4) + 2 * slot + i % 2
//   a[r]     row group + 8 * (r % 2), and along K the 4 bytes at 4 * slot + 16 * (r / 2)
// A float16 accumulator is half as many `unsigned`, each a packed pair.
#pragma once
#include "kt/descriptor.cuh"
#include "kt/ptx/proxy_fence.cuh"

namespace kt {

// Comes before the first MMA, and between any other use of an MMA's registers and that MMA.
KT_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Makes a group of the MMAs started since the last commit.
KT_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all groups but the latest `Pending`.
template <int Pending>
KT_DEVICE void wgmma_wait_group() {
#if __CUDACC_VER_MAJOR__ == 12
  // This becomes a NOP. ptxas 12.8 and 12.9 put one between fence_async_proxy and a wait, and can crash in doing so.
  asm volatile("bar.warp.sync -1;" ::: "memory");
#endif
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

KT_DEVICE void pin_register(float& value) { asm volatile("" : "+f"(value)::"memory"); }
KT_DEVICE void pin_register(int& value) { asm volatile("" : "+r"(value)::"memory"); }
KT_DEVICE void pin_register(unsigned& value) { asm volatile("" : "+r"(value)::"memory"); }

// Keeps the compiler from moving uses of these registers across a fence or a wait. It costs no instruction.
template <int Count, class Register>
KT_DEVICE void pin(Register* registers) {
  #pragma unroll
  for (int i = 0; i < Count; ++i) pin_register(registers[i]);
}

template <class Register, int Count>
KT_DEVICE void pin(Register (&registers)[Count]) { pin<Count>(&registers[0]); }

}  // namespace kt
