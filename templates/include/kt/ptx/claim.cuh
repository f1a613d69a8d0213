// How the threads of a checked kernel agree on whose fault is reported.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

// Sets a word of global memory if it is zero, and returns whether it was.
KT_DEVICE bool claim_word(unsigned* word, unsigned value) { return atomicCAS(word, 0u, value) == 0; }

KT_DEVICE bool is_claimed(const volatile unsigned* word) { return *word != 0; }

}  // namespace kt
