"""An exported launcher that takes lists, called through its C interface: on a stub of the runtime, and on a GPU."""

import ctypes
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import kt
from cpp.tools import ON_A_STUB, STRICT, export, needs_nvcc, run

pytestmark = needs_nvcc

# Stands in for the runtime. It copies what `write_table` would, and leaves the last kernel's name and first table.
STUB = r"""
#include <cuda_runtime_api.h>
#include <cstdlib>
#include <cstring>
#include <map>
static std::map<const void*, const char*>& names() { static std::map<const void*, const char*> all; return all; }
extern "C" {
const char* launched;
int blocks, live;
char table[1 << 16];
void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFunction(void**, const char* function, char*, const char* name) { names()[function] = name; }
void __cudaRegisterFatBinaryEnd() {} void __cudaUnregisterFatBinary() {} void __cudaInitModule() {}
void __cudaPopCallConfiguration() {} void __cudaGetKernel() {} void __cudaLaunchKernel() {} void __cudaRegisterVar() {}
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return *value = 65536, cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void*) { return *found = {}, cudaSuccess; }
cudaError_t cudaMallocAsync(void** at, size_t bytes, cudaStream_t) { return ++live, *at = malloc(bytes), cudaSuccess; }
cudaError_t cudaFreeAsync(void* at, cudaStream_t) { return --live, free(at), cudaSuccess; }
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** given) {
  launched = names().at(function), blocks = config->gridDim.x;
  const size_t item_bytes = strstr(launched, "Strided") ? 32 : 24;
  if (strstr(launched, "write_table")) memcpy(*(void**)given[1], given[0], config->blockDim.x * item_bytes);
  else memcpy(table, *(void**)given[0], ((int*)given[0])[2] * item_bytes);
  return cudaSuccess;
}
}
"""


@kt.transpile(grid=lambda p: len(p.totals))
def add_each(totals: list[kt.Out[kt.float32, int, Literal[8]]], parts, bias: kt.In[kt.float32, int]):
    total = totals[kt.bid(0)]
    part = kt.load(parts[kt.bid(0)], (0, 0), (16, 8)) + kt.load(bias, (0,), (8,))
    kt.store(total, (0, 0), kt.load(total, (0, 0), (16, 8)) + part)


def built(folder, *options):
    examples = ["--arg", "totals,parts=[float32[16,8]]", "--namespace", "acme", "--c-interface"]
    assert export(f"{Path(__file__)}:add_each", folder, *examples) == 0
    run("nvcc", *STRICT, "-shared", "-Xcompiler=-fPIC", folder / "add_each.cu", *options, "-o", folder / "add_each.so")
    library = ctypes.CDLL(str(folder / "add_each.so"))
    library.acme_add_each_launch_last_refusal.restype = ctypes.c_char_p
    return library


def launch(library, totals, parts, bias, stream=0):
    """Each array is an address, a shape and strides. Return the reason for a refusal, if there is one."""

    def packed(numbers):
        return (ctypes.c_int64 * len(numbers))(*numbers)

    def listed(arrays):
        return len(arrays), *(packed(np.ravel([array[k] for array in arrays]).astype(int)) for k in range(3))

    arguments = *listed(totals), *listed(parts), ctypes.c_void_p(bias), packed([8]), None, ctypes.c_void_p(stream)
    return library.acme_add_each_launch(*arguments) and library.acme_add_each_launch_last_refusal().decode()


def test_on_a_stub_of_the_runtime(tmp_path):
    (tmp_path / "stub.cpp").write_text(STUB)
    stub = *ON_A_STUB, tmp_path / "stub.cpp"
    library = built(tmp_path, "-gencode=arch=compute_75,code=compute_75", *stub)
    totals, parts = ([(start + 1024 * k, (k % 17, 8), (8, 1)) for k in range(400)] for start in (1 << 20, 1 << 30))

    def variant(totals, parts, bias=1 << 40):
        refusal = launch(library, totals, parts, bias)
        assert ctypes.c_int.in_dll(library, "live").value == 0
        return refusal or ("general" if b"general" in ctypes.c_char_p.in_dll(library, "launched").value else "fast")

    assert variant(totals, parts) == variant(totals, parts[1:2] * 400) == "fast"
    table = np.frombuffer((ctypes.c_char * 9600).in_dll(library, "table"), "u8, 2i4, 2i4")
    assert [(at, tuple(shape), tuple(strides)) for at, shape, strides in table] == totals
    assert ctypes.c_int.in_dll(library, "blocks").value == 400 // 8  # blocks to a CTA
    assert variant(totals, [*parts[:-1], (4, (1, 8), (8, 1))]) == "general"
    assert variant([(1024, (4, 8), (16, 1)), (1056, (4, 8), (16, 1))], parts) == "fast"  # these only interleave
    assert "totals must hold" in variant([], parts)
    assert "totals must not overlap itself" in variant([*totals, totals[5]], parts)
    assert "totals must not overlap parts" in variant(totals, [*parts, totals[390]])
    assert "totals must not overlap bias" in variant(totals, parts, bias=totals[3][0])
    assert "shape[1] of each array of totals must equal 8" in variant([*totals, (64, (1, 4), (4, 1))], parts)


def check_on_gpu(library, torch):
    def described(tensors):
        return [(each.data_ptr(), each.shape, each.stride()) for each in tensors]

    for skip in (0, 1):  # the second is misaligned
        totals, parts = ([torch.randn(k % 17, 12, device="cuda")[:, skip : 8 + skip] for k in range(400)] for _ in "ab")
        bias, graph = torch.randn(8, device="cuda"), torch.cuda.CUDAGraph()
        wanted = torch.cat(totals) + 3 * (torch.cat(parts) + bias)
        arguments = library, described(totals), described(parts), bias.data_ptr()
        assert not launch(*arguments)
        with torch.cuda.graph(graph):
            assert not launch(*arguments, torch.cuda.current_stream().cuda_stream)
        graph.replay(), graph.replay()
        torch.testing.assert_close(torch.cat(totals), wanted)


@pytest.mark.gpu
def test_on_a_gpu_and_in_a_graph(tmp_path, card_arch):
    check_on_gpu(built(tmp_path, f"-arch=sm_{card_arch}"), pytest.importorskip("torch"))
