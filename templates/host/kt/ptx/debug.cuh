// Host twin: printing through the C library, and a failed assertion as a fault of the launch.
#pragma once
#include "kt/ptx/base.cuh"

#pragma GCC visibility push(default)
extern "C" int dprintf(int descriptor, const char* format, ...);
#pragma GCC visibility pop

namespace kt {

template <class... Arguments>
KT_DEVICE void print(const char* format, Arguments... arguments) {
  dprintf(/*descriptor=*/1, format, arguments..., /*never read=*/0);
}

[[noreturn]] KT_DEVICE void fail(const char* message, const char* file, unsigned line) {
  host::fault("%s:%u: assertion failed: %s", file, line, message);
}

}  // namespace kt
