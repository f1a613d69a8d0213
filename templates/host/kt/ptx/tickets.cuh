// Host twin: what the blocks of a launch need to share a counter. One launch runs at a time.
#pragma once
#include "kt/ptx/mbarrier.cuh"

namespace kt {

template <class T>
KT_DEVICE T& lasting_memory() { return *static_cast<T*>(host::lasting_memory(sizeof(T))); }

KT_DEVICE unsigned long long launch_key(const void*) { return 1; }

KT_DEVICE void deliver(unsigned (&to)[2], unsigned first, unsigned second, Mbarrier& barrier, unsigned rank) {
  const unsigned words[] = {first, second};
  host::store_cluster(host::in_block(to, rank), words, sizeof words);
  barrier.arrive_at(rank);
}

}  // namespace kt
