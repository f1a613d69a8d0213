"""float64 on the tensor cores."""

import numpy as np
import pytest

import kt
from mma.operands import Int, tile
from support import needs_nvrtc, poisoned


@kt.transpile
def multiply(a, b, c, TM: Int, TN: Int, TK: Int, SCALE: kt.Constant = None):
    acc = kt.zeros((TM, TN), kt.float64)
    for k in range(kt.cdiv(a.shape[1], TK)):
        lhs, rhs = tile(a, (0, k), (TM, TK)), tile(b, (k, 0), (TK, TN))
        acc = kt.mma(lhs if SCALE is None else lhs * SCALE, rhs, acc)
    kt.store(c, (0, 0), acc)


def normal(*shapes):
    return [np.random.default_rng(seed).standard_normal(shape) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "arch, orders, tiles, scale",
    [
        ("sm_80", "CC", (64, 32, 16), None),
        ("sm_90", "FF", (32, 64, 32), None),
        ("sm_90", "CF", (32, 24, 12), 3),
        ("sm_80", "FC", (4, 32, 24), None),
    ],
    indirect=["arch"],
)
def test_operands_may_lie_either_way_and_keep_all_their_digits(launch, orders, tiles, scale):
    m, n, k = tiles
    a, b = map(np.asarray, normal((m, 4 * k - 2), (4 * k - 2, n)), (None, None), orders)
    c = poisoned((m, n), "float64")
    launch(multiply, 1, a, b, c, *tiles, scale, expect="mma.sync")
    np.testing.assert_allclose(c, a @ b * (scale or 1), rtol=0, atol=1e-13)


@pytest.mark.parametrize("arch", ["sm_80"], indirect=True)
def test_one_product_feeds_the_next_and_takes_a_batch(launch):
    @kt.transpile
    def chained(a, b, c, out):
        first = tile(a, (0, 0, 0), (2, 16, 8)) @ tile(b, (0, 0), (8, 16))
        kt.store(out, (0, 0), first.reshape((32, 16)) @ tile(c, (0, 0), (16, 16)) @ tile(c, (0, 0), (16, 16)))

    (a, b, c), out = normal((2, 16, 8), (8, 16), (16, 16)), poisoned((32, 16), "float64")
    launch(chained, 1, a, b, c, out, expect="mma.sync")
    np.testing.assert_allclose(out, a.reshape(32, 8) @ b @ c @ c, rtol=0, atol=1e-12)


@needs_nvrtc
def test_a_gpu_with_few_float64_units_says_why_it_takes_fma():
    matrix = kt.ArrayLike(kt.float64, (64, 64))
    [product] = multiply.compile(matrix, matrix, matrix, 16, 16, 8, arch="sm_86").products
    assert (product.tier, product.reason) == ("fma", "sm_86 has no tensor cores that multiply float64 faster")
