// Host twin: the fence between a thread's accesses and those of TMA and wgmma.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

using host::fence_async_proxy;
KT_DEVICE void fence_async_proxy_global() {}

}  // namespace kt
