// Host twin: a warp stores matrices to shared memory.
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

template <int Count, bool Transposed = false>
KT_DEVICE void stmatrix(void* row, const unsigned* from) {
  static_assert(Count == 1 || Count == 2 || Count == 4, "stmatrix stores 1, 2 or 4 matrices");
  host::require_arch("stmatrix", 900, __CUDA_ARCH__);
  host::stmatrix(row, from, Count, Transposed);
}

}  // namespace kt
