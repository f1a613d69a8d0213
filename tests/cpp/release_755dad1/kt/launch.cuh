// The host's side of an exported kernel: its grid, the card that it needs, and the launch.
#ifndef KT_LAUNCH_CUH_
#define KT_LAUNCH_CUH_
#include <cuda_runtime.h>

#include <atomic>
#include <cstring>
#include <tuple>

#include "checks.h"
#include "global.cuh"

namespace kt {

inline cudaError_t refuse(const char* reason, cudaError_t error = cudaErrorInvalidValue) {
  detail::refusal = reason;
  return error;
}

// A grid as it was computed, which may be out of range.
struct Grid {
  std::int64_t x, y = 1, z = 1;

  bool is_empty() const { return x == 0 || y == 0 || z == 0; }
  bool is_valid() const { return std::min({x, y, z}) >= 0 && x <= kInt32Max && std::max(y, z) <= 65535; }
  bool operator!=(const Grid& other) const { return x != other.x || y != other.y || z != other.z; }
};

// Python's integer arithmetic, for grids.
namespace grid {
constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
constexpr std::int64_t floor_mod(std::int64_t a, std::int64_t b) { return a - floor_div(a, b) * b; }
constexpr std::int64_t cdiv(std::int64_t a, std::int64_t b) { return -floor_div(-a, b); }
}  // namespace grid

// Sets a kernel's parameter from a launcher's argument.
template <class Parameter, class Scalar>
cudaError_t pass(Parameter& parameter, const Scalar& scalar) {
  if constexpr (std::is_arithmetic_v<Parameter>) {
    parameter = static_cast<Parameter>(scalar);
  } else {
    static_assert(sizeof(Parameter) == sizeof(Scalar), "kt's narrow floats have the bits of CUDA's");
    std::memcpy(static_cast<void*>(&parameter), &scalar, sizeof(Scalar));
  }
  return cudaSuccess;
}

template <class T, int Rank, class Promise, class Offset, class Size, class U>
cudaError_t pass(Global<T, Rank, Promise, Offset, Size>& parameter, const Array<U, Rank>& array) {
  static_assert(sizeof(T) == sizeof(U), "the two name one dtype");
  parameter.data = reinterpret_cast<T*>(address_of(array));
  for (int axis = 0; axis != std::max(Rank, 1); ++axis) {
    parameter.shape.axes[axis] = Rank ? static_cast<Size>(array.shape[axis]) : 1;
    parameter.strides.axes[axis] = Rank ? static_cast<Offset>(array.strides[axis]) : 1;
  }
  return cudaSuccess;
}

// One compiled form of a kernel, and what its launches need.
template <class... Parameters>
class Variant {
 public:
  // The kernel uses clusters of `cluster` blocks on grids that this divides, and runs alone on the others.
  constexpr Variant(void (*kernel)(Parameters...), dim3 block, int shared_bytes, unsigned cluster = 1)
      : kernel_(kernel), block_(block), shared_bytes_(shared_bytes), cluster_(cluster) {}

  // Whether the current card has the shared memory, and the program has the kernel's code for that card.
  bool runs_here() { return examine() == cudaSuccess; }

  template <class... Arguments>
  cudaError_t launch(Grid grid, cudaStream_t stream, const Arguments&... arguments) {
    cudaError_t error = examine();
    if (error != cudaSuccess) {
      return refuse("no variant runs on this card, or none was compiled for it: check nvcc's -arch", error);
    }
    const auto keep = [&](cudaError_t status) { error = error == cudaSuccess ? status : error; };
    if (shared_bytes_ > 48 * 1024) {
      keep(cudaFuncSetAttribute(function(), cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes_));
    }
    if (cluster_ > 8) keep(cudaFuncSetAttribute(function(), cudaFuncAttributeNonPortableClusterSizeAllowed, 1));

    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {cluster_, 1, 1};
    const dim3 blocks(unsigned(grid.x), unsigned(grid.y), unsigned(grid.z));
    const unsigned attribute_count = cluster_ > 1 && blocks.x % cluster_ == 0;
    const cudaLaunchConfig_t config{blocks, block_, size_t(shared_bytes_), stream, &cluster, attribute_count};

    std::tuple<Parameters...> packed;
    const auto submit = [&](Parameters&... parameters) {
      (keep(pass(parameters, arguments)), ...);
      void* addresses[] = {&parameters..., nullptr};
      return error != cudaSuccess ? error : cudaLaunchKernelExC(&config, function(), addresses);
    };
    return std::apply(submit, packed);
  }

 private:
  const void* function() const { return reinterpret_cast<const void*>(kernel_); }

  cudaError_t examine() {
    int device = 0, shared_limit = 0;
    if (const cudaError_t error = cudaGetDevice(&device)) return error;
    const std::uint64_t bit = device < 64 ? std::uint64_t(1) << device : 0;
    if (runs_on_ & bit) return cudaSuccess;
    if (lacks_code_on_ & bit) return cudaErrorNoKernelImageForDevice;

    cudaFuncAttributes compiled;
    if (const cudaError_t error = cudaFuncGetAttributes(&compiled, function())) return error;
    // Where the target lacks the kernel's instructions there is a stand-in, whose launch bounds give it away.
    if (compiled.maxThreadsPerBlock == (block_.x * block_.y * block_.z > 1 ? 1 : 64)) {
      lacks_code_on_ |= bit;
      return cudaErrorNoKernelImageForDevice;
    }
    const auto opt_in = cudaDevAttrMaxSharedMemoryPerBlockOptin;
    if (const cudaError_t error = cudaDeviceGetAttribute(&shared_limit, opt_in, device)) return error;
    if (shared_bytes_ > shared_limit) return cudaErrorLaunchOutOfResources;
    runs_on_ |= bit;
    return cudaSuccess;
  }

  void (*kernel_)(Parameters...);
  dim3 block_;
  int shared_bytes_;
  unsigned cluster_;
  std::atomic<std::uint64_t> runs_on_{0}, lacks_code_on_{0};  // a bit for each device
};

}  // namespace kt

#endif  // KT_LAUNCH_CUH_
