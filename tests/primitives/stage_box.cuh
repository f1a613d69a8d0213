// Writes 64 columns of a warpgroup's accumulator, as bfloat16, into a 64 x 64 box with the 128-byte swizzle.
#include "kt/bfloat16.cuh"
#include "kt/ptx/memory.cuh"
#include "kt/ptx/stmatrix.cuh"

KT_DEVICE unsigned pack_pair(const float* pair) {
  const kt::bfloat16 halves[2] = {kt::bfloat16(pair[0]), kt::bfloat16(pair[1])};
  return kt::pack<2>(halves).words[0];
}

KT_DEVICE void stage_box(char* box, const float* acc) {
  const int lane = threadIdx.x % 32, row = threadIdx.x % 128 / 32 * 16 + lane % 16;
  #pragma unroll
  for (int j = 0; j < 4; ++j) {
    const float* a = acc + 8 * j;
    const unsigned words[4] = {pack_pair(a), pack_pair(a + 2), pack_pair(a + 4), pack_pair(a + 6)};
    kt::stmatrix<4>(box + row * 128 + ((2 * j + lane / 16) ^ (row % 8)) * 16, words);
  }
}
