// What every kt header builds on.
//
// An `asm` that is not volatile must have no operand that it both reads and writes. For cards before sm_100, NVRTC
// 13.0 to 13.5 may copy it into the arms of a branch and lose that operand's value.
#ifndef KT_PTX_BASE_CUH_
#define KT_PTX_BASE_CUH_

#define KT_DEVICE __device__ __forceinline__

namespace kt {

template <class To, class From>
KT_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace kt

#endif  // KT_PTX_BASE_CUH_
