// Gives the same arrays to a launcher of release 755dad1 and to one of today's, and counts the right results.
#include <cstdio>
#include <initializer_list>

#include "new_matmul.h"
#include "new_matmul_c.h"
#include "old_matmul.h"
#include "old_matmul_c.h"

constexpr int kM = 256, kN = 128, kK = 192;

// A matrix of small integers, whose sums of products are exact in float16.
kt::Array<__half, 2> matrix(int rows, int cols, int offset) {
  void* memory = nullptr;
  if (cudaMallocManaged(&memory, (offset + rows * cols) * sizeof(__half), cudaMemAttachGlobal)) return {nullptr, {0, 0}};
  __half* data = static_cast<__half*>(memory) + offset;
  for (int i = 0; i < rows * cols; ++i) data[i] = __float2half(float(i * 7 % 11 % 5 - 2));
  return {data, {rows, cols}};
}

template <class Launcher>
void show(const char* name, Launcher launcher, kt::Array<const __half, 2> a, kt::Array<const __half, 2> b) {
  const kt::Array<__half, 2> c = matrix(kM, kN, 0);
  std::printf("%s: ", name);
  const int error = launcher(4, a, b, c, nullptr), later = cudaDeviceSynchronize();
  int right = 0;
  for (int i = 0; i < kM * kN; ++i) {
    float sum = 0;
    for (int k = 0; k < kK; ++k) sum += __half2float(a.data[i / kN * kK + k]) * __half2float(b.data[k * kN + i % kN]);
    right += __half2float(c.data[i]) == sum;
  }
  std::printf("errors %d %d, %d wrong\n", error, later, kM * kN - right);
}

int main() {
  for (const int offset : {0, 1}) {  // the second is misaligned
    const kt::Array<__half, 2> a = matrix(kM, kK, offset), b = matrix(kK, kN, 0);
    show("old", old_matmul, a, b);
    show("new", new_matmul, a, b);
  }
  const kt::Array<__half, 2> square = matrix(64, 64, 0);
  old_matmul(1, square, square, square);
  std::printf("%s; %s\n", kt::last_refusal(), new_matmul_launch_last_refusal());
  new_matmul(1, square, square, square);
  std::printf("%s; %s\n", kt::last_refusal(), old_matmul_launch_last_refusal());
}
