// Host twin: whose fault is reported. It is no access of the user's, so the model does not see it.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE bool claim_word(unsigned* word, unsigned value) { return *word == 0 && (*word = value); }

}  // namespace kt
