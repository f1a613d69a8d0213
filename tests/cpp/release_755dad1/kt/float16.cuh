// IEEE half precision: 5 exponent bits and 10 fraction bits.
#ifndef KT_FLOAT16_CUH_
#define KT_FLOAT16_CUH_
#include "ptx/cvt_f16.cuh"
#include "ptx/to_odd.cuh"

namespace kt {

struct float16 {
  unsigned short bits;

  float16() = default;
  KT_DEVICE explicit float16(float x) : bits(cvt_f16(x)) {}
  template <class T>
  KT_DEVICE explicit float16(T x) : float16(to_odd(x)) {}
  KT_DEVICE explicit operator float() const { return cvt_from_f16(bits); }
};

// A float has over twice the digits, so these results are correctly rounded.
KT_DEVICE float16 operator+(float16 a, float16 b) { return float16(float(a) + float(b)); }
KT_DEVICE float16 operator-(float16 a, float16 b) { return float16(float(a) - float(b)); }
KT_DEVICE float16 operator*(float16 a, float16 b) { return float16(float(a) * float(b)); }
KT_DEVICE float16 operator/(float16 a, float16 b) { return float16(float(a) / float(b)); }
KT_DEVICE float16 operator-(float16 a) { return bit_cast<float16>(static_cast<unsigned short>(a.bits ^ 0x8000)); }

KT_DEVICE bool operator==(float16 a, float16 b) { return float(a) == float(b); }
KT_DEVICE bool operator!=(float16 a, float16 b) { return float(a) != float(b); }
KT_DEVICE bool operator<(float16 a, float16 b) { return float(a) < float(b); }
KT_DEVICE bool operator<=(float16 a, float16 b) { return float(a) <= float(b); }
KT_DEVICE bool operator>(float16 a, float16 b) { return float(a) > float(b); }
KT_DEVICE bool operator>=(float16 a, float16 b) { return float(a) >= float(b); }

}  // namespace kt

#endif  // KT_FLOAT16_CUH_
