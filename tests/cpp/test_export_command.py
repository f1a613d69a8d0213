"""`kt export` itself: what it writes, what it refuses, and helpers as device functions."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import kt
from cpp.tools import export, run
from support import needs_nvrtc

KERNELS = Path(__file__).with_name("exported.py")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_output_is_the_same_in_every_process_and_folder(tmp_path):
    for seed in "12":
        (tmp_path / seed).mkdir()
        (tmp_path / seed / "k.py").write_text(KERNELS.read_text())
        settings = {"PYTHONHASHSEED": seed, "KT_CACHE_DIR": str(tmp_path / f"cache{seed}")}
        command = ["export", tmp_path / seed / "k.py:matmul", "--arg", "TM=64", "-o", tmp_path / f"out{seed}"]
        run(sys.executable, "-m", "kt", *command, env=os.environ | settings)
    assert Path("matmul.cu") in contents(tmp_path / "out1")
    assert contents(tmp_path / "out1") == contents(tmp_path / "out2")


def test_check_fails_when_the_output_is_stale(tmp_path, capsys):
    assert export(f"{KERNELS}:scale", tmp_path, "--check") == 1 and contents(tmp_path) == {}
    assert export(f"{KERNELS}:scale", tmp_path) == 0
    assert export(f"{KERNELS}:scale", tmp_path, "--check") == 0
    capsys.readouterr()
    assert export(f"{KERNELS}:scale", tmp_path, "--check", "--arg", "TILE=512") == 1
    assert "scale.h, scale.cu" in capsys.readouterr().err


def test_check_takes_the_line_ends_that_git_may_have_made(tmp_path):
    assert export(f"{KERNELS}:scale", tmp_path) == 0
    for path, content in contents(tmp_path).items():
        (tmp_path / path).write_bytes(content.replace(b"\n", b"\r\n"))
    assert export(f"{KERNELS}:scale", tmp_path, "--check") == 0


def test_a_hand_written_file_is_never_replaced(tmp_path, capsys):
    (tmp_path / "scale.cu").write_text("// mine\n")
    assert export(f"{KERNELS}:scale", tmp_path) == 1
    assert "kt did not write it" in capsys.readouterr().err and contents(tmp_path) == {Path("scale.cu"): b"// mine\n"}


@needs_nvrtc
@pytest.mark.parametrize(
    "arguments, message",
    [
        ("noise", "would hide the noise.h that it includes"),
        ("clear --arg x=f32[4]", "`clear` is C++ already"),
        ("sample --device-function", "only declares C++ or PTX"),
        ("loud --device-function", "tiles or prints"),
    ],
)
def test_what_cannot_be_exported_is_named(arguments, message, tmp_path, capsys):
    (tmp_path / "noise.h").write_text("__device__ float sample() { return 1; }\n__global__ void clear(float* x) {}\n")
    (tmp_path / "k.py").write_text(
        "import kt\nclear = kt.load_cuda('noise.h').kernel('clear', block=1)\n"
        "@kt.extern('noise.h')\ndef sample() -> float: ...\n"
        "def loud(x: float) -> float:\n    print(x)\n    return x\n"
        "@kt.transpile(block=1)\ndef noise(out: kt.Out[kt.float32, int]):\n    out[0] = sample()\n"
    )
    name, *options = arguments.split()
    assert export(tmp_path / f"k.py:{name}", tmp_path / "out", *options) != 0
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_header_documents_a_typed_launcher(tmp_path):
    assert export(f"{KERNELS}:scale", tmp_path, "--name", "times") == 0
    header = " ".join((tmp_path / "times.h").read_text().split())
    assert "Multiplies each element" in header and "inline constexpr int TILE = 256;" in header
    parameters = "kt::Array<const float, 2> x, kt::Array<float, 2> out, float factor, cudaStream_t stream = 0"
    assert f"cudaError_t times(dim3 grid, {parameters});" in header


def test_a_hint_and_a_grid_of_the_callers(tmp_path):
    assert export(f"{KERNELS}:odd_grid", tmp_path, "--explicit-grid", "--arg", "occupancy=2") == 0
    assert "odd_grid(dim3 grid" in (tmp_path / "odd_grid.h").read_text()
    assert "__launch_bounds__(32, 2)" in (tmp_path / "odd_grid.cu").read_text()


def test_a_thread_kernels_contracts_are_checked(tmp_path):
    assert export(f"{KERNELS}:count", tmp_path) == 0
    source = (tmp_path / "count.cu").read_text()
    assert source.count("__device__ inline void bump") == 1
    for test in ("blocks.x * 256 > kt::kInt32Max", "blocks.y > 1", "!kt::is_contiguous(totals, 0)"):
        assert f"if ({test}) return kt::refuse" in source


def test_a_struct_that_the_called_cpp_declares_too_needs_a_namespace(tmp_path, capsys):
    kernel = KERNELS.with_name("test_extern.py:widen_all")
    assert export(kernel, tmp_path) != 0
    assert "would declare `Span`" in capsys.readouterr().err
    assert export(kernel, tmp_path, "--namespace", "acme") == 0


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("matmul", [], 'name one, as in --arg "TM=64" --arg "TN=64"'),
        ("odd_grid", [], "--explicit-grid"),
        ("scale", ["--namespace", "acme::class"], "`class` cannot be a name in C++"),
        ("scale", ["--name", "../up"], "cannot be a name in C++"),
        ("scale", ["--device-function"], "no plain function `scale`"),
        ("smooth", ["--device-function", "--arg", "x=float32[4]"], "is an array"),
    ],
)
def test_refusals(name, options, message, tmp_path, capsys):
    assert export(f"{KERNELS}:{name}", tmp_path, *options) != 0
    assert message in capsys.readouterr().err and contents(tmp_path) == {}


@needs_nvrtc
def test_a_hand_written_kernel_includes_exported_helpers(tmp_path):
    for name in ("smooth", "divide"):
        assert export(f"{KERNELS}:{name}", tmp_path / name, "--device-function", "--namespace", "py") == 0
    (tmp_path / "user.cu").write_text("""
        #include "divide/divide.cuh"
        #include "smooth/smooth.cuh"
        __global__ void use(float* ramp, int* parts, int a) {
          ramp[threadIdx.x] = py::smooth(threadIdx.x, 2.0f, 0);
          if (threadIdx.x == 0) py::divide(a, 2, parts[0], parts[1]);
        }""")
    ramp, parts = np.zeros(4, np.float32), np.zeros(2, np.int32)
    kt.load_cuda(tmp_path / "user.cu").kernel("use", block=4)[1](ramp, parts, -7)
    assert ramp.tolist() == [0, 0.25, 0.5, 1] and parts.tolist() == [-4, 1]
