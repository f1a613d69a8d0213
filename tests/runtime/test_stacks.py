"""A recursive kernel gets the stack that its `recursion_limit` needs, however it is launched."""

import ctypes
import io
import re
from pathlib import Path

import numpy as np
import pytest
from fake_cuda import FIRST_CONTEXT

import kt
from cpp.tools import ON_A_STUB, STRICT, STUB_RUNTIME, export, needs_nvcc, run
from kt import compilation, simt
from support import needs_nvrtc

pytestmark = needs_nvrtc

LEVEL_BYTES = 256  # of the local array alone


def scramble(n: kt.int32) -> kt.int32:
    kept = simt.local(LEVEL_BYTES // 4, kt.int32)
    kept[n % 64] = n
    return n + kept[scramble(n - 1) % 64] if n else 0


@kt.transpile(block=1, recursion_limit=50)
def descend(x: kt.Out[kt.int32, int]):
    x[0] = scramble(x[0])


def test_the_limit_of_the_context_rises_and_never_falls(fake_gpu):
    descend[1](np.int32([9]))
    reserved = fake_gpu.stack_bytes[FIRST_CONTEXT]
    assert 50 * LEVEL_BYTES < reserved < 100 * LEVEL_BYTES
    descend.replace_hints(recursion_limit=10)[1](np.int32([9]))
    assert fake_gpu.stack_bytes == {FIRST_CONTEXT: reserved}


def test_a_stack_that_the_gpu_lacks_is_refused(fake_gpu):
    with pytest.raises(kt.LaunchError, match=r"recursion_limit=5000, `descend` needs \d+ bytes of stack"):
        descend.replace_hints(recursion_limit=5000)[1](np.int32([9]))
    assert not fake_gpu.launches


def test_an_exported_cubin_says_what_it_needs():
    convention = compilation.CallingConvention.cutile_python_v1()
    signature = compilation.KernelSignature.from_kernel_args(descend, (np.int32([9]),), convention)
    (exported,) = compilation.export_kernel(descend, [signature], io.BytesIO(), gpu_code="sm_80", output_format="cubin")
    assert 50 * LEVEL_BYTES < exported.stack_bytes < 100 * LEVEL_BYTES


@needs_nvcc
def test_an_exported_launcher_reserves_the_frames_of_nvcc(tmp_path):
    assert export(f"{Path(__file__)}:descend", tmp_path, "--namespace", "acme", "--c-interface") == 0
    (tmp_path / "stub.cpp").write_text(STUB_RUNTIME)
    flags = "-shared", "-Xcompiler=-fPIC", *ON_A_STUB, "-Xptxas=-v,--suppress-stack-size-warning", "-arch=sm_80"
    log = run("nvcc", *STRICT, *flags, tmp_path / "descend.cu", tmp_path / "stub.cpp", "-o", tmp_path / "descend.so")
    library = ctypes.CDLL(str(tmp_path / "descend.so"))
    assert library.acme_descend_launch(1, 1, 1, ctypes.c_void_p(1 << 20), (ctypes.c_int64 * 1)(1), None, None) == 0
    frame = max(map(int, re.findall(r"(\d+) bytes stack frame", log)))
    assert ctypes.c_int.in_dll(library, "stack_bytes").value > 50 * frame > 50 * LEVEL_BYTES
