// Arithmetic and casts between floats with a chosen rounding.
#pragma once
#include "kt/ptx/arithmetic.cuh"

namespace kt {

struct tfloat32;

// How much a float's bits grow from one value to the next.
template <class Float>
constexpr unsigned kLastPlace = 1;
template <>
inline constexpr unsigned kLastPlace<tfloat32> = 1 << 13;

// Returns the value `steps` places further from zero.
template <class Float>
KT_DEVICE Float step_outward(Float x, int steps) {
  if constexpr (sizeof(Float) == 4) return bit_cast<Float>(bit_cast<unsigned>(x) + steps * kLastPlace<Float>);
  else return bit_cast<Float>(static_cast<unsigned short>(x.bits + steps));
}

template <class Float>
KT_DEVICE auto widen(Float x) {
  if constexpr (sizeof(Float) == 8) return x;
  else return float(x);
}

// Casts among double, float, tfloat32, float16 and bfloat16: rounds to nearest, then steps to a neighbour if need be.
template <class To, Rounding R, class From>
KT_DEVICE To round_to(From from) {
  static_assert(R <= Rounding::RA, "a cast rounds by RN, RZ, RM, RP or RA");
  const auto exact = widen(from);
  const To nearest = To(exact);
  if constexpr (R == Rounding::RN || sizeof(To) == 8) {
    return nearest;
  } else {
    const bool negative = exact < 0, above = float(nearest) > exact, below = float(nearest) < exact;
    if constexpr (R == Rounding::RA) {
      if (!(negative ? above : below)) return nearest;
      const To outer = step_outward(nearest, 1);
      return exact - float(nearest) == float(outer) - exact ? outer : nearest;
    } else {
      const bool down = R == Rounding::RM || (R == Rounding::RZ && !negative);
      return (down ? above : below) ? step_outward(nearest, down == negative ? 1 : -1) : nearest;
    }
  }
}

}  // namespace kt
