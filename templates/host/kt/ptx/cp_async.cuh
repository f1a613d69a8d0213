// Host twin: background copies from global to shared memory.
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

using host::cp_async_commit;

KT_DEVICE void cp_async(void* to, const void* from, int source_bytes = 16) {
  host::require_arch("cp_async", 800, __CUDA_ARCH__);
  host::cp_async(to, from, source_bytes);
}

template <int Pending>
KT_DEVICE void cp_async_wait() { host::cp_async_wait(Pending); }

}  // namespace kt
