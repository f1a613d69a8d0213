// Host twin: a read of one vector from shared memory.
#pragma once
#include "kt/ptx/memory.cuh"

namespace kt {

template <int N, class T>
KT_DEVICE void load_shared_vector(const T* from, T* to) { unpack<N>(load_shared<N * sizeof(T)>(from), to); }

}  // namespace kt
