// Host twin: where a checked kernel is in its Python source.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

using host::assume_written;
using host::at_site;

}  // namespace kt
