// Where a checked kernel is in its Python source.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// The CPU back end cites this site for what the thread does from here on. A GPU has no use for it.
KT_DEVICE void at_site(int) {}

}  // namespace kt
