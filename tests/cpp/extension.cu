// A PyTorch extension, whose host code needs libraries that NVRTC cannot read.
#include <thrust/device_vector.h>
#include <torch/extension.h>

#include <cmath>

struct Context;

__global__ void promote(double* out, int n, float x, const Context*) {
  volatile __shared__ int seen[2];
  const dim3 place = blockDim;
  seen[0] = place.x;
  const double values[] = {sqrt(n), std::pow(x, 2.0), pow(2, n), fmax(x, 0.0), std::ldexp(x, n), 1.0 * std::lround(x)};
  for (int i = 0; i < 6; ++i) out[i] = values[i] * seen[0];
}

__global__ void call(float (*function)(float)) {}

template <class T> void launch(T* out);
template <> void launch<double>(double* out) { promote<<<1, 1>>>(out, 1, 1, nullptr); }

torch::Tensor forward(torch::Tensor x) {
  constexpr int kThreads = 1;
  thrust::device_vector<double> scratch(6);
  if constexpr (kThreads > 0) promote<<<1, kThreads>>>(x.data_ptr<double>(), 1, 1, nullptr);
  return x;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
