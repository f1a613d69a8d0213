// <cassert>, <cstdio> and <cstring>: the few of their functions that device code can call.
#pragma once
#include "kt/std/integers.h"

namespace std {
using ::memcpy, ::memset, ::printf;
}  // namespace std
