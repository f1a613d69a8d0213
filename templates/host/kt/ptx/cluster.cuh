// Host twin: blocks that run together.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

using host::cluster_rank;
using host::cluster_size;
using host::sync_cluster;

}  // namespace kt
