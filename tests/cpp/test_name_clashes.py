"""A kernel's names and those of the C++ that it calls are each their own, even where they are spelled alike."""

from dataclasses import dataclass

import numpy as np
import pytest

import kt
from cpp.tools import STRICT, export, needs_nvcc, run
from kt import simt
from support import assert_equal, needs_nvrtc

pytestmark = needs_nvrtc

X = np.float32([1, 2, 3, 4])
TIMES = "template <int N> __device__ float times(float x) { return x * N; }\n"


def result(kernel, *constants):
    out = np.zeros_like(X)
    kernel[1](X, out, *constants)
    kernel.compile(X, out, *constants, arch="sm_90")
    return out


@pytest.mark.parametrize(
    "name, source, defines",
    [
        ("times<scale>", TIMES + "constexpr int scale = 10;", {}),
        ("TIMES", TIMES + "constexpr int scale = 10;\n#define TIMES(x) times<scale>(x)", {}),
        ("scale", "__device__ inline float scale(float x) { return x * 10; }", {}),
        ("scale::f", "namespace scale { __device__ inline float f(float x) { return x * 10; } }", {}),
        ("times<scale>", TIMES, {"scale": 10}),
        ("times<scale>", TIMES + "#define scale 10", {}),
        ("TIMES", TIMES + "constexpr int x = 10;\n#define TIMES(v) times<x>(v)", {}),
        ("times<scale + x - 1>", TIMES + "constexpr int scale = 10, x = 1;", {}),
    ],
)
def test_a_constant(name, source, defines):
    @kt.extern(source=source, name=name, defines=defines)
    def tenfold(x: kt.float32) -> kt.float32: ...

    @kt.transpile
    def k(x, out, scale: kt.Constant[int]):
        kt.store(out, (0,), tenfold(kt.load(x, (0,), (4,))) + scale)

    assert_equal(result(k, 3), X * 10 + 3)


BY_ARGUMENT = """
    struct Number { float x; __device__ operator float() const { return x; } };
    __device__ inline float act(double x) { return x * 10; }
    template <class T> __device__ float layer(float x) { return act(T{x}); }
"""


@pytest.mark.parametrize(
    "name, source",
    [
        ("act", "template <class T> __device__ T act(T x) { return x * 10; }"),
        ("act", "__device__ inline float act(float x) { return x * 10; }"),
        ("layer<Number>", BY_ARGUMENT),
    ],
)
def test_a_helper(name, source):
    @kt.extern(source=source, name=name)
    def tenfold(x: kt.float32) -> kt.float32: ...

    def act(x):
        if x > 2:
            return x + 100
        return x + 200

    @kt.transpile(block=4)
    def k(x, out):
        i = simt.index()
        out[i] = act(x[i]) + tenfold(x[i])

    assert_equal(result(k), X + np.where(X > 2, 100, 200) + X * 10)


def test_the_function_through_which_another_is_called():
    source = """
        __device__ inline float f(float x) { return x + 1; }
        template <class T> __device__ T call_f(T x) { return x * 10; }
    """

    @kt.extern(source=source)
    def f(x: kt.float32) -> kt.float32: ...

    @kt.extern(source=source, name="call_f")
    def tenfold(x: kt.float32) -> kt.float32: ...

    @kt.transpile
    def k(x, out):
        kt.store(out, (0,), tenfold(f(kt.load(x, (0,), (4,)))))

    assert_equal(result(k), (X + 1) * 10)


@dataclass(frozen=True)
class Shared:
    a: kt.float32
    b: kt.float32


def test_the_kernel_and_its_shared_memory():
    source = "struct Shared { float a, b; };\n__device__ inline float product(Shared s) { return s.a * s.b; }"

    @kt.extern(source=source, name="product")
    def multiply(s: Shared) -> kt.float32: ...

    @kt.transpile
    def product(x, out):
        total = kt.sum(kt.load(x, (0,), (1024,), padding_mode=kt.PaddingMode.ZERO))
        kt.store(out, (0,), multiply(Shared(kt.load(x, (0,), (4,)), total)))

    assert_equal(result(product), X * X.sum())


EXPORTED = """
import kt

SOURCE = "constexpr int scale = 10; template <int N> __device__ float times(float x) { return x * N; }"

@kt.extern(source=SOURCE, name="times<scale>")
def tenfold(x: kt.float32) -> kt.float32: ...

def helper(x: kt.float32) -> kt.float32:
    return tenfold(x)

@kt.transpile
def kernel(x):
    kt.store(x, (0,), tenfold(kt.load(x, (0,), (4,))))
"""


@needs_nvcc
@pytest.mark.parametrize("name, option", [("helper", "--device-function"), ("kernel", "--arg=x=float32[4]")])
def test_a_name_in_the_namespace_of_an_export(tmp_path, name, option):
    (tmp_path / "clash.py").write_text(EXPORTED)
    assert export(f"{tmp_path}/clash.py:{name}", tmp_path, "--namespace=acme", option) == 0
    use = {
        "helper": '#include "helper.cuh"\n__global__ void k(float* x) { *x = acme::helper(*x); }',
        "kernel": '#include "kernel.cu"',
    }
    (tmp_path / "main.cu").write_text(f"namespace acme {{ struct scale; }}\n{use[name]}\n")
    run("nvcc", *STRICT, "-arch=compute_80", "-ptx", tmp_path / "main.cu", "-o", tmp_path / "main.ptx")
    assert "0f41200000" in (tmp_path / "main.ptx").read_text()  # 10.0
