// TMA and wgmma reach shared memory by a path of their own, the async proxy.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// Lets them see what this thread has written there, by stores or by finished cp_async copies, and overwrite what it
// has read. A barrier must follow if another thread starts their access.
KT_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The same for global memory, and for what other threads' barriers and releases have shown this one.
KT_DEVICE void fence_async_proxy_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

}  // namespace kt
