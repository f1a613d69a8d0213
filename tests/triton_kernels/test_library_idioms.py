"""Ways of writing a kernel that Triton's documentation leaves out, and that libraries count on."""

import numpy as np
import pytest

import kt
from support import assert_equal

triton = pytest.importorskip("triton")
tl = triton.language


def results_of(function, count, *arguments, dtype="int32"):
    out = np.zeros(count, dtype)
    kt.from_triton(function)[(1,)](out, *arguments)
    return out


@triton.jit
def width_of(dtype):
    return dtype.value.primitive_bitwidth


def test_a_dtype_that_was_passed_is_a_constexpr_with_a_value():
    @triton.jit
    def widths(out):
        tl.store(out, width_of(out.dtype.element_ty))
        tl.store(out + 1, width_of(tl.float16))

    assert_equal(results_of(widths, 2), [32, 16])


def test_the_constexpr_functions_of_the_language_are_run():
    @triton.jit
    def levels(out, N: tl.constexpr):
        LEVELS: tl.constexpr = tl.standard._log2(N)
        tl.store(out + tl.arange(0, LEVELS), tl.standard._is_power_of_two(N))

    assert_equal(results_of(levels, 6, 16), [1, 1, 1, 1, 0, 0])
