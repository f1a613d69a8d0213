"""A kernel that waits for another kernel or the host must not take its arrays to be constant."""

import re

import numpy as np
import pytest

import kt
from cpp.tools import STRICT, export, needs_nvcc, run
from kt import simt
from support import needs_nvrtc

ACQUIRE, RELEASE, RELAXED = kt.MemoryOrder.ACQUIRE, kt.MemoryOrder.RELEASE, kt.MemoryOrder.RELAXED
Floats, Flags = kt.ArrayLike(kt.float32, (1024,)), kt.ArrayLike(kt.int32, (8,))


def wait(flag):
    kt.grid_dependency_control_wait()


def wait_in_a_branch(flag):
    if kt.bid(0) < len(flag):
        wait(flag)


def wait_in_a_loop(flag):
    for _ in range(len(flag)):
        wait(flag)


def tile_spin(flag):
    while kt.load(flag, 0, (), memory_order=ACQUIRE, memory_scope=kt.MemoryScope.SYS) == 0:
        pass


def tile_spin_by_addition(flag):
    while kt.atomic_add(flag, 0, 0) == 0:
        pass


def thread_spin(flag):
    while simt.atomic_load(flag, 0, memory_order=ACQUIRE) == 0:
        pass


def thread_poll(flag):
    while simt.atomic_load(flag, 0) == 0:
        pass


def thread_fence(flag):
    while simt.atomic_or(flag, 0, 0) == 0:
        pass
    simt.fence()


@kt.ptx("griddepcontrol.wait; mov.b32 %0, %1;")
def ptx_wait(x: kt.int32) -> kt.int32: ...


@kt.extern(source='__device__ void cpp_wait() { asm volatile("griddepcontrol.wait;" ::: "memory"); }')
def cpp_wait() -> None: ...


@kt.extern(source="__device__ int twice(int x) { return 2 * x; }  // needs no asm")
def twice(x: kt.int32) -> kt.int32: ...


@kt.ptx("brev.b32 %0, %1;")
def reversed_bits(x: kt.int32) -> kt.int32: ...


def in_tiles(step):
    @kt.transpile
    def consume(flag, x: kt.In, w: kt.In, out: kt.Out):
        total = kt.sum(kt.load(w, 0, 1024))
        step(flag)
        at = kt.arange(128, dtype=kt.int32)
        kt.store(out, 0, (kt.load(x, 0, 128) + kt.gather(x[:128], 127 - at) + x[kt.bid(0)]) * total)

    return consume


