// Printing, and stopping a launch.
#pragma once
#include "kt/ptx/base.cuh"

#ifndef __CUDACC_RTC__
#include <stdio.h>
#undef NDEBUG
#include <assert.h>
#endif

namespace kt {

// The text appears when the host next synchronises with the device.
template <class... Arguments>
KT_DEVICE void print(const char* format, Arguments... arguments) { printf(format, arguments...); }

// Reports a failed assertion, after which the CUDA context is unusable.
[[noreturn]] KT_DEVICE void fail(const char* message, const char* file, unsigned line) {
#ifdef __CUDACC_RTC__
  __assertfail(message, file, line, "", sizeof(char));
#else
  __assert_fail(message, file, line, "");
#endif
  __trap();  // so that the compiler moves no access from after an assertion to before it
  __builtin_unreachable();
}

}  // namespace kt
