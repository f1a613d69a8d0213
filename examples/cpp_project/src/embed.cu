// A hand-written kernel, of the kind that the project had before it used kt.
#include "embed.h"

namespace scorer {

__global__ void embed_rows(const __half* table, const int* tokens, __half* out, int width) {
  const size_t from = size_t(tokens[blockIdx.x]) * width, to = size_t(blockIdx.x) * width;
  for (int column = threadIdx.x; column < width; column += blockDim.x) out[to + column] = table[from + column];
}

cudaError_t embed(const __half* table, const int* tokens, __half* out, int count, int width, cudaStream_t stream) {
  embed_rows<<<count, 128, 0, stream>>>(table, tokens, out, width);
  return cudaGetLastError();
}

}  // namespace scorer
