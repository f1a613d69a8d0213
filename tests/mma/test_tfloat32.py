"""Products of float32 arrays cast to tfloat32: TMA rounds them, and their orientation chooses the operands' sides."""

import numpy as np
import pytest

import kt
from mma.operands import Int, operands, product, tile
from support import assert_equal, needs_nvrtc, poisoned, sample


def rounded(x):
    """To ten fraction bits, with ties to even."""
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(fraction * 2048) / 2048, exponent).astype(np.float32)


def inexact(*shapes):
    """Operands that round to small integers, and that truncation would leave below them."""
    return [x * np.float32(1 - 2**-13) for x in operands(*shapes, dtype="float32")]


def stored(x, order):
    return np.asfortranarray(x) if order == "F" else x


@kt.transpile
def matmul(a, b, bias, out, TM: Int, TN: Int, TK: Int):
    m, n = kt.bid(0), kt.bid(1)
    acc = tile(bias, (0, n), (1, TN)) + kt.zeros((TM, TN), kt.float32)
    for k in range(kt.cdiv(a.shape[1], TK)):
        lhs, rhs = tile(a, (m, k), (TM, TK)), tile(b, (k, n), (TK, TN))
        acc = kt.mma(lhs.astype(kt.tfloat32), rhs.astype(kt.tfloat32), acc)
    kt.store(out, (m, n), kt.maximum(acc, 0))


def check_matmul(launch, orders, tiles):
    m, n, k = tiles[0] + 12, tiles[1] + 4, 7 * tiles[2] + 4
    (a, b), bias, out = inexact((m, k), (k, n)), np.arange(n, dtype=np.float32)[None] - 20, poisoned((m, n))
    arguments = (stored(a, orders[0]), stored(b, orders[1]), bias, out, *tiles)
    launch(matmul, (2, 2), *arguments)
    assert_equal(out, np.maximum(product(rounded(a), rounded(b)) + bias, 0))
    return arguments


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_each_orientation(launch, orders):
    arguments = check_matmul(launch, orders, (64, 128, 32))
    source = matmul.emit(*arguments, arch="sm_90", standalone=False)
    assert "kt::tfloat32(" not in source
    assert ("kt::store_to_smem<" in source) == (orders == "FC")  # only then is neither operand contiguous along K


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
@pytest.mark.parametrize("tiles", [(256, 64, 16), (64, 256, 8), (64, 32, 32), (96, 80, 24)], ids=str)
def test_row_major_tiles_of_other_sizes(launch, tiles):
    check_matmul(launch, "CC", tiles)


@needs_nvrtc
@pytest.mark.parametrize(
    "tiles, warps",
    [((256, 160, 32), None), ((128, 256, 64), None), ((128, 256, 96), None), ((64, 256, 64), 4), ((128, 160, 32), 4)],
    ids=str,
)
def test_no_product_is_transposed_into_too_few_registers(tiles, warps):
    array = kt.ArrayLike(kt.float32, (1024, 1024))
    built = matmul.replace_hints(num_worker_warps=warps).compile(*[array] * 4, *tiles, arch="sm_90")
    assert "serialized" not in built.log


def test_views_before_the_cast(launch):
    @kt.transpile
    def kernel(a, b, out):
        lhs = tile(a, (1, 0, 0), (1, 64, 32)).reshape((64, 32)).astype(kt.tfloat32)
        rhs = kt.transpose(tile(b, (0, 0), (64, 32))).astype(kt.tfloat32)
        kt.store(out, (0, 0), kt.mma(lhs, rhs, kt.zeros((64, 64), kt.float32)))

    (a, b), out = inexact((2, 64, 32), (64, 32)), poisoned((64, 64))
    launch(kernel, 1, a, b, out)
    assert_equal(out, product(rounded(a[1]), rounded(b.T)))
    assert "kt::tfloat32(" not in kernel.emit(a, b, out, arch="sm_90", standalone=False)


def test_a_tile_that_is_also_used_whole_keeps_its_bits(launch):
    @kt.transpile
    def kernel(a, b, out, rest):
        whole = tile(a, (0, 0), (64, 32))
        high, rhs = whole.astype(kt.tfloat32), tile(b, (0, 0), (32, 64)).astype(kt.tfloat32)
        kt.store(out, (0, 0), kt.mma(high, rhs, kt.zeros((64, 64), kt.float32)))
        kt.store(rest, (0, 0), whole - high.astype(kt.float32))

    (a, b), out, rest = inexact((64, 32), (32, 64)), poisoned((64, 64)), poisoned((64, 32))
    launch(kernel, 1, a, b, out, rest)
    assert_equal(out, product(rounded(a), rounded(b)))
    assert_equal(rest, a - rounded(a))


@kt.transpile
def round_twice(x, by_load, by_cast, sums):
    block = kt.bid(0)
    lhs = tile(x, (block, 0), (64, 32)).astype(kt.tfloat32)
    kt.store(sums, (0, 0), kt.mma(lhs, kt.transpose(lhs), kt.zeros((64, 64), kt.float32)))
    kt.store(by_load, (block, 0), lhs.astype(kt.float32))
    kt.store(by_cast, (block, 0), kt.load(x, (block, 0), (64, 32)).astype(kt.tfloat32).astype(kt.float32))


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_tma_rounds_as_the_cast_does(launch):
    """Ties, subnormals, overflow, and NaNs whose payload lies in the bits that are dropped."""
    words = sample((64, 32), "uint32")
    tops = [0, 0x2000, 0x7FE000, 0x3F800000, 0x3F802000, 0x7F7FE000, 0x7F800000, 0x7FC00000, 0x7FFFE000]
    edges = [sign | top | low for sign in (0, 2**31) for top in tops for low in (0, 1, 0xFFF, 0x1000, 0x1001, 0x1FFF)]
    words.flat[: len(edges)] = edges
    by_load, by_cast = poisoned((64, 32)), poisoned((64, 32))
    launch(round_twice, 1, words.view(np.float32), by_load, by_cast, poisoned((64, 64)))
    assert_equal(by_load.view(np.uint32), by_cast.view(np.uint32))
