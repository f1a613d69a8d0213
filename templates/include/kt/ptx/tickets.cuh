// What the blocks of a launch need to share a counter that the host knows nothing of, on sm_90 and later.
#pragma once
#include "kt/ptx/mbarrier.cuh"

namespace kt {

// Zeros when the module is loaded, which keep whatever kernels leave in them.
template <class T>
KT_DEVICE T& lasting_memory() {
  static T memory;
  return memory;
}

// A number, never zero, that no two launches have while both run. `parameter` is a `__grid_constant__` one aligned to
// 64 bytes, so its address lies in memory that the launch has to itself. A graph's replays may repeat the grid's number.
KT_DEVICE unsigned long long launch_key(const void* parameter) {
  unsigned long long grid;
  asm("mov.u64 %0, %%gridid;" : "=l"(grid));
  return reinterpret_cast<unsigned long long>(parameter) >> 6 | grid << 51;
}

// Writes two aligned words in block `rank` of the cluster, and arrives at `barrier` there. Its waiters see them.
KT_DEVICE void deliver(unsigned (&to)[2], unsigned first, unsigned second, Mbarrier& barrier, unsigned rank) {
  asm volatile("{ .reg .b32 a, b; .reg .b64 v; mov.b64 v, {%1, %2}; "
               "mapa.shared::cluster.u32 a, %0, %4; mapa.shared::cluster.u32 b, %3, %4; "
               "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [b], 8; "
               "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [a], v, [b]; }"
               ::"r"(shared_address(to)), "r"(first), "r"(second), "r"(shared_address(&barrier)), "r"(rank) : "memory");
}

}  // namespace kt
