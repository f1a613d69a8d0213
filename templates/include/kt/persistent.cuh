// A grid whose first blocks, one on each SM, do the work of all its blocks in turn.
#pragma once
#include "kt/ptx/schedule.cuh"
#include "kt/ptx/thread.cuh"

namespace kt {

// A grid with too many blocks to number runs as it was launched: each block then sees itself as block 0 of 1.
KT_DEVICE bool can_number_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z <= 1 << 30; }

KT_DEVICE int block_count() { return can_number_blocks() ? gridDim.x * gridDim.y * gridDim.z : 1; }

// The number of the block at `x` in this one's row of the grid.
KT_DEVICE int block_number(int x) { return can_number_blocks() ? (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + x : 0; }

template <int Axis>
KT_DEVICE int block_index(int number) {
  const unsigned row = unsigned(number) / gridDim.x, plane = row / gridDim.y;
  if constexpr (Axis == 0) return can_number_blocks() ? number - row * gridDim.x : blockIdx.x;
  else if constexpr (Axis == 1) return can_number_blocks() ? row - plane * gridDim.y : blockIdx.y;
  else return can_number_blocks() ? plane : blockIdx.z;
}

// Even, so that the two blocks of a cluster both work or both exit.
KT_DEVICE int worker_count() { return sm_count() < 2 ? 2 : sm_count() / 2 * 2; }

KT_DEVICE bool is_idle_cta() { return block_number(blockIdx.x) >= worker_count(); }

}  // namespace kt
