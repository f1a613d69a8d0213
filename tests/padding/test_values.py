"""A padding value rounds to the array's dtype, or is refused."""

import ml_dtypes
import numpy as np
import pytest

import kt
from kt import simt
from support import assert_equal, poisoned, refused

Padding = kt.PaddingMode
RELAXED, DEVICE = kt.MemoryOrder.RELAXED, kt.MemoryScope.DEVICE


def from_shared(x, mode, value):
    board = simt.shared(1, x.dtype)
    board[0] = x[0]
    simt.sync()
    return kt.load(board, (0,), (2,), padding_mode=mode)  # <-


READERS = (
    lambda x, mode, value: kt.load(x, (0,), (2,), padding_mode=mode),  # <-
    lambda x, mode, value: kt.load(x, (1,), (1,), padding_mode=mode),  # <-
    lambda x, mode, value: kt.load(x, (0,), (2,), padding_mode=mode, memory_order=RELAXED, memory_scope=DEVICE),  # <-
    lambda x, mode, value: x.tiled_view(2, padding_mode=mode, traversal_steps=1).load(0),  # <-
    lambda x, mode, value: kt.load_advanced_indexing(x, (kt.Slice(0, 2),), padding_mode=mode),  # <-
    lambda x, mode, value: kt.gather(x, kt.arange(2, dtype=kt.int32), padding_value=value),  # <-
    lambda x, mode, value: kt.gather(x, kt.arange(2, dtype=kt.int32), padding_value=kt.float64(value)),  # <-
    from_shared,
)


@kt.transpile(block=32)
def pad(x, out, CHOSEN: kt.Constant, MODE: kt.Constant, VALUE: kt.Constant):
    for place in CHOSEN:
        out[place] = READERS[place](x, MODE, VALUE).astype(kt.float32)[-1]


@pytest.mark.parametrize(
    "dtype, mode, value",
    [
        ("float8_e5m2", Padding.POS_INF, np.inf),
        ("float8_e5m2", Padding.NEG_INF, -np.inf),
        ("float8_e4m3fn", Padding.NAN, np.nan),
    ],
)
def test_an_infinity_or_nan_that_the_dtype_has(dtype, mode, value):
    out = np.zeros(len(READERS), "float32")
    pad[1](np.ones(1, getattr(ml_dtypes, dtype)), out, tuple(range(len(READERS))), mode, value)
    assert_equal(out, np.full(len(READERS), value))


@pytest.mark.parametrize(
    "dtype, mode, value",
    [
        (kt.float8_e4m3fn, Padding.POS_INF, np.inf),
        (kt.float8_e8m0fnu, Padding.NEG_INF, -np.inf),
        (kt.float4_e2m1fn, Padding.NAN, np.nan),
    ],
)
def test_an_infinity_or_nan_that_the_dtype_lacks(dtype, mode, value):
    x, out = kt.ArrayLike(dtype, (1,)), kt.ArrayLike(kt.float32, (8,))
    for place in range(len(READERS)):
        with refused(match=f"{dtype} has no"):
            pad.emit(x, out, (place,), mode, value, arch="sm_90")


def test_a_padding_value_rounds():
    @kt.transpile
    def outside(x, out, fill: float):
        out[0] = kt.gather(x, -1, padding_value=0.1)
        out[1] = kt.gather(x, -1, padding_value=-1e9)
        out[2] = kt.gather(x, -1, padding_value=fill)

    out = poisoned(3)
    outside[1](np.ones(1, "float16"), out, 0.3)
    assert_equal(out, np.float16([0.1, -np.inf, 0.3]))
