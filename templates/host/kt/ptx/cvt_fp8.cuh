// Host twin: saturating conversions between float and the bits of an 8-bit float.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE unsigned char cvt_e4m3(float x) { return host::encode(host::Type::e4m3, x); }
KT_DEVICE unsigned char cvt_e5m2(float x) { return host::encode(host::Type::e5m2, x); }

KT_DEVICE unsigned short cvt_f16_from_e4m3(unsigned char bits) {
  return host::encode(host::Type::f16, host::decode(host::Type::e4m3, bits));
}

KT_DEVICE unsigned cvt_f16x2_from(host::Type type, unsigned short bits) {
  const float first = host::decode(type, bits & 0xFF), second = host::decode(type, bits >> 8);
  return host::encode(host::Type::f16, first) | unsigned(host::encode(host::Type::f16, second)) << 16;
}

KT_DEVICE unsigned cvt_f16x2_from_e4m3x2(unsigned short bits) { return cvt_f16x2_from(host::Type::e4m3, bits); }
KT_DEVICE unsigned cvt_f16x2_from_e5m2x2(unsigned short bits) { return cvt_f16x2_from(host::Type::e5m2, bits); }

}  // namespace kt
