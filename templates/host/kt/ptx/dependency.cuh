// Host twin: programmatic dependent launch. Launches run one after another, so there is nothing to do.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

KT_DEVICE void wait_for_prerequisites() {}
KT_DEVICE void launch_dependents() {}

}  // namespace kt
