// Host twin: what warps need to take different roles.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

using host::elect_one;

template <int Registers>
KT_DEVICE void setmaxnreg_dec() { host::set_registers(Registers); }

template <int Registers>
KT_DEVICE void setmaxnreg_inc() { host::set_registers(Registers); }

}  // namespace kt
