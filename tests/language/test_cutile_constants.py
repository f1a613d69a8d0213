"""Constants and flags as cuTile's programs spell them."""

import ml_dtypes
import numpy as np
import pytest

import kt
from language.evaluation import assert_values, evaluate
from support import assert_equal, both_models, launched

HUNDRED, TENTH, BYTE, COUNT, ROOT = np.int32(100), np.float32(0.1), np.uint8(200), np.int64(4), np.sqrt(2.0)


def test_zero_and_one_serve_for_a_bool():
    @kt.transpile
    def maybe(x, wanted: bool):
        x[0] = 5 if wanted else 6

    x = np.zeros(1, np.int32)
    for wanted in (1, 0, True, 1, 0, np.int64(1)):
        maybe[1](x, wanted)
        assert x[0] == (5 if wanted else 6)
    with pytest.raises(kt.LaunchError, match="`wanted`"):
        maybe[1](x, 2)


def test_constants_from_strings_and_bools():
    def constants(half):
        return kt.float32("-inf"), kt.bitwise_not(1.0 == 2.0), half * float(kt.float32(2)), half * int(kt.uint8(2))

    doubled = np.float16([6])
    assert_values(evaluate(constants, np.float16([3])), [np.float32(-np.inf), np.True_, doubled, doubled])


def test_numpys_scalars_keep_their_dtype():
    def scalars(small, half):
        return (
            small * HUNDRED,
            half * TENTH,
            BYTE,
            BYTE + 100,
            TENTH * 3,
            kt.zeros(COUNT, BYTE.dtype),
            half * float(TENTH),
        )

    small, half = np.int8([100]), np.float16([3])
    expected = [np.int32([10000]), np.float32(half) * TENTH, BYTE, np.uint8(44), TENTH * np.float32(3)]
    expected += [np.zeros(4, np.uint8), np.float16(np.float32(half) * TENTH)]
    assert_values(evaluate(scalars, small, half), expected)


@both_models
def test_numpys_scalars_need_no_cast_to_be_stored(block):
    def stores(out, counts, unsigned):
        total = COUNT
        for i in range(COUNT):
            out[i] = out[i] * ROOT + TENTH
            total += counts[0]
        counts[0], counts[1], unsigned[0] = total, (1, 2, 3, 4, 5)[COUNT] * COUNT, unsigned[0] + COUNT

    counts, unsigned = np.int32([2, 0]), np.uint32([1])
    np.testing.assert_allclose(
        launched(stores, np.ones(4, np.float32), counts, unsigned, block=block), ROOT + 0.1, 1e-6
    )
    assert (counts.tolist(), unsigned.tolist()) == ([12, 20], [5])


def test_a_float64_scalar_widens_only_a_kernel_that_has_float64():
    @kt.transpile
    def scale(out, x):
        kt.store(out, 0, kt.load(x, 0, 2) * ROOT)

    x, out = np.float32([1, 3]), np.zeros(2)
    scale[1](out, x)
    assert_equal(out, x.astype(np.float64) * ROOT)
    assert "double" not in scale.emit(x, x.copy(), standalone=False)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_a_cast_to_e8m0_rounds_to_nearest(dtype):
    def scales(out, x):
        kt.store(out, 0, kt.load(x, 0, 8).astype(kt.float8_e8m0fnu).astype(kt.float32))
        out[8] = kt.float32(kt.float8_e8m0fnu(0.2))

    x = np.array([0.2, 0.18, 1, 1.49, 1.5, 3, 1e30, 1e-30], dtype)
    expected = x.astype(np.float32).astype(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    assert_equal(launched(scales, np.zeros(9, np.float32), x), [*expected, 0.25])
