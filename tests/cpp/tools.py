"""What the tests of C++ share."""

import shutil
import subprocess

import pytest

from kt import cli

needs_nvcc = pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not installed")
needs_cmake = pytest.mark.skipif(shutil.which("cmake") is None, reason="CMake is not installed")

STRICT = ["-std=c++17", "-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]
# Without the last flag a library would call the real runtime, if PyTorch has loaded that.
ON_A_STUB = ["-cudart=none", "--no-device-link", "-Xlinker=-Bsymbolic"]

# Stands in for a runtime with 4 SMs of 100,000 bytes, and leaves what the last launch asked for.
STUB_RUNTIME = r"""
#include <cuda_runtime_api.h>
extern "C" {
int blocks, shared_bytes, cooperative, allowed = 48 * 1024, stack_limit = 1024, stack_bytes;
void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFunction() {} void __cudaRegisterFatBinaryEnd() {} void __cudaUnregisterFatBinary() {}
void __cudaInitModule() {} void __cudaPopCallConfiguration() {} void __cudaGetKernel() {} void __cudaLaunchKernel() {}
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute == cudaDevAttrMultiProcessorCount ? 4 : 100000, cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int bytes) { return allowed = bytes, cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void*) { return *found = {}, cudaSuccess; }
cudaError_t cudaDeviceGetLimit(size_t* bytes, cudaLimit) { return *bytes = stack_limit, cudaSuccess; }
cudaError_t cudaDeviceSetLimit(cudaLimit, size_t bytes) { return stack_limit = int(bytes), cudaSuccess; }
cudaError_t cudaOccupancyMaxActiveClusters(int*, const void*, const cudaLaunchConfig_t*) { return cudaErrorUnknown; }
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, const void*, int, size_t bytes) {
  return *count = int(bytes) > allowed ? 0 : 100000 / int(bytes), cudaSuccess;
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void*, void**) {
  blocks = config->gridDim.x, shared_bytes = int(config->dynamicSmemBytes), stack_bytes = stack_limit;
  const cudaLaunchAttribute* first = config->attrs;
  cooperative = config->numAttrs == 1 && first->id == cudaLaunchAttributeCooperative && first->val.cooperative;
  return shared_bytes > allowed ? cudaErrorInvalidValue : cudaSuccess;
}
}
"""


def run(*command, **options):
    """Run a program that must succeed, and return all that it printed."""
    words = list(map(str, command))
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def export(selector, folder, *options):
    return cli.main(["export", str(selector), "-o", str(folder), *options])
