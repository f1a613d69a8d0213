// Memory fences. Each orders this thread's accesses before it ahead of those after it, as the threads of a scope see
// them. A fence before a relaxed atomic write makes that a release, and one after a relaxed atomic read, an acquire.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE void fence_block() { asm volatile("fence.sc.cta;" ::: "memory"); }
KT_DEVICE void fence_device() { asm volatile("fence.sc.gpu;" ::: "memory"); }
KT_DEVICE void fence_system() { asm volatile("fence.sc.sys;" ::: "memory"); }

// Before sm_90, each block is a cluster of one.
KT_DEVICE void fence_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.sc.cluster;" ::: "memory");
#else
  fence_block();
#endif
}

}  // namespace kt
