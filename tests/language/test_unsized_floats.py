"""Floats that the user gave no dtype: float64 in a kernel that has any, and never rounded to a narrow float early."""

import dataclasses
import math

import ml_dtypes
import numpy as np
import pytest

import kt
from kt import simt
from language.evaluation import assert_values, evaluate
from support import assert_equal, both_models, launched, refused


def spacing(n):
    return 1.0 / (n - 1)


def formulas(out, x, n, dt):
    out[0] = (n - 2) / n
    out[1] = x[0] / spacing(n) ** 2
    t = 0.0
    for _ in range(n):
        t += dt
    out[2] = t
    out[3] = x[0] if dt > 0.1 else 0.0
    out[4] = math.sin(math.pi * (3 / n)) + math.sqrt(n) + math.log(n, 3)
    out[5] = float(n) / 7 + n**-1
    z = complex(dt, 1 / n) * 1.1j
    out[6] = z.real


@both_models
def test_a_kernel_with_float64_has_no_float32(block):
    arguments, expected = (np.ones(1), 1001, 0.1 + 1e-12), np.zeros(7)
    formulas(expected, *arguments)
    np.testing.assert_allclose(launched(formulas, np.zeros(7), *arguments, block=block), expected, rtol=1e-14)


def test_tiles_are_float64_too():
    def grid(out, ms, n: int):
        kt.store(out, 0, kt.arange(4, dtype=kt.int32) / n)
        kt.store(out, 1, kt.load(ms, 0, 4) / 1000)
        kt.store(out, 2, kt.where(kt.load(ms, 0, 4) > 2, 0.1, 0.2) + kt.zeros(4, float))

    ms = np.int64([1700000031456, 1, 2, 3])
    assert_equal(launched(grid, np.zeros(12), ms, 7), [*np.arange(4) / 7, *ms / 1000, 0.1, 0.2, 0.2, 0.1])


@both_models
def test_a_float64_that_only_the_body_has_counts_from_the_start(block):
    def late(out, x, n: int):
        third = 1 / n
        out[0] = kt.float32((kt.float64(x[0]) - third) * 1e10)

    assert launched(late, np.zeros(1, np.float32), np.float32([1 / 3]), 3, block=block)[0] == np.float32(
        (float(np.float32(1 / 3)) - 1 / 3) * 1e10
    )


def test_a_thread_kernel_with_only_python_floats_is_float64():
    def steps(out, limit: float):
        t = 0.0
        while t < limit:
            t += 0.1
            out[0] += 1

    expected = np.zeros(1, np.int32)
    steps(expected, 1000.0)
    assert launched(steps, np.zeros(1, np.int32), 1000.0, block=1)[0] == expected[0]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_kernel_with_no_float64_has_none_in_its_code(dtype):
    @kt.transpile(block=32)
    def scale(x, factor: float):
        x[simt.index()] *= factor / len(x)

    assert "double" not in scale.emit(np.zeros(32, dtype), 0.1, standalone=False)


def test_an_unsized_float64_adapts_to_float32():
    def mixed(out, x, wide, scale: float):
        t = kt.load(x, (0, 0), (2, 2))
        ramp = kt.arange(2, dtype=kt.int32)[None, :] * scale
        kt.store(out, (0, 0), t * scale)
        kt.store(out, (1, 0), kt.cat((ramp, t[:1]), 0))
        kt.store(out, (2, 0), kt.mma(kt.where(t > 1, 1.0, 0.0), t, kt.zeros((2, 2), kt.float32)))
        kt.store(out, (3, 0), kt.exp2(kt.sum(ramp) + 0 * ramp, flush_to_zero=True) + 0 * t)
        kt.store(out, (4, 0), kt.bitcast(kt.bitcast(ramp, kt.int32), kt.float32) + 0 * t)
        wide[0] = scale

    x = np.float32([[1, 2], [3, 4]])
    expected = [x * 3, [[0, 3], x[0]], (x > 1) @ x, np.full((2, 2), 8), [[0, 3]] * 2]
    assert_equal(launched(mixed, np.zeros((10, 2), np.float32), x, np.zeros(1), 3.0), np.vstack(expected))


