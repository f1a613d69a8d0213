// The ways in which a float result can be rounded.
#pragma once

namespace kt {

enum class Rounding {
  RN,      // to nearest, ties to even
  RZ,      // toward zero
  RM,      // toward minus infinity
  RP,      // toward plus infinity
  RA,      // to nearest, ties away from zero: casts only
  Approx,  // the fastest form: float division and square root only
  Full,    // within 2 units in the last place, over the full range: float division only
};

}  // namespace kt