def in_threads(step):
    @kt.transpile(block=128)
    def consume(flag, x: kt.In, w: kt.In, out: kt.Out):
        i = simt.index()
        out[i] = w[i]
        step(flag)
        out[i] *= (x[i] + simt.load_vector(x, i // 4, 4)[0] + x[0]) * 1024

    return consume


WAITS = [
    *((model, step) for model in (in_tiles, in_threads) for step in (wait, wait_in_a_branch, wait_in_a_loop)),
    *((in_tiles, step) for step in (tile_spin, tile_spin_by_addition)),
    *((in_threads, step) for step in (thread_spin, thread_poll, thread_fence)),
    (in_threads, lambda flag: ptx_wait(1)),
    (in_threads, lambda flag: cpp_wait()),
]
SIGNALS = [
    (in_tiles, lambda flag: kt.atomic_add(flag, 0, 1)),
    (in_threads, lambda flag: simt.atomic_store(flag, 0, 1, memory_order=RELEASE)),
]
NEITHER = [
    (in_tiles, lambda flag: kt.grid_dependency_control_launch_dependents()),
    (in_tiles, lambda flag: kt.atomic_add(flag, kt.arange(8, dtype=kt.int32), 1)),
    (in_tiles, lambda flag: kt.store(flag, 1, kt.atomic_add(flag, 0, 1, memory_order=RELAXED))),
    (in_threads, lambda flag: simt.atomic_add(flag, 1, simt.atomic_add(flag, 0, 1))),
    (in_threads, lambda flag: (simt.sync(), simt.fence(kt.MemoryScope.BLOCK))),
    (in_threads, lambda flag: simt.atomic_load(simt.shared(1, kt.int32), 0, memory_order=ACQUIRE)),
    (in_threads, lambda flag: simt.atomic_add(flag, 0, twice(reversed_bits(1)))),
]


def ptx_of(kernel):
    return kernel.emit(Flags, Floats, Floats, Floats, arch="sm_90", stage="ptx")


@needs_nvrtc
@pytest.mark.parametrize("model, step", WAITS + SIGNALS)
def test_no_load_is_non_coherent(model, step):
    assert "ld.global.nc" not in ptx_of(model(step))


@needs_nvrtc
@pytest.mark.parametrize("model, step", NEITHER)
def test_other_kernels_keep_their_non_coherent_loads(model, step):
    assert "ld.global.nc" in ptx_of(model(step))


@pytest.mark.parametrize(
    "inner, is_constant",
    [
        ("#include <cmath>\n#include <float.h>\n/* volatile */", True),
        ('#include "outer.cuh"', True),
        ("#define WAIT __threadfence_system()", False),
        ('const char* url = "//"; __device__ int poll(volatile int* flag) { return *flag; }', False),
        ("#include <cooperative_groups.h>", False),
        ("#include CHOSEN_HEADER", False),
    ],
)
def test_the_headers_that_a_function_includes_count(tmp_path, inner, is_constant):
    (tmp_path / "inner.cuh").write_text(f"#pragma once\n{inner}\n")
    (tmp_path / "outer.cuh").write_text('#pragma once\n#include "inner.cuh"\n__device__ void step() {}\n')

    @kt.extern(tmp_path / "outer.cuh")
    def step() -> None: ...

    source = in_threads(lambda flag: step()).emit(Flags, Floats, Floats, Floats, standalone=False)
    assert ("kt::Global<const float" in source) == is_constant


@kt.transpile
def product(a: kt.In, b: kt.In, c: kt.Out, PLACE: kt.Constant[str]):
    acc = kt.zeros((64, 64), kt.float32)
    if PLACE == "before":
        kt.grid_dependency_control_wait()
    for k in range(kt.cdiv(a.shape[1], 64)):
        if PLACE == "inside":
            kt.grid_dependency_control_wait()
        acc = kt.mma(kt.load(a, (0, k), (64, 64)), kt.load(b, (k, 0), (64, 64)), acc)
    kt.store(c, (0, 0), acc)


@needs_nvrtc
@pytest.mark.parametrize("arch, place", [("sm_90", "inside"), ("sm_100", "inside")])
def test_no_pipeline_runs_ahead_of_a_wait(arch, place):
    a, c = kt.ArrayLike(kt.float16, (512, 512)), kt.ArrayLike(kt.float32, (64, 64))
    before, _, after = product.emit(a, a, c, place, arch=arch, stage="ptx").partition("griddepcontrol.wait")
    assert after and not re.search(r"ld\.global|cp\.async", before)
    assert not re.search(r"ld\.global\.nc|cp\.async\.bulk.*mbarrier", after)  # no producer, which would not have waited


def test_a_producer_loads_nothing_until_the_consumers_have_waited():
    a, c = kt.ArrayLike(kt.float16, (512, 512)), kt.ArrayLike(kt.float32, (64, 64))
    source = product.emit(a, a, c, "before", arch="sm_90", standalone=False)
    steps = re.findall(
        r"is_active|mailbox\.\w+|pipeline\.load|wait_for_prerequisites|else", source.partition("init_pipelines")[2]
    )
    assert steps == [
        "is_active",
        "mailbox.receive",
        *["pipeline.load"] * 2,
        "else",
        "wait_for_prerequisites",
        "mailbox.send",
    ]


@kt.transpile
def exported(x: kt.In[kt.float32, int], out: kt.Out[kt.float32, int]):
    kt.grid_dependency_control_wait()
    kt.store(out, 0, kt.load(x, 0, 128))


@needs_nvcc
def test_an_export_has_no_non_coherent_load(tmp_path):
    assert export(f"{__file__}:exported", tmp_path, "--arch", "80") == 0
    run("nvcc", *STRICT, "-arch=sm_90", "-ptx", tmp_path / "exported.cu", "-o", tmp_path / "exported.ptx")
    ptx = (tmp_path / "exported.ptx").read_text()
    assert "griddepcontrol.wait" in ptx and "ld.global.nc" not in ptx


@kt.transpile(block=128)
def produce_slowly(flag, x: kt.Out, value: float, spins: int):
    kt.grid_dependency_control_launch_dependents()
    t = value
    for _ in range(spins):
        t = t * 0.5 + 1.0  # stays near 2, but takes time
    x[simt.index()] = value if t > 0.0 else -1.0
    simt.sync()
    if simt.index() == 0:
        simt.atomic_store(flag, 0, 1, memory_order=RELEASE, memory_scope=kt.MemoryScope.SYS)


@pytest.mark.gpu
@pytest.mark.parametrize("model, step", [(model, step) for model, step in WAITS if step is not thread_poll])
def test_a_dependent_launch_sees_what_the_kernel_before_it_wrote(model, step, card_arch):
    if card_arch < 90:
        pytest.skip("kernels of one stream overlap only from sm_90 on")
    consume = model(step)
    x, w, out = (kt.to_device(np.full(1024, value, np.float32)) for value in (0, 1 / 1024, 0))
    for turn in range(1, 11):
        flag = kt.to_device(np.zeros(8, np.int32))
        produce_slowly[1](flag, x, float(turn), 1_000_000)
        kt.launch(None, (1,), consume, (flag, x, w, out), programmatic_dependent_launch=True)
        assert (out.numpy()[:128] == 3 * turn).all()


@kt.transpile(block=128)
def fill_slowly(x: kt.Out, value: float, spins: int):
    kt.grid_dependency_control_launch_dependents()
    t = value
    for _ in range(spins):
        t = t * 0.5 + 1.0
    x[simt.index() // 2, simt.index() % 2] = kt.float16(value if t > 0.0 else -1.0)


@pytest.mark.gpu
def test_a_dependent_matmul_sees_what_the_kernel_before_it_wrote(card_arch):
    if card_arch < 90:
        pytest.skip("kernels of one stream overlap only from sm_90 on")
    a, b = kt.to_device(np.zeros((64, 64), np.float16)), kt.to_device(np.ones((64, 64), np.float16))
    c = kt.to_device(np.zeros((64, 64), np.float32))
    for turn in range(1, 11):
        fill_slowly[1](a, float(turn), 1_000_000)
        kt.launch(None, (1,), product, (a, b, c, "before"), programmatic_dependent_launch=True)
        assert (c.numpy() == 2 * turn).all()
