// Host twin: saturating conversions between float and the bits of an 8-bit float.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned char cvt_e4m3(float x) { return host::encode(host::Type::e4m3, x); }
KT_DEVICE unsigned char cvt_e5m2(float x) { return host::encode(host::Type::e5m2, x); }

KT_DEVICE unsigned short cvt_f16_from_e4m3(unsigned char bits) {
  return host::encode(host::Type::f16, host::decode(host::Type::e4m3, bits));
}

}  // namespace kt
