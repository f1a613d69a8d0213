// Calls exported launchers in many ways, and prints a line for each. Any C++ compiler can build this.
#include <cstddef>
#include <cstdio>

#include "fill.h"
#include "matmul.h"
#include "scale.h"
#include "scale_c.h"
#include "shift.h"
#include "weigh.h"
#include "weigh_c.h"

extern "C" int shown_parameter, shown_bytes;

#define SHOW(label, ...)                                              \
  do {                                                                \
    std::printf(label ": ");                                          \
    const int error = __VA_ARGS__;                                    \
    if (error) std::printf("error %d %s", error, kt::last_refusal()); \
    std::printf("\n");                                                \
    shown_bytes = 0;                                                  \
  } while (0)

template <class T>
T* at(std::size_t megabytes) { return reinterpret_cast<T*>(megabytes << 20); }

int main() {
  using acme::kernels::scale;
  static_assert(acme::kernels::scale_constants::TILE == 256 && matmul_constants::TM == 128);
  float *x = at<float>(1), *y = at<float>(2);
  const std::size_t rows = 4;
  const kt::Array<float, 2> in{x, {rows, 64}}, out{y, {4u, 64L}};

  shown_parameter = 2, shown_bytes = 4;
  SHOW("dense", scale(4, in, out, 0.25f, reinterpret_cast<cudaStream_t>(7)));
  shown_parameter = 0, shown_bytes = 24;
  SHOW("pitched", scale(4, {x, {4, 64}, {128, 1}}, out, 1));
  shown_parameter = 0, shown_bytes = 32;
  SHOW("reversed", scale(4, {x, {4, 64}, {-64, 1}}, {y + 1, {4, 64}}, 1));
  SHOW("misaligned", scale(4, {x + 1, {4, 64}}, out, 1));
  SHOW("odd pitch", scale(4, {x, {4, 64}, {65, 1}}, out, 1));
  SHOW("ragged", scale(4, {x, {4, 63}, {64, 1}}, {y, {4, 63}, {64, 1}}, 1));
  SHOW("transposed", scale(4, {x, {4, 64}, {1, 4}}, out, 1));
  SHOW("wide", scale(4, {at<float>(3), {4, 64}, {1 << 30, 1}}, out, 1));
  SHOW("interleaved", scale(4, {x, {4, 64}, {128, 1}}, {x + 64, {4, 64}, {128, 1}}, 1));
  SHOW("in place", scale(4, in, in, 1));
  SHOW("folded", scale(4, in, {y, {4, 64}, {0, 1}}, 1));
  SHOW("extents differ", scale(4, in, {y, {4, 32}}, 1));
  SHOW("null", scale(4, {nullptr, {4, 64}}, out, 1));
  SHOW("negative", scale(4, {x, {-4, 64}}, out, 1));
  SHOW("empty", scale(0, {nullptr, {0, 64}}, {nullptr, {0, 64}}, 1));
  SHOW("tall grid", scale(dim3(1, 70000), in, out, 1));
  static_assert(offsetof(acme::Body, mass) == 8 && std::is_same_v<decltype(acme::Body::place), acme::Place>);
  const auto bodies = [](int skip) { return reinterpret_cast<acme::Body*>((1 << 20) + skip); };
  const int64_t eight[] = {8};
  shown_parameter = 0, shown_bytes = 12;
  SHOW("structs", acme::weigh(1, {bodies(4), {8}}, {at<acme::Place>(2), {8}}, 0));
  SHOW("threads in the grid", acme::weigh({1, 32}, {bodies(4), {8}}, {at<acme::Place>(2), {8}}, 0));
  SHOW("misaligned structs", acme::weigh(1, {bodies(2), {8}}, {at<acme::Place>(2), {8}}, 0));
  SHOW("C structs", acme_weigh_launch(1, 1, 1, bodies(0), eight, nullptr, y, eight, nullptr, 0, nullptr));
  const int64_t shape[] = {4, 64}, strides[] = {1, 4};
  SHOW("C", acme_kernels_scale_launch(4, 2, 1, x, shape, nullptr, y, shape, nullptr, 1, nullptr));
  SHOW("C strided", acme_kernels_scale_launch(4, 2, 1, x, shape, strides, y, shape, nullptr, 1, nullptr));

  std::int64_t *p = at<std::int64_t>(1), *q = at<std::int64_t>(2);
  const __half two = __float2half(2);
  shown_parameter = 3, shown_bytes = 2;
  SHOW("declared grid", shift({p, {1001, 2}}, {q, {1001, 2}}, 10, two));
  SHOW("capped grid", shift({p, {1001, 2}}, {q, {1001, 2}}, 1, two));
  SHOW("aliased", shift({p, {1001, 2}}, {p, {1001, 2}}, 1, two));
  SHOW("zero step", shift({p, {1001, 2}}, {q, {1001, 2}}, 0, two));
  SHOW("literal extent", shift({p, {1001, 4}}, {q, {1001, 2}}, 1, two));
  SHOW("partition", fill({x, {100, 64}}, 1));

  __half *a = at<__half>(1), *b = at<__half>(2), *c = at<__half>(3);
  SHOW("product", matmul(4, {a, {256, 64}}, {b, {64, 128}}, {c, {256, 128}}));
  SHOW("odd product", matmul(3, {a, {256, 64}}, {b, {64, 128}}, {c, {256, 128}}));
  SHOW("broadcast product", matmul(4, {a, {256, 64}, {0, 1}}, {b, {64, 128}}, {c, {256, 128}}));
  SHOW("misaligned product", matmul(4, {a + 1, {256, 64}}, {b, {64, 128}}, {c, {256, 128}}));
}
