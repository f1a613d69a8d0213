// Where a checked kernel is in its Python source.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// The CPU back end cites this site for what the thread does from here on. A GPU has no use for it.
KT_DEVICE void at_site(int) {}

// It does not see what the user's C++ writes, so it is told of the shared memory that such a function was given.
KT_DEVICE void assume_written(const void*, unsigned /*bytes*/) {}

}  // namespace kt
