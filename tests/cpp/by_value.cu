// Kernels that take structs by value.
#include <cstdint>

struct Span { const float* data; int size; };
struct Twice { __device__ float operator()(float x) const { return 2 * x; } };

struct Job {
  int8_t tag;
  double scale;
  Span source;
  short steps[3];
  bool negate;
  float* target;
};

template <class Function>
__global__ void apply(char first, const Job job, Function function, float3 shift, double* echo) {
  const int i = threadIdx.x;
  if (i < job.source.size) job.target[i] = function(job.source.data[i]) * (job.negate ? -1 : 1) + shift.z;
  const double seen[] = {double(first), double(job.tag), job.scale, double(job.steps[0]), double(job.steps[2]), shift.x};
  if (i < 6) echo[i] = seen[i];
}

struct Padded { double wide; int narrow; int hidden; };
__global__ void padded(Padded) {}
