// Arithmetic with a chosen rounding, never fused with its neighbours. `Flush` takes subnormal floats as zero.
#pragma once
#include "kt/ptx/base.cuh"
#include "kt/rounding_mode.cuh"

// One instruction, which leaves its result in `a`.
#define KT_MODE(mode, op, operands, inputs)                                              \
  if constexpr (R == Rounding::mode) {                                                   \
    if constexpr (Flush) asm(op ".ftz.f32 " operands : "=f"(a) : inputs("f"));           \
    else if constexpr (sizeof(a) == 4) asm(op ".f32 " operands : "=f"(a) : inputs("f")); \
    else asm(op ".f64 " operands : "=d"(a) : inputs("d"));                               \
  }
#define KT_DIRECTED(op, operands, inputs)                                                \
  KT_MODE(RN, op ".rn", operands, inputs) KT_MODE(RZ, op ".rz", operands, inputs)        \
  KT_MODE(RM, op ".rm", operands, inputs) KT_MODE(RP, op ".rp", operands, inputs)
#define KT_A(constraint) constraint(a)
#define KT_AB(constraint) constraint(a), constraint(b)

namespace kt {

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float add(Float a, Float b) {
  static_assert(R <= Rounding::RP, "add rounds by RN, RZ, RM or RP");
  KT_DIRECTED("add", "%0, %1, %2;", KT_AB)
  return a;
}

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float sub(Float a, Float b) {
  static_assert(R <= Rounding::RP, "sub rounds by RN, RZ, RM or RP");
  KT_DIRECTED("sub", "%0, %1, %2;", KT_AB)
  return a;
}

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float mul(Float a, Float b) {
  static_assert(R <= Rounding::RP, "mul rounds by RN, RZ, RM or RP");
  KT_DIRECTED("mul", "%0, %1, %2;", KT_AB)
  return a;
}

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float div(Float a, Float b) {
  static_assert(R != Rounding::RA, "div has no RA rounding");
  KT_DIRECTED("div", "%0, %1, %2;", KT_AB)
  KT_MODE(Approx, "div.approx", "%0, %1, %2;", KT_AB)
  KT_MODE(Full, "div.full", "%0, %1, %2;", KT_AB)
  return a;
}

template <Rounding R, bool Flush = false, class Float>
KT_DEVICE Float sqrt(Float a) {
  static_assert(R != Rounding::RA && R != Rounding::Full, "sqrt has no RA or Full rounding");
  KT_DIRECTED("sqrt", "%0, %1;", KT_A)
  KT_MODE(Approx, "sqrt.approx", "%0, %1;", KT_A)
  return a;
}

}  // namespace kt

#undef KT_MODE
#undef KT_DIRECTED
#undef KT_A
#undef KT_AB
