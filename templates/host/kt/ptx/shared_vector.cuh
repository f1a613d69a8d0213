// Host twin: vectors in shared memory.
#pragma once
#include "kt/ptx/memory.cuh"

namespace kt {

template <int N, class T>
KT_DEVICE void load_shared_vector(const T* from, T* to) { unpack<N>(load_shared<N * sizeof(T)>(from), to); }

template <int N, class T>
KT_DEVICE void store_shared_vector(T* to, const T* from) { store_shared(to, pack<N>(from)); }

}  // namespace kt
