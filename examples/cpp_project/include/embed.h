#pragma once
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

namespace scorer {

// Copies row tokens[i] of `table` to row i of `out`.
cudaError_t embed(const __half* table, const int* tokens, __half* out, int count, int width, cudaStream_t stream);

}  // namespace scorer
