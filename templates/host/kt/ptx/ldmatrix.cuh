// Host twin: a warp loads matrices from shared memory.
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

template <int Count, bool Transposed = false>
KT_DEVICE void ldmatrix(unsigned* to, const void* row) {
  static_assert(Count == 1 || Count == 2 || Count == 4, "ldmatrix loads 1, 2 or 4 matrices");
  if (__CUDA_ARCH__ < 800) shared_address(row);  // there, even an unused address must be valid
  host::ldmatrix(to, row, Count, Transposed);
}

}  // namespace kt
