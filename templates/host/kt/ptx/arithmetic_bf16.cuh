// Host twin: arithmetic on the bits of bfloat16 values.
#pragma once
#include "kt/ptx/cvt_bf16.cuh"

namespace kt {

KT_DEVICE float widen_bf16(unsigned short bits) { return host::decode(host::Type::bf16, bits); }

KT_DEVICE unsigned short add_bf16(unsigned short a, unsigned short b) { return cvt_bf16(widen_bf16(a) + widen_bf16(b)); }
KT_DEVICE unsigned short sub_bf16(unsigned short a, unsigned short b) { return cvt_bf16(widen_bf16(a) - widen_bf16(b)); }
KT_DEVICE unsigned short mul_bf16(unsigned short a, unsigned short b) { return cvt_bf16(widen_bf16(a) * widen_bf16(b)); }

}  // namespace kt
