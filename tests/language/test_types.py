"""Promotion, literals and casts."""

import math

import ml_dtypes
import numpy as np
import pytest

import kt
from support import DTYPES, FLOATS, SIGNED, UNSIGNED, assert_equal, is_float, poisoned, sample

from .evaluation import KT_DTYPES, assert_values, compiled, evaluate, kt_dtype, tabulate, typed_operands

UINT64_MAX = 2**64 - 1
GLOBAL_HALF = 0.5
GLOBAL_DTYPE = np.float16


def promoted(left, right):
    """Return the dtype of a sum, or None where kt promises none."""
    low, high = sorted((left, right), key=DTYPES.index)
    if high == "bool" or (low in SIGNED and high in UNSIGNED) or (low, high) == ("float16", "bfloat16"):
        return None
    return high


def casts(x, dtypes):
    return () if len(dtypes) == 0 else (kt.astype(x, dtypes[0]),) + casts(x, dtypes[1:])


def test_promotion_of_every_pair():
    pairs = [(left, right) for left in DTYPES for right in DTYPES if promoted(left, right)]
    kt_pairs = tuple((kt_dtype(left), kt_dtype(right)) for left, right in pairs)

    def sums(x, pairs):
        if len(pairs) > 1:
            return sums(x, pairs[: len(pairs) // 2]) + sums(x, pairs[len(pairs) // 2 :])
        return (x.astype(pairs[0][0]) + x.astype(pairs[0][1]),)

    def first_half(x):
        return sums(x, kt_pairs[:64])

    def second_half(x):
        return sums(x, kt_pairs[64:])

    x = np.int32([0, 1, 1, 0])
    actual = evaluate(first_half, x) + evaluate(second_half, x)
    assert_values(actual, [(2 * x).astype(promoted(*pair)) for pair in pairs])


def test_operands_are_converted_before_the_operation():
    def formulas(small, wide, half, byte):
        shifted = byte << kt.full((1,), 20, kt.int32)
        return small + wide, small < wide, kt.astype(2049, kt.int64) - half, shifted, kt.where(True, byte, half)

    arrays = np.uint16([65535]), np.uint64([2**63]), np.float16([2048]), np.int8([-3])
    expected = [np.uint64([2**63 + 65535]), np.array([True]), np.float16([1]), np.int32([-3 << 20]), np.float16([-3])]
    assert_values(evaluate(formulas, *arrays), expected)


def test_literals_take_the_other_operands_dtype():
    def formulas(byte, half, flag, wide):
        return (
            *(byte + 1, 100 - byte, byte * True, half * 0.1, half + 1, half * GLOBAL_HALF, half * (1 / 3)),
            *(byte + 1.5, flag + 1, flag * 0.5, wide + 2**40, byte + byte.shape[0], byte * byte.ndim),
            *(kt.where(flag, half, 0), kt.where(flag, 1, 2), kt.where(flag, 1, 2.5), kt.maximum(half, 0)),
        )

    byte, half, flag, wide = np.int8([5, 127]), np.float16([3, -7]), np.array([True, False]), np.int64([1, -1])
    tenth, third = ((half.astype(np.float32) * np.float32(factor)).astype(np.float16) for factor in (0.1, 1 / 3))
    expected = [byte + 1, 100 - byte, byte, tenth, half + 1, half * 0.5, third]
    expected += [np.float32([6.5, 128.5]), np.int32([2, 1]), np.float32([0.5, 0]), wide + 2**40, byte + 2, byte]
    expected += [np.float16([3, 0]), np.int32([1, 2]), np.float32([1, 2.5]), np.float16([3, 0])]
    assert_values(evaluate(formulas, byte, half, flag, wide), expected)


def test_a_literals_own_dtype():
    def literals():
        return 1, 2**31 - 1, -(2**31), 2**31, -(2**31) - 1, 2**63 - 1, -(2**63), 2**63, UINT64_MAX, 0.1, True, 7 / 2

    integers = *np.int32([1, 2**31 - 1, -(2**31)]), *np.int64([2**31, -(2**31) - 1, 2**63 - 1, -(2**63)])
    expected = [*integers, *np.uint64([2**63, 2**64 - 1]), np.float32(0.1), np.True_, np.float32(3.5)]
    assert_values(compiled(literals)(), expected)


def test_extreme_literals_in_expressions():
    def formulas(i, wide, unsigned):
        return i + -(2**31), i > -(2**31), wide + (2**63 - 1), wide + -(2**63), unsigned + UINT64_MAX, wide + (1 << 40)

    arrays = np.int32([0, 5]), np.int64([0, 5]), np.uint64([0, 5])
    assert_values(evaluate(formulas, *arrays), formulas(*arrays))


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_float_literals(dtype):
    info = ml_dtypes.finfo(dtype)
    largest, tiniest, cast = float(info.max), float(info.smallest_subnormal), kt_dtype(dtype)

    def literals(one):
        filled = kt.full((1,), -0.0, cast), kt.full((1,), largest, cast), kt.full((1,), tiniest, cast)
        return filled + (one * math.inf, one * -math.inf, one * math.nan, one / -0.0, one * float("inf"))

    values = np.concatenate(evaluate(literals, np.ones(1, dtype))).astype(np.float64)
    assert_equal(values, [0, largest, tiniest, math.inf, -math.inf, math.nan, -math.inf, math.inf])
    assert np.signbit(values[0])


def test_float64_literals_keep_full_precision():
    def formulas(one):
        filled = kt.full((1,), 0.1, kt.float64)
        return one * 0.1, one * kt.float64(1.0 + 1e-12), filled, one * (1e300 / 1e299), kt.where(one < 0, one, 0.1)

    expected = [np.float64([value]) for value in (0.1, 1.000000000001, 0.1, 1e300 / 1e299, 0.1)]
    assert_values(evaluate(formulas, np.ones(1)), expected)


def test_float32_arithmetic_has_no_doubles():
    @kt.transpile
    def halve(x, out):
        kt.store(out, 0, kt.exp(kt.load(x, 0, 256) * 0.1 + 1) / 3.0)

    x = sample(256)
    source = halve.emit(x, poisoned(256), standalone=False)
    assert "0.1f" in source and "double" not in source


def test_typed_constants():
    def formulas(half):
        typed = kt.float32(2), kt.full((), 2.0, kt.float32)
        return kt.int8(300), kt.uint8(-1), kt.int32(2.9), kt.float16(0.1), half * typed[0], half * typed[1]

    expected = [np.int8(44), np.uint8(255), np.int32(2), np.float16(0.1), np.float32([6]), np.float32([6])]
    assert_values(evaluate(formulas, np.float16([3])), expected)


def test_a_constant_parameter_is_a_literal_and_a_float_parameter_is_float32():
    @kt.transpile
    def multiply(x, out, factor: float, FACTOR: kt.Constant[float]):
        tile = kt.load(x, 0, 1)
        kt.store(out, 0, (tile * factor).astype(kt.float64))
        kt.store(out, 1, (tile * FACTOR).astype(kt.float64))

    out = poisoned(2, "float64")
    multiply[1](np.float16([3]), out, 0.1, 0.1)
    assert_equal(out, [np.float32(3) * np.float32(0.1), np.float16(np.float32(3) * np.float32(0.1))])
    multiply[1](np.float64([3]), out, 0.1, 0.1)
    assert_equal(out, [3 * 0.1, 3 * 0.1])


def test_index_values_are_int32():
    def values(x):
        return kt.bid(0), kt.num_blocks(2), x.shape[1], x.strides[0], x.strides[1], x.ndim, kt.num_tiles(x, 1, (2, 4))

    assert_values(compiled(values)(np.zeros((3, 10), np.float16)), list(np.int32([0, 1, 10, 10, 1, 2, 3])))


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts_to_every_dtype(dtype):
    def to_all(x):
        return casts(x, KT_DTYPES)

    if is_float(dtype):  # within every integer's range, since a cast from beyond it promises nothing
        x = np.clip(np.abs(sample(256, "float64")) * 40, 0, 127).astype(dtype)
        x[:4] = 0, 0.5, 0.99, 2.5
    else:
        x = sample(256, dtype)
        x[:128] = (x[:128] >> (np.arange(128) % (8 * x.itemsize)).astype(dtype)).astype(dtype)
    with np.errstate(over="ignore"):
        assert_values(evaluate(to_all, x), [x.astype(target) for target in DTYPES])


@typed_operands
def test_casts_of_edge_values(operands):
    def convert(x):
        truncated = kt.astype(kt.minimum(x, 100.0), kt.int32)
        return truncated, kt.astype(x, kt.float16), kt.astype(x, kt.bfloat16), kt.astype(x, kt.bool_)

    cases = [(x,) for x in (-2.9, -0.0, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 65520.0, 1e-7)]
    for (x,), row in zip(cases, tabulate(convert, cases, "float32", operands)):
        with np.errstate(over="ignore"):
            assert_values(row, [np.int32(min(x, 100)), np.float16(x), ml_dtypes.bfloat16(x), np.bool_(x)])


def test_wide_values_are_rounded_once():
    def narrow(x, i):
        return x.astype(kt.float16), x.astype(kt.bfloat16), i.astype(kt.bfloat16)

    # Each lies just above a tie, and would land on it if it were rounded to float32 first.
    x = np.float64([1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40])
    half, brain, from_integer = evaluate(narrow, x, np.int32([2**30 + 2**22 + 1]))
    assert (float(half[0]), float(brain[1]), float(from_integer[0])) == (1 + 2**-10, 1 + 2**-7, 2**30 + 2**23)


def test_casts_with_a_rounding_mode():
    def narrow(x):
        single = kt.astype(x, kt.float32, rounding_mode=kt.RoundingMode.RZ)
        half = single.astype(kt.float16, rounding_mode=kt.RoundingMode.RZ)
        return single, half, single.astype(kt.bfloat16, rounding_mode=kt.RoundingMode.RZ)

    signs = np.float64([1, -1])
    values = evaluate(narrow, signs * (2 - 2**-40))
    assert_equal(np.float64(values), [signs * (2 - 2**-bits) for bits in (23, 10, 7)])


def test_a_scale_beyond_float16_is_rounded_as_asked():
    def casts(t):
        down, up = kt.RoundingMode.RZ, kt.RoundingMode.RP
        scale = kt.bitcast(t, kt.float8_e8m0fnu).astype(kt.float8_e8m0fnu, rounding_mode=down)
        return scale.astype(kt.float16, rounding_mode=down), scale.astype(kt.float16, rounding_mode=up)

    expected = [np.array([0, 2, 65504], np.float16), np.array([2**-24, 2, np.inf], np.float16)]
    assert_values(evaluate(casts, np.array([90, 128, 150], np.uint8)), expected)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_is_stored_and_cast(name):
    @kt.transpile
    def convert(every, x, widened, narrowed):
        kt.store(widened, 0, kt.load(every, 0, 256).astype(kt.float32))
        kt.store(narrowed, 0, kt.load(x, 0, 256).astype(narrowed.dtype))

    every, x = np.arange(256, dtype=np.uint8).view(name), sample(256) * 4
    widened, narrowed = poisoned(256), poisoned(256, name)
    convert[1](every, x, widened, narrowed)
    assert_equal(widened, every)
    assert_equal(narrowed, x.astype(name))


def test_every_way_to_name_a_dtype():
    from_numpy = np.dtype("int16")

    def convert(x):
        return x.astype(np.int8), x.astype(from_numpy), kt.astype(x, GLOBAL_DTYPE), kt.float64(x), x.dtype(3)

    x = np.float32([1.5, -2.5])
    assert_values(evaluate(convert, x), [np.int8(x), np.int16(x), np.float16(x), np.float64(x), np.float32(3)])


def test_pytorch_dtypes():
    torch = pytest.importorskip("torch")

    def convert(x):
        return x.astype(torch.bfloat16), kt.zeros((2,), dtype=torch.int64)

    x = np.float32([1.5, -2.5])
    assert_values(evaluate(convert, x), [x.astype("bfloat16"), np.int64([0, 0])])


@pytest.mark.parametrize("operands", ["scalars", "constants"])
def test_builtin_conversions(operands):
    def convert(x):
        return int(x), float(int(x)) / 4, bool(x), bool(x - x)

    [row] = tabulate(convert, [(-2.75,)], "float32", operands)
    assert_values(row, [np.int32(-2), np.float32(-0.5), np.True_, np.False_])


@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_stores_cast_up_implicitly(dtype):
    @kt.transpile
    def widen(x, out):
        kt.store(out, 0, kt.load(x, 0, 4))
        kt.scatter(out, 4 + kt.arange(2, dtype=kt.int32), 7)
        kt.store(out, 6, True)

    out = poisoned(7, dtype)
    widen[1](np.int32([1, -2, 3, 4]), out)
    assert_equal(out, [1, -2, 3, 4, 7, 7, 1])
