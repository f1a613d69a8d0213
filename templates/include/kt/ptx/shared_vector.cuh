// Vectors in shared memory, accessed so that the compiler may move and merge them as it would plain subscripts.
#pragma once
#include "kt/ptx/memory.cuh"

namespace kt {

template <int N, class T>
struct alignas(N * sizeof(T)) AlignedVector {
  T values[N];
};

template <int N, class T>
KT_DEVICE void load_shared_vector(const T* from, T* to) {
  const auto vector = *reinterpret_cast<const AlignedVector<N, T>*>(from);
  #pragma unroll
  for (int i = 0; i < N; ++i) to[i] = vector.values[i];
}

template <int N, class T>
KT_DEVICE void store_shared_vector(T* to, const T* from) {
  AlignedVector<N, T> vector;
  #pragma unroll
  for (int i = 0; i < N; ++i) vector.values[i] = from[i];
  *reinterpret_cast<AlignedVector<N, T>*>(to) = vector;
}

}  // namespace kt
