// What every kt header builds on.
#pragma once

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
