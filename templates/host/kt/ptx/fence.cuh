// Host twin: memory fences.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE void fence_block() { host::fence(host::Scope::block); }
KT_DEVICE void fence_cluster() { host::fence(host::Scope::cluster); }
KT_DEVICE void fence_device() { host::fence(host::Scope::device); }
KT_DEVICE void fence_system() { host::fence(host::Scope::device); }

}  // namespace kt
