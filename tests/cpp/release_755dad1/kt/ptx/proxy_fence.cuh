// TMA and wgmma reach shared memory by a path of their own, the async proxy.
#ifndef KT_PTX_PROXY_FENCE_CUH_
#define KT_PTX_PROXY_FENCE_CUH_
#include "base.cuh"

namespace kt {

// Lets them see what this thread has written there, by stores or by finished cp_async copies, and overwrite what it
// has read. A barrier must follow if another thread starts their access.
KT_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace kt

#endif  // KT_PTX_PROXY_FENCE_CUH_
