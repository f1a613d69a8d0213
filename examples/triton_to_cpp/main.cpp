// Normalises a batch of rows and multiplies it by a matrix, with two Triton kernels, and checks the result on the CPU.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "linear_relu.h"
#include "rms_norm.h"

namespace {

constexpr float kEps = 1e-6f;

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s %s\n", cudaGetErrorString(error), kt::last_refusal());
  std::exit(EXIT_FAILURE);
}

// Memory that both the host and the GPU can use, filled with small numbers.
template <class T>
T* allocate(int count) {
  T* values = nullptr;
  check(cudaMallocManaged(reinterpret_cast<void**>(&values), count * sizeof(T)));
  for (int i = 0; i < count; ++i) values[i] = T(float(i * 7 % 23 - 11) / 16);
  return values;
}

unsigned blocks_for(int count, int per_block) { return (count + per_block - 1) / per_block; }

// Returns whether every output is right.
bool run_layer(int rows, int width, int outputs) {
  __half *x = allocate<__half>(rows * width), *normed = allocate<__half>(rows * width);
  __half *weight = allocate<__half>(width), *matrix = allocate<__half>(width * outputs);
  float* y = allocate<float>(rows * outputs);

  using namespace linear_relu_constants;
  const dim3 tiles(blocks_for(rows, BLOCK_M), blocks_for(outputs, BLOCK_N));
  check(rms_norm(dim3(rows), x, weight, normed, width, kEps));
  check(linear_relu(tiles, normed, matrix, y, rows, outputs, width));
  check(cudaDeviceSynchronize());

  int right = 0;
  for (int m = 0; m < rows; ++m) {
    float squares = 0;
    for (int k = 0; k < width; ++k) squares += float(x[m * width + k]) * float(x[m * width + k]);
    const float scale = 1 / std::sqrt(squares / width + kEps);
    for (int n = 0; n < outputs; ++n) {
      float sum = 0;
      for (int k = 0; k < width; ++k) sum += float(x[m * width + k]) * float(weight[k]) * float(matrix[k * outputs + n]);
      right += std::fabs(y[m * outputs + n] - std::max(sum * scale, 0.0f)) < 2e-2f;
    }
  }
  std::printf("%d of %d outputs are right\n", right, rows * outputs);
  for (void* memory : {(void*)x, (void*)normed, (void*)weight, (void*)matrix, (void*)y}) check(cudaFree(memory));
  return right == rows * outputs;
}

}  // namespace

int main() {
  static_assert(rms_norm_constants::BLOCK >= 192, "a row must fit in one block");
  const bool aligned = run_layer(300, 192, 80);
  const bool ragged = run_layer(7, 101, 33);  // no multiples of 16, so the launchers take their general variants
  return aligned && ragged ? EXIT_SUCCESS : EXIT_FAILURE;
}