def test_a_long_chain_of_carried_floats_settles():
    def delay(out, x):
        line = (0.0,) * 12
        for i in range(len(x)):
            line = (x[i], *line[:-1])
        out[0] = line[-1]

    assert launched(delay, np.zeros(1), np.arange(20.0), block=1)[0] == 8


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_constant_or_an_integer_meets_a_narrow_float_in_float32(dtype):
    def formulas(h, n):
        return h * 0 * -1e9, h * 0.1, h / n, h / 100_000, 1e-9 / (h * 1e-4), h + 2, h < 100_001, h == 0.1, h * (n > 0)

    h, n = np.array([3, 1000, 0.1, math.inf], dtype), np.int32([100_000])
    f, single = h.astype(np.float32), np.float32
    with np.errstate(all="ignore"):
        small = (f * single(1e-4)).astype(dtype).astype(single)
        rounded = [f * 0, f * single(0.1), f / single(1e5), f / single(1e5), single(1e-9) / small, f + 2]
    expected = [*(each.astype(dtype) for each in rounded), f < 100_001, h == np.array(0.1, dtype), h]
    assert_values(evaluate(formulas, h, n), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_constant_that_was_rounded_into_a_tile_still_equals_it(dtype):
    def masked(h):
        t = kt.where(h > 0, h, -1e9)
        return t == -1e9, t > -1e9, kt.maximum(h, 0.1) >= 0.1

    found = evaluate(masked, np.array([-1, 2], dtype))
    assert_values(found, [[True, False], [False, True], [True, True]])


def test_a_product_does_not_narrow_what_a_run_time_float_widened():
    def product(out, x, scale: float):
        t = kt.load(x, (0, 0), (16, 16))
        kt.store(out, (0, 0), (t * scale) @ t)
        kt.store(out, (1, 0), kt.cat(((t * scale)[:8], t[8:]), 0))

    found = launched(product, np.zeros((32, 16), np.float32), np.ones((16, 16), np.float16), 1e5)
    assert found[:, 0].tolist() == [16e5] * 16 + [1e5] * 8 + [1] * 8


def test_an_eight_bit_float_is_compared_in_float32():
    def above(out, x, limit: float):
        t = kt.load(x, 0, 2)
        kt.store(out, 0, t >= 500)
        kt.store(out, 1, t < limit)

    x = np.array([448, 1], ml_dtypes.float8_e4m3fn)
    assert launched(above, np.ones(4, bool), x, 1.01).tolist() == [False, False, False, True]


def test_a_narrow_float_times_a_run_time_float_is_float32_and_needs_no_cast():
    def scaled(out, wide, x, scale: float):
        t = kt.load(x, 0, 2)
        kt.store(wide, 0, t * scale)
        kt.store(out, 0, kt.sqrt(t * scale) + t)
        for _ in range(2):
            t = t / scale * 1024
        kt.store(out, 1, t)

    wide = np.zeros(2, np.float32)
    assert_equal(launched(scaled, np.zeros(4, np.float16), wide, np.float16([64, 256]), 1024.0), [320, 768, 64, 256])
    assert_equal(wide, [65536, 262144])


def test_a_float32_still_needs_a_cast_to_be_stored_narrower():
    def scaled(out, x, scale: float):
        kt.store(out, 0, kt.load(out, 0, 2) * scale + kt.load(x, 0, 2))  # <-

    with refused(match="float16"):
        launched(scaled, np.zeros(2, np.float16), np.zeros(2, np.float32), 2.0)


@dataclasses.dataclass(frozen=True)
class Sample:
    value: kt.float32


def single(x: kt.float32) -> kt.float64:
    return x


@both_models
def test_a_dtype_that_the_user_wrote_holds(block):
    def rounded(out, dt: float, given: kt.float32):
        kept: kt.float32 = dt
        out[0], out[1], out[2], out[3], out[4] = kt.float32(dt), kept, single(dt), Sample(dt).value, given

    assert_equal(launched(rounded, np.zeros(5), 0.1, 0.1, block=block), np.full(5, np.float32(0.1)))
