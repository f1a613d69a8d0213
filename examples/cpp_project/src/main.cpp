// Scores a batch of tokens with three kernels on one stream, and checks the scores on the CPU.
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "activations.cuh"
#include "embed.h"
#include "matmul.h"
#include "score.h"

namespace {

constexpr int kVocabulary = 50, kTokens = 300, kWidth = 192, kClasses = 520;
constexpr float kLimit = 4.0f;

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s %s\n", cudaGetErrorString(error), kt::last_refusal());
  std::exit(EXIT_FAILURE);
}

// Device memory that starts as a copy of `contents`.
template <class T>
struct Buffer {
  T* data = nullptr;

  explicit Buffer(const std::vector<T>& contents) {
    check(cudaMalloc(reinterpret_cast<void**>(&data), contents.size() * sizeof(T)));
    check(cudaMemcpy(data, contents.data(), contents.size() * sizeof(T), cudaMemcpyHostToDevice));
  }
  explicit Buffer(size_t count) : Buffer(std::vector<T>(count)) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { cudaFree(data); }
};

std::vector<__half> pattern(int count, int period) {
  std::vector<__half> values(count);
  for (int i = 0; i < count; ++i) values[i] = __float2half(float(i * 7 % period - period / 2) / 16);
  return values;
}

float expected_score(const __half* row, const std::vector<__half>& weights) {
  float total = 0;
  for (int n = 0; n < kClasses; ++n) {
    float logit = 0;
    for (int k = 0; k < kWidth; ++k) logit += __half2float(row[k]) * __half2float(weights[k * kClasses + n]);
    total += scorer::soft_cap(logit, kLimit);
  }
  return total;
}

}  // namespace

int main() {
  const auto host_table = pattern(kVocabulary * kWidth, 17), host_weights = pattern(kWidth * kClasses, 23);
  std::vector<int> host_tokens(kTokens);
  for (int i = 0; i < kTokens; ++i) host_tokens[i] = i * 11 % kVocabulary;

  const Buffer<__half> table(host_table), weights(host_weights), embedded(kTokens * kWidth);
  const Buffer<int> tokens(host_tokens);
  const Buffer<float> logits(kTokens * kClasses), scores(kTokens);
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));

  const kt::Array<float, 2> logit_rows{logits.data, {kTokens, kClasses}};
  check(scorer::embed(table.data, tokens.data, embedded.data, kTokens, kWidth, stream));
  check(scorer::kernels::matmul({embedded.data, {kTokens, kWidth}}, {weights.data, {kWidth, kClasses}}, logit_rows, stream));
  check(scorer::kernels::score(logit_rows, {scores.data, {kTokens}}, kLimit, stream));

  std::vector<float> result(kTokens);
  check(cudaMemcpyAsync(result.data(), scores.data, kTokens * sizeof(float), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));

  int wrong = 0;
  for (int i = 0; i < kTokens; ++i) {
    wrong += !(std::fabs(result[i] - expected_score(&host_table[host_tokens[i] * kWidth], host_weights)) < 1e-2f);
  }
  std::printf("%d of %d scores are right\n", kTokens - wrong, kTokens);
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
