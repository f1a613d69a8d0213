// Host twin: there is no ptxas to steer.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned copy_register(unsigned value) { return value; }
template <class T> KT_DEVICE T* opaque(T* pointer) { return pointer; }
KT_DEVICE void end_basic_block() {}
KT_DEVICE void keep_order() {}

}  // namespace kt
