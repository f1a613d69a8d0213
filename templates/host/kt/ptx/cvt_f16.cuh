// Host twin: conversions between float and the bits of a float16.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned short cvt_f16(float x) { return host::encode(host::Type::f16, x); }
KT_DEVICE float cvt_from_f16(unsigned short bits) { return host::decode(host::Type::f16, bits); }

}  // namespace kt
