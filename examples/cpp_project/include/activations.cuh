// The project's own numerics, shared by its host code, its CUDA kernels and its Python kernels.
#pragma once
#include <cuda_runtime_api.h>

#include <cmath>

namespace scorer {

// Close to x near zero, and never beyond `limit`.
__host__ __device__ inline float soft_cap(float x, float limit) { return limit * std::tanh(x / limit); }

}  // namespace scorer
