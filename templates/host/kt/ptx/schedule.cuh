// Host twin: there is no ptxas to steer.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE void end_basic_block() {}

}  // namespace kt
