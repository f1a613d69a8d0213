// Host twin: distributed shared memory.
#pragma once
#include "kt/packet.cuh"
#include "kt/ptx/cluster.cuh"

namespace kt {

template <class T>
KT_DEVICE T* in_block(T* pointer, int rank) {
  host::require_arch("in_block", 900, __CUDA_ARCH__);
  return static_cast<T*>(host::in_block(pointer, rank));
}

template <int Bytes>
KT_DEVICE Packet<Bytes> load_cluster(const void* from) {
  Packet<Bytes> packet = {};
  host::load_cluster(&packet, from, Bytes);
  return packet;
}

template <int Bytes>
KT_DEVICE void store_cluster(void* to, Packet<Bytes> packet) {
  host::store_cluster(to, &packet, Bytes);
}

}  // namespace kt
