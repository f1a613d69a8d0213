"""What is computed from typed constants alone is known at compile time, and is what run time would give."""

import numpy as np
import pytest

import kt

from .evaluation import assert_values, compiled, kt_dtype


def test_they_give_shapes_and_choose_branches():
    def values():
        size = kt.cdiv(kt.int16(7), 2).astype(kt.int64) << 1
        kt.static_assert(size == 8 and size * kt.float32(0.5) > 3)
        if size % 8:
            return kt.no_such_function()
        return kt.arange(size, dtype=kt.int32), (kt.int8(1), kt.float32(2))[size // 8], kt.ensure_constant(-size)

    assert_values(compiled(values)(), [np.arange(8, dtype=np.int32), np.float32(2), np.int64(-8)])


def test_a_dtype_called_with_nothing_is_its_zero():
    values = compiled(lambda: (kt.float16(), np.int64(), kt.bool_()))()
    assert_values(values, [np.float16(0), np.int64(0), np.False_])


def of_integers(a, b):
    bits = (a & b, a | b, a ^ b, ~a, a << 5, a >> 3, a >> 40, ~(a < b), (a < b) ^ (a == a))
    return (a + b, a - b, a * b, a // b, a % b, kt.cdiv(a, b), -a, abs(a), a**3, max(a, b), a.astype(kt.uint8), *bits)


def of_floats(a, b):
    casts = (a.astype(kt.float16), (a * 1e4).astype(kt.int16), (b * 1e-30).astype(kt.float16).astype(kt.bool_))
    return (a + b, a - b, a * b, a / b, a % b, -a, abs(a), min(a, b), a == 0.1, kt.where(a > b, a, b), *casts)


@pytest.mark.parametrize(
    ("function", "dtype", "a", "b"),
    [
        (of_integers, "int8", -128, -1),
        (of_integers, "int32", -(2**31) + 5, 7),
        (of_integers, "uint64", 2**63 + 1, 2**64 - 3),
        (of_floats, "float16", 0.1, -2049.0),
        (of_floats, "float32", 70000.3, 1 / 3),
    ],
)
def test_the_compiler_and_the_kernel_agree(function, dtype, a, b):
    cast = kt_dtype(dtype)

    def values(x):
        known = function(cast(a), cast(b))
        return (*function(x[0], x[1]), *[each.dtype(kt.static_eval(number(each))) for each in known])

    results = compiled(values, size=1)(np.array([a, b], dtype))
    assert_values(results[len(results) // 2 :], results[: len(results) // 2])


def number(proxy):
    return float(proxy) if proxy.dtype.is_float else int(proxy)
