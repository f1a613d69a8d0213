// Programmatic dependent launch. Before sm_90 kernels of a stream never overlap, so there is nothing to do.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// Waits until the kernels that this one depends on have ended, and what they wrote is visible.
KT_DEVICE void wait_for_prerequisites() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start, once every block has called this or ended.
KT_DEVICE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace kt
