// A read of one vector from shared memory, which the compiler may move up as it would a plain subscript.
#pragma once
#include "kt/ptx/memory.cuh"

namespace kt {

template <int N, class T>
KT_DEVICE void load_shared_vector(const T* from, T* to) {
  struct alignas(N * sizeof(T)) Vector {
    T values[N];
  };
  const Vector vector = *reinterpret_cast<const Vector*>(from);
  #pragma unroll
  for (int i = 0; i < N; ++i) to[i] = vector.values[i];
}

}  // namespace kt
