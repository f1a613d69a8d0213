// Another order in which blocks can take their indices.
#pragma once
#include "kt/ptx/thread.cuh"

namespace kt {

struct BlockIndex {
  int x, y;
};

// Blocks start with blockIdx.x changing fastest. Here y does, so that neighbours in time are neighbours in a row.
KT_DEVICE BlockIndex row_major_block() {
  const unsigned count = blockIdx.y * gridDim.x + blockIdx.x, x = count / gridDim.y, y = count - x * gridDim.y;
  const bool overflows = 1ull * gridDim.x * gridDim.y >> 32;
  return {int(overflows ? blockIdx.x : x), int(overflows ? blockIdx.y : y)};
}

}  // namespace kt
