"""Results leave by TMA whichever way they lie, and nothing beside them is written."""

import numpy as np
import pytest

import kt

ZERO = kt.PaddingMode.ZERO
Int = kt.Constant[int]
K = 32


def operands(m, n):
    random = np.random.default_rng(0)
    return random.integers(-2, 3, (m, K)).astype("float16"), random.integers(-2, 3, (n, K)).astype("float16")


def product(a, b, m, n, TM, TN):
    left, right = kt.load(a, (m, 0), (TM, K), padding_mode=ZERO), kt.load(b, (n, 0), (TN, K), padding_mode=ZERO)
    return kt.mma(left, right.T, kt.zeros((TM, TN), kt.float32))


@kt.transpile
def transposed(a: kt.In, b: kt.In, out: kt.Out, TM: Int, TN: Int, FORM: kt.Constant[str]):
    m, n = kt.bid(0), kt.bid(1)
    acc = product(a, b, m, n, TM, TN)
    if FORM == "cast first":
        kt.store(out, (1, n, m), acc.astype(out.dtype).T[None])
    elif FORM == "cast last":
        kt.store(out, (1, n, m), acc.T.astype(out.dtype)[None])
    else:
        kt.store(out, (1, m, n), acc.astype(out.dtype)[None], order=(0, 2, 1))


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
@pytest.mark.parametrize(
    ("tm", "tn", "dtype", "form"),
    [
        (128, 256, "float16", "cast first"),
        (128, 16, "float32", "cast last"),
        (64, 8, "float16", "order"),
        (64, 20, "float16", "cast last"),
        (192, 80, "float32", "cast first"),
    ],
)
def test_a_transposed_accumulator(arch, tm, tn, dtype, form):
    a, b = operands(2 * tm - 8, 2 * tn - 3)
    memory = np.full((2, 2 * tn, 2 * tm), 99, dtype)
    expected, inside = memory.copy(), np.s_[:, : len(b), : len(a)]
    expected[inside][1] = b.astype("float32") @ a.T
    transposed[2, 2](a, b, memory[inside], tm, tn, form)
    np.testing.assert_array_equal(memory, expected)
    assert "/*Transposed=*/true" in transposed.emit(a, b, memory[inside], tm, tn, form, arch=arch)
