// Distributed shared memory: the blocks of a cluster reach each other's, on sm_90 and later.
//
// A block's memory is there only while it runs. So sync_cluster must come before the first access, and something must
// keep each block from exiting until the last access to its memory is over: most often another sync_cluster.
#pragma once
#include "kt/packet.cuh"
#include "kt/ptx/cluster.cuh"

namespace kt {

// The place in block `rank` that `pointer` is in this block. Use it with the two functions below, or with an atomic.
template <class T>
KT_DEVICE T* in_block(T* pointer, int rank) {
  T* mapped;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(pointer), "r"(rank));
  return mapped;
}

// These take generic addresses, and otherwise are as those of memory.cuh.
template <int Bytes>
KT_DEVICE Packet<Bytes> load_cluster(const void* from) {
  Packet<Bytes> packet;
  unsigned* w = packet.words;
  if constexpr (Bytes == 1) asm volatile("ld.u8 %0, [%1];" : "=r"(w[0]) : "l"(from) : "memory");
  if constexpr (Bytes == 2) asm volatile("ld.u16 %0, [%1];" : "=r"(w[0]) : "l"(from) : "memory");
  if constexpr (Bytes == 4) asm volatile("ld.b32 %0, [%1];" : "=r"(w[0]) : "l"(from) : "memory");
  if constexpr (Bytes == 8) asm volatile("ld.v2.b32 {%0, %1}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(from) : "memory");
  if constexpr (Bytes == 16)
    asm volatile("ld.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(from) : "memory");
  return packet;
}

template <int Bytes>
KT_DEVICE void store_cluster(void* to, Packet<Bytes> packet) {
  const unsigned* w = packet.words;
  if constexpr (Bytes == 1) asm volatile("st.u8 [%0], %1;" ::"l"(to), "r"(w[0]) : "memory");
  if constexpr (Bytes == 2) asm volatile("st.u16 [%0], %1;" ::"l"(to), "r"(w[0]) : "memory");
  if constexpr (Bytes == 4) asm volatile("st.b32 [%0], %1;" ::"l"(to), "r"(w[0]) : "memory");
  if constexpr (Bytes == 8) asm volatile("st.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(w[0]), "r"(w[1]) : "memory");
  if constexpr (Bytes == 16)
    asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
}

}  // namespace kt
