"""`kt emit`, `kt explain`, `kt export` and CMake on Triton functions."""

import re
import sys

import pytest

from cpp.tools import ON_A_STUB, STRICT, export, needs_cmake, needs_nvcc, run
from kt import cli
from support import ROOT

pytest.importorskip("triton")

KERNELS = """
import triton, triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

@triton.jit
def move(source, target):
    target.store([0, 0], source.load([1, 0]))

@triton.jit
def copy(x_ptr, out_ptr, n, stride, bias_ptr, BLOCK: tl.constexpr, IS_WHOLE: tl.constexpr = False):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if IS_WHOLE else offsets < n
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets * stride, mask), mask)

whole = triton.heuristics({"IS_WHOLE": lambda named: named["n"] % named["BLOCK"] == 0})
tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (512, 1024)], key=["n"])(whole(copy))
"""
EXAMPLES = ["--arg", "x_ptr,out_ptr=float16[4096]", "--arg", "n=4096", "--arg", "stride=1", "--arg", "bias_ptr=None"]
CALLS = r"""
#include <cstdio>
#include "copy.h"
#include "copy_c.h"
int main() {
  __half* const x = reinterpret_cast<__half*>(1 << 20);
  const auto call = [&](const void* from, __half* to, int n, int stride) {
    if (copy_launch(1, 1, 1, from, to, n, stride, nullptr)) std::printf("%s", kt::last_refusal());
    std::puts("");
  };
  call(x, x + 4096, 4096, 1);
  call(x, x, 32, 1);
  call(x + 1, x + 4096, 4096, 1);
  call(x, x + 4100, 4096, 1);
  call(x, x + 4096, 4088, 1);
  call(x, x + 4096, -16, 1);
  call(x, x + 4096, 4096, 2);
  call(reinterpret_cast<char*>(x) + 1, x + 4096, 4096, 1);
}
"""


@pytest.fixture
def kernels(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    return tmp_path / "kernels.py"


@pytest.mark.parametrize(
    ("name", "given", "constants"),
    [
        ("copy", ["BLOCK=256", "num_warps=2"], "BLOCK=256, IS_WHOLE=False"),
        ("tuned", [], "BLOCK=512, IS_WHOLE=True"),
        ("tuned", ["BLOCK=1024", "IS_WHOLE=False"], "BLOCK=1024, IS_WHOLE=False"),
    ],
)
def test_emit_settles_the_decorators(kernels, capsys, name, given, constants):
    assert cli.main(["emit", f"{kernels}:{name}", "--no-headers", *EXAMPLES, *(f"--arg={each}" for each in given)]) == 0
    assert constants in capsys.readouterr().out


def test_explain_writes_a_page(kernels, tmp_path):
    assert cli.main(["explain", f"{kernels}:tuned", *EXAMPLES, "-o", str(tmp_path / "page.html")]) == 0
    assert "kt::Pointer&lt;" in re.sub("<.*?>", "", (tmp_path / "page.html").read_text())


@pytest.mark.parametrize(
    ("given", "message"), [([], "2 of its 2 candidates fit"), (["--arg=BLOCK=512"], "comes from a heuristic")]
)
def test_an_export_takes_no_constant_from_an_example(kernels, tmp_path, capsys, given, message):
    assert export(f"{kernels}:tuned", tmp_path / "gen", *EXAMPLES, *given) == 2
    assert message in capsys.readouterr().err


def test_a_launcher_refuses_what_no_variant_can_take(kernels, tmp_path):
    descriptors = "source,target=TensorDescriptor.from_tensor(f16[64,64],[16,16])"
    assert export(f"{kernels}:move", tmp_path, "--arg", descriptors) == 0
    refusal = 'if (source_strides_1 != 1) return kt::refuse("move: the kernel needs source_strides_1 == 1");'
    assert refusal in (tmp_path / "move.cu").read_text()


@needs_nvcc
def test_a_launcher_tests_all_that_its_fast_variant_assumes(kernels, tmp_path):
    assert (
        export(f"{kernels}:tuned", tmp_path, *EXAMPLES, "--arg=BLOCK=512", "--arg=IS_WHOLE=False", "--c-interface") == 0
    )
    header, source = (tmp_path / "copy.h").read_text(), (tmp_path / "copy.cu").read_text()
    assert "copy(dim3 grid, const __half* x_ptr, __half* out_ptr, int n, int stride, cudaStream_t stream = 0)" in header
    assert "Pointer<const" not in source  # which would promise that nothing writes the memory
    (tmp_path / "calls.cpp").write_text(CALLS)
    sources = [tmp_path / "copy.cu", tmp_path / "calls.cpp", ROOT / "tests/cpp/stub_runtime.cpp"]
    run("nvcc", *STRICT, "-gencode=arch=compute_80,code=compute_80", *sources, *ON_A_STUB, "-o", tmp_path / "calls")
    *launched, refused = run(tmp_path / "calls").splitlines()
    assert [line.split()[0] for line in launched] == ["fast"] * 2 + ["general"] * 5
    assert refused == "copy: x_ptr is not aligned to its elements"


@needs_nvcc
@needs_cmake
def test_the_example_builds_a_program_with_no_python(tmp_path, card_arch):
    kt = [sys.executable, "-m", "kt"]
    options = [f"-Dkt_DIR={run(*kt, 'export', '--cmake-dir').strip()}", f"-DKT_COMMAND={';'.join(kt)}"]
    options += [] if card_arch else ["-DCMAKE_CUDA_ARCHITECTURES=90a-virtual"]  # which is quicker to build
    run("cmake", "-S", ROOT / "examples/triton_to_cpp", "-B", tmp_path, *options)
    assert "warning" not in run("cmake", "--build", tmp_path, "--parallel")
    assert "python" not in run("ldd", tmp_path / "layer")
    if card_arch:
        assert run(tmp_path / "layer") == "24000 of 24000 outputs are right\n231 of 231 outputs are right\n"
