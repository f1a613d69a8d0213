// Host twin: whose fault is reported. It is no access of the user's, so the model does not see it.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE bool claim_word(unsigned* word, unsigned value) {
  if (*word) return false;
  host::raise_pending_finding();
  *word = value;
  return true;
}

KT_DEVICE bool is_claimed(const unsigned* word) { return *word != 0; }

}  // namespace kt
