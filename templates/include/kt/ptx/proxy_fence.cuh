// TMA and wgmma reach shared memory by a path of their own, the async proxy.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// Lets them see what this thread has written there, by stores or by finished cp_async copies. A barrier must follow
// if another thread starts the read.
KT_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace kt
