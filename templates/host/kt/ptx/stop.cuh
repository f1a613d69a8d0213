// Host twin: a failed test is a fault of the launch.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

struct Site {
  const char* file;
  unsigned line;
  const char* name;
};

struct QuietSite : Site {};

[[noreturn]] KT_DEVICE void stop(const char* claim, Site site) {
  host::fault("%s:%u: `%s`: %s", site.file, site.line, site.name, claim);
}

template <class Int>
[[noreturn]] KT_DEVICE void stop_at_index(Int index, long long extent, Site site) {
  const bool is_negative = index < 0;
  host::fault("%s:%u: `%s`: the index %s%llu is out of range for an extent of %lld", site.file, site.line, site.name,
              is_negative ? "-" : "", is_negative ? 0ull - index : 1ull * index, extent);
}

// Only a checked kernel that has recorded a fault exits this way, so the other threads need not run.
[[noreturn]] KT_DEVICE void exit_thread() { host::fault("a check has failed"); }

}  // namespace kt
