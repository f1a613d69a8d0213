// Stands in for the CUDA runtime, and prints each launch. The environment says what GPU and build there are.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

namespace {

std::map<const void*, std::string>& names() {
  static std::map<const void*, std::string> registered;
  return registered;
}
std::map<const void*, int> opted_in;

int setting(const std::string& name, int otherwise) {
  const char* text = std::getenv(name.c_str());
  return text ? std::atoi(text) : otherwise;
}

std::string variant_of(const void* function) {
  const std::string& name = names().at(function);
  size_t digits = 0;
  const std::string rest = name.substr(name.find("_variants") + std::strlen("_variants"));
  const int length = std::stoi(rest, &digits);
  return rest.substr(digits, length);
}

CUresult encode(CUtensorMap*, CUtensorMapDataType type, cuuint32_t rank, void*, const cuuint64_t* shape,
                const cuuint64_t* pitches, const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  std::printf("map(type=%d rank=%u %lux%lu pitch=%lu box=%ux%u swizzle=%d) ", type, rank, shape[0], shape[1], pitches[0],
              box[0], box[1], swizzle);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

// The test sets these, to see one parameter's bytes.
int shown_parameter = -1, shown_bytes = 0;

void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction(void**, const char* function, char*, const char* name) { names()[function] = name; }

// The code that nvcc adds for `<<<>>>` names these, but never runs.
void __cudaInitModule() {}
void __cudaPopCallConfiguration() {}
void __cudaGetKernel() {}
void __cudaLaunchKernel() {}

cudaError_t cudaMallocManaged(void** found, size_t bytes, unsigned) {
  return *found = std::calloc(bytes, 1), cudaSuccess;
}
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  if (attribute == cudaDevAttrComputeCapabilityMajor) return *value = setting("ARCH", 90) / 10, cudaSuccess;
  if (attribute == cudaDevAttrComputeCapabilityMinor) return *value = setting("ARCH", 90) % 10, cudaSuccess;
  if (attribute == cudaDevAttrMultiProcessorCount) return *value = setting("MULTIPROCESSORS", 132), cudaSuccess;
  return *value = setting("SHARED_BYTES", 232448), cudaSuccess;
}

// THREADS_<kernel>_<variant> is each kernel's launch bound, or its stand-in's.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  *attributes = {};
  attributes->sharedSizeBytes = setting("STATIC_BYTES", 0);
  attributes->maxThreadsPerBlock = 1024;
  for (const char* kernel : {"scale", "shift", "fill", "matmul", "product"}) {
    if (names().at(function).find(std::to_string(std::strlen(kernel)) + kernel + "E") != std::string::npos) {
      attributes->maxThreadsPerBlock = setting(std::string("THREADS_") + kernel + "_" + variant_of(function), 1);
    }
  }
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute, int value) {
  return opted_in[function] = value, cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** found, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  return *found = reinterpret_cast<void*>(encode), cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** parameters) {
  const int dynamic = int(config->dynamicSmemBytes), total = dynamic + setting("STATIC_BYTES", 0);
  if (total > setting("SHARED_BYTES", 232448) || (total > 48 * 1024 && opted_in[function] < dynamic)) {
    return cudaErrorInvalidConfiguration;
  }
  std::printf("%s grid=%u,%u,%u cluster=%u stream=%zu ", variant_of(function).c_str(), config->gridDim.x,
              config->gridDim.y, config->gridDim.z, config->numAttrs ? config->attrs[0].val.clusterDim.x : 1,
              reinterpret_cast<size_t>(config->stream));
  for (int i = 0; i < shown_bytes; ++i) std::printf("%02x", static_cast<unsigned char*>(parameters[shown_parameter])[i]);
  return cudaSuccess;
}

}  // extern "C"
