// How a failed test stops a kernel. A device-side assertion leaves the CUDA context unusable.
#pragma once
#include "kt/ptx/base.cuh"

#ifndef __CUDACC_RTC__  // <assert.h> hides it under NDEBUG
extern "C" __device__ void __assertfail(const char*, const char*, unsigned, const char*, size_t);
#endif

namespace kt {

// The Python line of a test, and the name of what it is about.
struct Site {
  const char* file;
  unsigned line;
  const char* name;
};

// In a kernel with wgmma, a failure is a bare trap. Beside any call, ptxas would run the MMAs one at a time.
struct QuietSite : Site {};

// `brkpt` becomes the same instruction as `trap`, beside which ptxas leaves most of `setmaxnreg`'s registers unused.
[[noreturn]] KT_DEVICE void stop(const char*, QuietSite) {
  asm volatile("brkpt; exit;" ::: "memory");
  __builtin_unreachable();
}

// It takes only constants, so a test keeps no register alive and the compiler can merge it with others.
[[noreturn]] KT_DEVICE void stop(const char* claim, Site site) {
  __assertfail(claim, site.file, site.line, site.name, sizeof(char));
  __trap();
  __builtin_unreachable();
}

// Only the CPU back end shows the index and the extent.
template <class Int, class Where>
[[noreturn]] KT_DEVICE void stop_at_index(Int, long long, Where site) { stop("index out of range", site); }

// Ends this thread with no error. No barrier or warp operation waits for it any longer.
[[noreturn]] KT_DEVICE void exit_thread() {
  asm volatile("exit;" ::: "memory");
  __builtin_unreachable();
}

}  // namespace kt
