// A file as people have them: kernels among host code.
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

#include "geometry.cuh"

#define CHECK(call) \
  if (call != cudaSuccess) throw std::runtime_error("}")

using std::vector;
static const std::string kName = "legacy {";

namespace filters {

__constant__ float weights[3];
__constant__ int bias = 1;
static __constant__ int hidden = 2;

enum class Mode : int16_t { kPlain, kNegated };

struct Window {
  int size;
  __device__ int clamp(int i) const { return std::min(std::max(i, 0), size - 1); }
  std::string describe() const { return std::to_string(size); }
};

__global__ void blur(const float* __restrict__ src, float* dst, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  dst[i] = bias * hidden / 2;
  for (int k = 0; k < 3; ++k) dst[i] += weights[k] * src[Window{n}.clamp(i + k - 1)];
}

template <class T, int Factor>
__global__ void __launch_bounds__(256) times(T* data, size_t n, Mode mode) {
  if (threadIdx.x < n) data[threadIdx.x] *= mode == Mode::kNegated ? -Factor : Factor * EXTRA;
}

void run(vector<float>& values) {
  float* device;
  CHECK(cudaMalloc(&device, values.size() * sizeof(float)));
#if 1
  blur<<<1, 256>>>(device, device, int(values.size()));
#endif
  std::cout << kName << '}' << std::endl;
}

}  // namespace filters

static __global__ void total(const int32_t* in, int64_t* sum) {
  __shared__ int warp_sums[4], unused;
  extern __shared__ int staged[];
  staged[threadIdx.x] = in[blockIdx.x * 128 + threadIdx.x];
  __syncthreads();
  int value = staged[127 - threadIdx.x];
  for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x < 4) atomicAdd(reinterpret_cast<unsigned long long*>(sum), warp_sums[threadIdx.x]);
}

extern "C" __global__ void lengths(const float4* points, float* out, double floor) {
  const float4 p = points[threadIdx.x];
  out[threadIdx.x] = std::max<float>(geo::length({p.x, p.y}), std::min<double>(floor, std::numeric_limits<float>::max()));
}

__global__ void by_reference(const geo::Vec2&) {}
__global__ void first_x(const geo::Vec2* points, float* out) { *out = points->x; }

int main() {
  std::vector<float> values(100);
  filters::run(values);
}
