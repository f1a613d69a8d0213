// Host twin: a read of memory that nothing writes.
#pragma once
#include "kt/memory_order.cuh"
#include "kt/words.cuh"

namespace kt {

template <class T>
KT_DEVICE T load_constant(const T* from) {
  if constexpr (kSame<T, bool>) return *reinterpret_cast<const unsigned char*>(from) != 0;
  else return *from;
}

}  // namespace kt
