"""A product's tiles reach rows that start anywhere, and nothing beside those is written."""

import numpy as np
import pytest

import kt

ZERO = kt.PaddingMode.ZERO
Int = kt.Constant[int]
K = 32


@kt.transpile
def product(a: kt.In, b: kt.In, out: kt.Out, TM: Int, TN: Int, TRANSPOSED: kt.Constant[bool]):
    m = kt.bid(0)
    for n in range(kt.cdiv(len(b), TN)):
        left, right = kt.load(a, (m, 0), (TM, K), padding_mode=ZERO), kt.load(b, (n, 0), (TN, K), padding_mode=ZERO)
        tile = kt.mma(left, right.T, kt.zeros((TM, TN), kt.float32)).astype(out.dtype)[None]
        kt.store(out, (0, m, n), tile, order=(0, 2, 1) if TRANSPOSED else "C")


@pytest.mark.parametrize(
    ("arch", "dtype", "TM", "TN", "transposed"),
    [
        ("sm_90", "float16", 128, 144, False),
        ("sm_90", "float32", 64, 40, True),
        ("sm_80", "int8", 64, 64, False),
        ("sm_80", "float64", 32, 64, False),
    ],
    indirect=["arch"],
)
def test_every_shift_and_edge(arch, dtype, TM, TN, transposed, monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")
    random = np.random.default_rng(0)
    for m, n, offset in [(TM + 3, TN + 1, 1), (5, 2 * TN - 1, 2), (TM, TN + 19, 3), (9, 3, 5)]:
        a, b = (random.integers(-1, 2, (rows, K)).astype("float16") for rows in (m, n))
        values = (a @ b.T).T if transposed else a @ b.T
        rows, columns = values.shape
        whole = np.full((2, rows + 2, (columns + 8) | 1), 99, dtype)
        expected, inside = whole.copy(), np.s_[:1, 1 : rows + 1, offset : offset + columns]
        expected[inside] = values
        product[kt.cdiv(m, TM)](a, b, whole[inside], TM, TN, transposed)
        np.testing.assert_array_equal(whole, expected)
    assert "kt::store_realigned<" in product.emit(a, b, whole[inside], TM, TN, transposed)
