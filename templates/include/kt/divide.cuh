// Division of a float tile whose elements share their divisors. It gives the same bits as `/`.
//
// With a correctly rounded reciprocal, a product and one correction give the correctly rounded quotient, as long as nothing
// overflows or underflows (Brisebarre, Muller and Raina, 2004). `/` tests that, and branches, for each element in turn.
#pragma once
#include "kt/ptx/math.cuh"
#include "kt/tile.cuh"

namespace kt {

// `numerator` and `divisor` take a register's number. The compiler merges the work on divisors that are the same.
template <class L, class Numerator, class Divisor>
KT_DEVICE Tile<float, L> divide(Numerator numerator, Divisor divisor) {
  constexpr unsigned kSmallest = (127 - 85) << 24;  // the bits of 2^-85, shifted past the sign
  Tile<float, L> tile;
  bool is_in_range = true;
  float largest = 0;
  unsigned smallest = ~0u;  // less one, so that a zero counts as large
  #pragma unroll
  for (int i = 0; i < L::kRegisters; ++i) {
    tile[i] = numerator(i);
    const unsigned magnitude = (bit_cast<unsigned>(tile[i]) << 1) - 1;
    smallest = magnitude < smallest ? magnitude : smallest;
    largest = fmaxf(largest, fabsf(tile[i]));
    is_in_range &= (divisor(i) >= 0x1p-40f) & (divisor(i) <= 0x1p40f);
  }
  if (is_in_range & (smallest >= kSmallest) & (largest <= 0x1p85f)) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; ++i) {
      const float reciprocal = 1 / divisor(i), estimate = tile[i] * reciprocal;
      tile[i] = fmaf(-fmaf(divisor(i), estimate, -tile[i]), reciprocal, estimate);  // these signs keep that of a zero
    }
  } else {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; ++i) tile[i] /= divisor(i);
  }
  return tile;
}

}  // namespace kt
