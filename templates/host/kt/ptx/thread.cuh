// Host twin: barriers, shuffles and shared memory.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

using host::shared_address;
using host::sync_block;
using host::sync_named;
using host::sync_warp;

template <class T>
KT_DEVICE T shuffle(T value, int lane) {
  static_assert(sizeof(T) <= 8);
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = host::shuffle(bits, lane);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
KT_DEVICE T shuffle_xor(T value, int mask) {
  return shuffle(value, host::lane() ^ mask);
}

template <class T>
KT_DEVICE T& shared_memory() {
  return *static_cast<T*>(host::shared_memory(sizeof(T), alignof(T)));
}

}  // namespace kt
