"""On sm_75, which has no `cp.async`, the next iteration's tiles wait in registers."""

import re

import pytest

import kt
from bench import kernels
from mma.operands import operands, product, tile
from support import assert_equal, needs_nvrtc, poisoned


@kt.transpile
def multiply(a, b, c, TM: kt.Constant[int] = 32, TN: kt.Constant[int] = 24):
    acc = kt.zeros((TM, TN), c.dtype)
    for k in range(kt.cdiv(a.shape[1], 32)):
        write, stage = tile(a, (0, k), (TM, 32)), tile(b, (0, k), (TN, 32))  # as the C++ names its own things
        acc = kt.mma(write, stage.T, acc)
    kt.store(c, (0, 0), acc)


@pytest.mark.parametrize("stages, dtype, sums", [(1, "float16", "float32"), (2, "int8", "int32")])
def test_no_stage_is_written_while_it_is_read(monkeypatch, stages, dtype, sums):
    monkeypatch.setenv("KT_ARCH", "sm_75")
    monkeypatch.setenv("KT_CHECK", "1")  # the CPU then looks for races
    kernel = multiply.replace_hints(num_stages=stages)
    (a, b), c = operands((30, 144), (21, 144), dtype=dtype), poisoned((30, 21), sums)
    kernel[1](a, b, c)
    assert_equal(c, product(a, b.T))
    source = kernel.emit(a, b, c, arch="sm_75", standalone=False)
    assert "kt::register_pipeline" in source and f"kStages = {stages};" in source


@needs_nvrtc
def test_the_loads_start_before_the_mmas_and_are_written_after_them():
    matrix, sums = kt.ArrayLike(kt.float16, (512, 512)), kt.ArrayLike(kt.float32, (512, 512))
    ptx = multiply.emit(matrix, matrix, sums, 128, 128, arch="sm_75", stage="ptx")
    steps = re.findall(r"ld\.global|st\.shared|mma\.sync\.aligned\.m16n8k8", ptx)
    order = [step[:2] for place, step in enumerate(steps) if steps[place - 1] != step]
    assert order[:4] == ["ld", "st", "ld", "mm"]


@needs_nvrtc
def test_tiles_on_their_way_are_given_registers():
    matrix = kt.ArrayLike(kt.float16, (512, 512))
    built = kernels.matmul.compile(matrix, matrix, matrix, 128, 128, 64, arch="sm_75")
    assert (built.threads, built.spill_bytes) == (256, 0)


@needs_nvrtc
def test_bfloat16_says_why_it_takes_fma():
    matrix, sums = kt.ArrayLike(kt.bfloat16, (64, 64)), kt.ArrayLike(kt.float32, (64, 64))
    [mma] = multiply.compile(matrix, matrix, sums, arch="sm_75").products
    assert mma.tier == "fma" and "take float16 but not bfloat16" in mma.reason
