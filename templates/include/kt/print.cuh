// Printing scalars.
#pragma once
#include "kt/ptx/debug.cuh"

namespace kt {

// What `print` is given for a value: a bool as Python spells it, and a number as it is.
KT_DEVICE const char* spelt(bool value) { return value ? "True" : "False"; }
template <class T>
KT_DEVICE T spelt(T value) { return value; }

}  // namespace kt
