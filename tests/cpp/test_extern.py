"""`kt.extern` and `kt.ptx`: kernels that call C++."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import kt
from kt import simt
from kt.runtime.sources import files
from support import assert_equal, needs_nvrtc

pytestmark = needs_nvrtc
needs_nvidia_headers = pytest.mark.skipif(
    not (importlib.util.find_spec("cuda") and files.find("cub/cub.cuh", files.nvidia_dirs())),
    reason="neither a toolkit nor NVIDIA's header wheels are installed",
)


def geo(name, **options):
    return kt.extern("geometry.cuh", name=f"geo::{name}", include_dirs=["include"], **options)


@dataclass(frozen=True)
class Vec2:
    x: kt.float32
    y: kt.float32


@dataclass(frozen=True)
class Ray:
    origin: Vec2
    kind: kt.int8
    reach: kt.float64


STRUCTS = {Vec2: "geo::Vec2", Ray: "geo::Ray"}


@geo("length", structs=STRUCTS)
def length(v: Vec2) -> float: ...
@geo("advance", structs=STRUCTS)
def advance(ray: Ray, step: float = 1.0) -> Ray: ...
@geo("split")
def split(x: float) -> tuple[int, float]: ...
@geo("power<float, 3>")
def cube(x: float) -> float: ...
@geo("width")
def double_width(x: kt.float64) -> int: ...
@geo("width")
def long_width(x: kt.int64) -> int: ...
@geo("amplify")
def amplify(x: float) -> float: ...
@geo("reverse")
def reverse(source: kt.In[kt.int32], target: kt.Array[kt.int32], n: int, i: int) -> None: ...


@kt.transpile
def on_tiles(x, out, function: kt.Constant):
    kt.store(out, (0,), function(kt.load(x, (0,), (256,))).astype(out.dtype))


@kt.transpile(block=256)
def on_threads(x, out, function: kt.Constant):
    i = simt.index()
    out[i] = out.dtype(function(x[i]))


X = np.arange(256, dtype=np.float32) / 4


def applied(function, kernel=on_tiles, x=X):
    out = np.zeros(256, np.float32)
    kernel[1](x, out, function)
    return out


def mixed(x):
    whole, rest = split(x)
    ray = advance(Ray(Vec2(x, 0.0), 2, 0.5))
    scalars = double_width(1.0) + 2 * long_width(1) + ray.kind + kt.float32(ray.reach)
    return cube(rest) * 64 + whole + length(Vec2(3 * x, 4 * x)) + ray.origin.x * ray.origin.y + scalars


@pytest.mark.parametrize("kernel", [on_tiles, on_threads], ids=["tiles", "threads"])
def test_templates_overloads_structs_and_several_results(kernel):
    assert_equal(applied(mixed, kernel), (X % 1) ** 3 * 64 + X // 1 + 5 * X - (X + 1) - 60)


def test_pointers_to_arrays_and_to_shared_memory():
    @kt.transpile(block=64)
    def twice_reversed(x: kt.In[kt.int32, int], out: kt.Out[kt.int32, int]):
        i = simt.thread_idx()
        staged = simt.shared(64, kt.int32)
        reverse(x, staged, 64, i)
        simt.sync()
        staged[i] += i
        simt.sync()
        reverse(staged, out, 64, i)

    x, out = np.arange(64, dtype=np.int32) * 100, np.zeros(64, np.int32)
    twice_reversed[1](x, out)
    assert_equal(out, x + np.arange(64)[::-1])
    with pytest.raises(kt.CompileError, match="must be contiguous"):
        twice_reversed[1](np.zeros(128, np.int32)[::2], out)


def test_inline_source_with_defines():
    @kt.extern(source="__device__ float offset(float x) { return x + AMOUNT; }", defines={"AMOUNT": 3})
    def offset(x: float) -> float: ...

    assert_equal(applied(offset), X + 3)


def test_functions_of_one_kernel_do_not_get_each_others_macros_or_headers(tmp_path):
    def declared(folder, **defines):
        (tmp_path / folder).mkdir(exist_ok=True)
        text = f"#pragma once\n#ifndef K\n#define K {len(folder)}\n#endif\n__device__ float f(float) {{ return K; }}"
        (tmp_path / folder / "f.cuh").write_text(text)

        @kt.extern(tmp_path / folder / "f.cuh", defines=defines)
        def f(x: float) -> float: ...

        return f

    def total(f, g):
        return applied(lambda x: f(x) + g(x))

    assert (total(declared("a", K=2), declared("a", K=2)) == 4).all()
    for first in (declared("a", K=3), declared("a")):
        with pytest.raises(kt.CompileError, match="uses the macro K, but another function .* `#define K 2`"):
            total(first, declared("a", K=2))
    with pytest.raises(kt.CompileError, match="bb/f.cuh is hidden by a header of the same name"):
        total(declared("a"), declared("bb"))


def test_an_exported_cubin_can_call_inline_source(tmp_path):
    @kt.extern(source="__device__ float offset(float x) { return x + AMOUNT; }", defines={"AMOUNT": 3})
    def offset(x: float) -> float: ...

    @kt.transpile
    def kernel(x):
        kt.store(x, 0, offset(kt.load(x, 0, 8)))

    convention = kt.compilation.CallingConvention.cutile_python_v3()
    signature = kt.compilation.KernelSignature.from_kernel_args(kernel, (X,), convention, symbol="shifted")
    kt.compilation.export_kernel(kernel, [signature], tmp_path / "k.cubin", gpu_code="sm_90", output_format="cubin")
    assert b".text.shifted\0" in (tmp_path / "k.cubin").read_bytes()


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: kt.extern("__device__ float f(float x) { return x; }"), "as source="),
        (lambda: kt.extern(source=Path("f.cuh")), "give a file as the first argument"),
        (lambda: kt.extern("f.cuh", name="f(float)"), "not a C.. name"),
        (lambda: kt.load_cuda("__global__ void f() {}"), "save it in a .cu file"),
        (lambda: kt.load_cuda(None), "must be a path"),
        (lambda: kt.load_cuda("legacy.cu", include_dirs=[1]), "each of include_dirs must be a path"),
        (lambda: kt.load_cuda("legacy.cu", defines={"FOLDER": "C:\\"}), "cannot be a macro"),
    ],
)
def test_a_mistaken_declaration(mistake, message):
    with pytest.raises(kt.Error, match=message):
        mistake()


def test_a_function_from_another_file(tmp_path):
    (tmp_path / "other.cu").write_text(
        '#include "geometry.cuh"\n__device__ float geo::defined_elsewhere(float x) { return -x; }'
    )

    def declared(**options):
        @geo("defined_elsewhere", **options)
        def negate(x: float) -> float: ...

        return negate

    assert_equal(applied(declared(link=[tmp_path / "other.cu"])), -X)
    with pytest.raises(kt.CompileError, match="link="):
        applied(declared())


def test_a_constant_reaches_kernels_loaded_before_and_after():
    assert_equal(applied(amplify), X)
    kt.set_constant(amplify, "geo::gain", 3)
    assert_equal(applied(amplify), 3 * X)
    assert_equal(applied(amplify, on_threads), 3 * X)


def test_editing_an_included_header_recompiles(tmp_path):
    (tmp_path / "outer.cuh").write_text('#include "inner.cuh"\n__device__ float f(float x) { return x * kFactor; }')
    for factor in (2, 5):
        (tmp_path / "inner.cuh").write_text(f"constexpr float kFactor = {factor};")

        @kt.extern(tmp_path / "outer.cuh")
        def f(x: float) -> float: ...

        assert_equal(applied(f), factor * X)


@pytest.mark.parametrize(
    "signature", ["float f(double x)", "double f(float x)", "float f(int x)", "float f(float x, float y)"]
)
def test_a_declaration_that_disagrees_does_not_compile(signature):
    @kt.extern(source=f"__device__ {signature} {{ return x; }}")
    def f(x: float) -> float: ...

    with pytest.raises(kt.CompileError, match="exact types") as caught:
        applied(f)
    assert "@kt.extern(source=f" in str(caught.value) and not isinstance(caught.value, kt.TileInternalError)


def test_a_struct_that_is_laid_out_otherwise_does_not_compile():
    @kt.extern(source="struct Vec2 { float y, x; };\n__device__ float f(Vec2 v) { return v.x; }")
    def f(v: Vec2) -> float: ...

    with pytest.raises(kt.CompileError, match="not laid out as its dataclass"):
        applied(lambda x: f(Vec2(x, x)))


def test_an_error_in_a_header_cites_it_and_the_declaration(tmp_path):
    (tmp_path / "broken.cuh").write_text("\n\n__device__ float f(float x) { return y; }")

    @kt.extern(tmp_path / "broken.cuh")
    def f(x: float) -> float: ...

    with pytest.raises(kt.CompileError) as caught:
        applied(f)
    assert f"{tmp_path}/broken.cuh(3): error" in str(caught.value) and "@kt.extern(tmp_path" in str(caught.value)


def test_misuse_in_python():
    @geo("amplify")
    def untyped(x): ...

    with pytest.raises(kt.CompileError, match="needs an annotation"):
        applied(untyped)
    with pytest.raises(kt.CompileError, match="only be called in a kernel"):
        cube(1.0)
    with pytest.raises(kt.CompileError, match="argument `x` of `cube`"):
        applied(cube, x=X.astype(np.float64))
    with pytest.raises(kt.CompileError, match="missing a required argument"):
        applied(lambda x: cube())


@kt.ptx("brev.b32 %0, %1;")
def reversed_bits(x: kt.uint32) -> kt.uint32: ...
@kt.ptx("neg.f16 %0, %2; abs.f16 %1, %2;")
def signs(x: kt.float16) -> tuple[kt.float16, kt.float16]: ...
@kt.extern("cuda_fp16.h", name="__hmul")
def half_product(x: kt.float16, y: kt.float16) -> kt.float16: ...
@kt.extern("cuda_bf16.h", name="__bfloat162float")
def widened(x: kt.bfloat16) -> float: ...


def through_ptx(x):
    negated, absolute = signs(x.astype(kt.float16))
    return (negated + absolute + absolute).astype(kt.float32) + (reversed_bits(kt.uint32(1)) >> 31).astype(kt.float32)


def through_halves(x):
    return half_product(x.astype(kt.float16), 2.0).astype(kt.float32) + widened(x.astype(kt.bfloat16))


SORT = """
#include <cstdint>
#include <cub/cub.cuh>
__device__ void sort_block(const int* in, int* out) {
  using Sort = cub::BlockRadixSort<int, 128, 4>;
  __shared__ Sort::TempStorage storage;
  const int start = (blockIdx.x * 128 + threadIdx.x) * 4;
  int keys[4];
  for (int i = 0; i < 4; ++i) keys[i] = in[start + i];
  Sort(storage).Sort(keys);
  for (int i = 0; i < 4; ++i) out[start + i] = keys[i];
}
"""
RANDOM = """
#include <cuda/std/bit>
#include <curand_kernel.h>
__device__ float draw(float x) {
  curandStatePhilox4_32_10_t state;
  curand_init(1, cuda::std::bit_cast<unsigned>(x), 0, &state);
  return curand_uniform(&state);
}
"""


@kt.extern(source=SORT)
def sort_block(keys: kt.In[kt.int32], out: kt.Array[kt.int32]) -> None: ...
@kt.extern(source=RANDOM)
def draw(x: float) -> float: ...


@kt.transpile(block=128)
def sort_rows(keys, out):
    sort_block(keys, out)


def test_ptx_compiles_and_the_cpu_says_that_it_cannot_run_it(monkeypatch):
    assert "brev.b32" in on_tiles.emit(X, X.copy(), through_ptx, stage="ptx")
    monkeypatch.setenv("KT_BACKEND", "cpu")
    with pytest.raises(kt.TileUnsupportedFeatureError, match="cannot run on the CPU"):
        applied(through_ptx)


@needs_nvidia_headers
def test_nvidias_headers_compile():
    keys = np.zeros(512, np.int32)
    assert "bar" in sort_rows.emit(keys, keys.copy(), stage="ptx")
    assert "mul.f16" in on_tiles.emit(X, X.copy(), through_halves, stage="ptx")


@pytest.mark.gpu
def test_ptx_runs():
    assert_equal(applied(through_ptx), X + 1)


@pytest.mark.gpu
@needs_nvidia_headers
def test_cub_sorts():
    keys = np.random.default_rng(0).integers(-(2**31), 2**31, 3 * 512).astype(np.int32)
    out = np.zeros_like(keys)
    sort_rows[3](keys, out)
    assert_equal(out.reshape(3, 512), np.sort(keys.reshape(3, 512)))


@pytest.mark.gpu
@needs_nvidia_headers
def test_cudas_half_types_run():
    assert_equal(applied(through_halves), 3 * X)


@pytest.mark.gpu
@needs_nvidia_headers
def test_curand_runs():
    if not files.find("curand_kernel.h", files.nvidia_dirs()):
        pytest.skip("cuRAND's headers are not installed")
    assert 0.4 < applied(draw).mean() < 0.6


OVERLOADS = """
struct Cell { double value; int count; };
struct Fuller { double value; int count; int hidden; };
template <class T> __device__ float which(T) { return -1; }
__device__ inline float which(float) { return 1; }
__device__ inline float which(long) { return 2; }
__device__ inline Cell grown(Cell cell) { return {cell.value + 1, cell.count * 2}; }
__device__ inline void halves(long n, long& low, int* high) { low = n % 2, *high = int(n / 2); }
__device__ inline float peek(Fuller cell) { return cell.hidden; }
"""


@dataclass(frozen=True)
class Cell:
    value: kt.float64
    count: kt.int32


@kt.extern(source=OVERLOADS, name="which")
def which_float(x: float) -> float: ...
@kt.extern(source=OVERLOADS, name="which")
def which_int(x: int) -> float: ...
@kt.extern(source=OVERLOADS, name="which")
def which_long(x: kt.int64) -> float: ...
@kt.extern(source=OVERLOADS)
def halves(n: kt.int64) -> tuple[kt.int64, int]: ...
@kt.extern(source=OVERLOADS)
def grown(cell: Cell) -> Cell: ...
@kt.extern(source=OVERLOADS, structs={Cell: "Fuller"})
def peek(cell: Cell) -> float: ...


def test_a_template_does_not_hide_an_overload_nor_an_array_of_structs_the_struct():
    @kt.transpile(block=1)
    def kernel(cells: kt.Array[Cell, int], out):
        cells[0] = grown(cells[0])
        out[0], out[1] = which_float(out[0]), which_int(3)
        out[2], out[3] = halves(7)

    cells, out = np.array([(1, 2)], np.dtype([("value", "f8"), ("count", "i4")], align=True)), np.zeros(4, np.float32)
    kernel[1](cells, out)
    assert cells.tolist() == [(2, 4)] and out.tolist() == [1, -1, 1, 3]


@pytest.mark.parametrize(
    "call, message", [(lambda: which_long(1), "would deduce"), (lambda: peek(Cell(1.0, 2)), "not laid out as")]
)
def test_what_would_reach_the_wrong_overload_or_an_unset_field_does_not_compile(call, message):
    @kt.transpile(block=1)
    def kernel(out):
        out[0] = call()

    with pytest.raises(kt.CompileError, match=message):
        kernel[1](np.zeros(1, np.float32))


@dataclass(frozen=True)
class Span:
    low: kt.float32
    high: kt.float32


@kt.extern(source="struct Span { float low, high; }; __device__ inline void widen(Span* s, int i) { s[i].high += 1; }")
def widen(spans: kt.Array[Span], i: kt.int32) -> None: ...


@kt.transpile(block=2)
def widen_all(spans: kt.Out[Span, int]):
    widen(spans, simt.index())


def test_a_pointer_to_structs():
    spans = np.ones(2, [("low", "f4"), ("high", "f4")])
    widen_all[1](spans)
    assert spans.tolist() == [(1, 2), (1, 2)]


def test_checked_mode_takes_shared_memory_as_written_only_if_cpp_could_write_it(monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")
    monkeypatch.setenv("KT_BACKEND", "cpu")

    @kt.extern(source="__device__ inline void copy(const float* from, float* to, int i) { to[i] = i; }")
    def copy(source: kt.In[kt.float32], to: kt.Array[kt.float32], i: kt.int32) -> None: ...

    @kt.transpile(block=7)
    def kernel(out, READS_SOURCE: kt.Constant[bool]):
        i, source, to = simt.index(), simt.shared(7, kt.float32), simt.shared(7, kt.float32)
        copy(source, to, i)
        out[i] = source[i] if READS_SOURCE else to[i]

    kernel[1](out := np.zeros(7, np.float32), False)
    assert_equal(out, np.arange(7, dtype=np.float32))
    with pytest.raises(kt.Error, match="nothing has written"):
        kernel[1](out, True)
