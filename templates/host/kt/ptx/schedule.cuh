// Host twin: a small GPU, so that a small grid has more blocks than it has SMs.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE int sm_count() { return 4; }
KT_DEVICE unsigned copy_register(unsigned value) { return value; }
KT_DEVICE void end_basic_block() {}

}  // namespace kt
