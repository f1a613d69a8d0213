// For checked kernels, in which an MMA's reads of its operands' padding must not count as reads of nothing.
#pragma once
#include "kt/ptx/memory.cuh"
#include "kt/ptx/proxy_fence.cuh"

namespace kt {

// Threads 0 to `Count` - 1 write zeros over an object in shared memory. A barrier must follow.
template <int Count, bool ForAsyncProxy, class T>
KT_DEVICE void clear(T& object, int thread) {
  auto* bytes = reinterpret_cast<unsigned char*>(&object);
  for (int offset = 16 * thread; offset < int(sizeof(T)); offset += 16 * Count) store_shared(bytes + offset, Packet<16>{});
  if constexpr (ForAsyncProxy) fence_async_proxy();
}

}  // namespace kt
