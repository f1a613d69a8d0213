"""Every lowering gives NumPy's result under randomly drawn layouts.

`KT_TEST_LAYOUT_SEEDS=60` builds each kernel under that many draws, instead of the usual six.
"""

import itertools
import math
import os
from random import Random

import numpy as np
import pytest

import kt
from generated.layouts.drawing import Draws
from support import assert_equal, padded, poisoned, small_integers

SEEDS = range(int(os.environ.get("KT_TEST_LAYOUT_SEEDS", "6")))
DTYPES = ["int8", "int16", "float16", "int32", "float32", "int64", "float64"]
ZERO = kt.PaddingMode.ZERO
Constant = kt.Constant


@pytest.fixture(params=SEEDS)
def draws(request):
    """Every third draw has MMA fragments, and every second a group that does not start at thread 0."""
    seed = request.param
    draws = Draws(Random(f"{request.function.__name__} {seed}"), fragments=seed % 3 == 2, offset=seed % 2 == 1)
    yield draws
    print(draws)  # shown with a failure


def draw_shape(draws, ranks=(1, 2, 3), *, ragged=True):
    """Return a shape of up to 2,048 elements. With `ragged`, some extents are not powers of two."""
    random = draws.random
    if draws.fragments and 2 in ranks:
        bits = [random.randint(4, 6), random.randint(3, 5)]
    else:
        bits = [1] * random.choice(ranks)
        for _ in range(random.randint(1, 11 - len(bits))):
            bits[random.randrange(len(bits))] += 1
    shrinks = [ragged and not draws.fragments and count > 1 and random.random() < 0.25 for count in bits]
    return tuple((1 << n) - (random.randrange(1, 1 << n - 1) if shrink else 0) for n, shrink in zip(bits, shrinks))


def draw_data(draws, shape, dtype=None, limit=100):
    return small_integers(shape, dtype or draws.random.choice(DTYPES), draws.random.getrandbits(32), limit)


def test_load_and_store(draws):
    def copy(x, y, out, SHAPE: Constant, REST: Constant):
        at = (kt.bid(0), *REST)
        kt.store(out, at, kt.load(x, at, SHAPE, padding_mode=ZERO) + kt.load(y, at, SHAPE, padding_mode=ZERO))

    shape = draw_shape(draws)
    whole = (3 * shape[0], *shape[1:])  # the first tile is interior, and the arrays' ends cut the others
    x = draw_data(draws, whole, limit=50)
    y = np.asfortranarray(draw_data(draws, (2 * shape[0] - 1, *shape[1:]), x.dtype, limit=50))
    room = poisoned(whole, x.dtype)
    expected = room.copy()
    expected[:-1] = (x + padded(y, whole))[:-1]
    draws.launch(copy, 3, x, y, room[:-1], shape, (0,) * (len(shape) - 1))
    assert_equal(room, expected)


def test_gather_and_scatter(draws):
    def shuffle(x, sources, targets, out, SHAPE: Constant):
        source = kt.load(sources, (0, 0), SHAPE)
        found = kt.gather(x, source, mask=source % 5 != 0, padding_value=7)
        kt.scatter(out, kt.load(targets, (0, 0), SHAPE), found, mask=source % 7 != 0)

    shape = draw_shape(draws, [2])
    size, generator = math.prod(shape), np.random.default_rng(draws.random.getrandbits(32))
    x = draw_data(draws, size)
    sources = generator.integers(-3, size + 3, shape, np.int32)
    targets = (generator.permutation(size + 4)[:size] - 2).reshape(shape).astype(np.int32)
    out = poisoned(size, x.dtype)
    expected = out.copy()
    found = np.where((sources >= 0) & (sources < size) & (sources % 5 != 0), x[sources % size], 7)
    kept = (targets >= 0) & (targets < size) & (sources % 7 != 0)
    expected[targets[kept]] = found[kept]
    draws.launch(shuffle, 1, x, sources, targets, out, shape)
    assert_equal(out, expected)


def test_gather_and_scatter_of_runs(draws):
    def copy(x, out, M: Constant, N: Constant):
        rows = kt.arange(M, dtype=kt.int32)[:, None]
        columns = kt.bid(0) * N + kt.arange(N, dtype=kt.int32)[None, :]
        kt.scatter(out, (M - 1 - rows, columns), kt.gather(x, (rows, columns)))

    m, n = draw_shape(draws, [2])
    x = draw_data(draws, (m - 1, 2 * n))
    room = poisoned((m, 2 * n), x.dtype)
    expected = room.copy()
    expected[:, :-1] = padded(x, room.shape)[::-1, :-1]
    draws.launch(copy, 2, x, room[:, :-1], m, n)
    assert_equal(room, expected)


def test_reductions_over_every_set_of_axes(draws):
    def reduce_two(x, a, b, c, SHAPE: Constant):
        tile = kt.load(x, (0, 0), SHAPE)
        kt.store(a, (0, 0), kt.sum(tile, 0, keepdims=True))
        kt.store(b, (0, 0), kt.max(tile, 1, keepdims=True))
        kt.store(c, (0, 0), kt.sum(tile, (0, 1), keepdims=True))

    def reduce_three(x, a, b, c, d, e, f, g, SHAPE: Constant):
        at = (0, 0, 0)
        tile = kt.load(x, at, SHAPE)
        kt.store(a, at, kt.sum(tile, 0, keepdims=True))
        kt.store(b, at, kt.max(tile, 1, keepdims=True))
        kt.store(c, at, kt.sum(tile, 2, keepdims=True))
        kt.store(d, at, kt.max(tile, (0, 1), keepdims=True))
        kt.store(e, at, kt.sum(tile, (0, 2), keepdims=True))
        kt.store(f, at, kt.max(tile, (1, 2), keepdims=True))
        kt.store(g, at, kt.sum(tile, (0, 1, 2), keepdims=True))

    shape = draw_shape(draws, [2, 3, 3, 3])
    x = draw_data(draws, shape)
    sets = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(x.ndim), count)]
    wide = x.astype(np.int64)
    expected = [(wide.max if k % 2 else wide.sum)(axes, keepdims=True).astype(x.dtype) for k, axes in enumerate(sets)]
    outs = [poisoned(each.shape, x.dtype) for each in expected]
    draws.launch(reduce_two if x.ndim == 2 else reduce_three, 1, x, *outs, shape)
    for axes, out, wanted in zip(sets, outs, expected):
        assert_equal(out, wanted, f"{axes=}")


def test_broadcasts(draws):
    def spread(x, row, column, out, M: Constant, N: Constant):
        tile = kt.load(x, (0, 0), (M, N))
        outer = kt.load(row, (0,), (N,)) * kt.load(column, (0, 0), (M, 1))
        kt.store(out, (0, 0), tile - kt.min(tile, 1, keepdims=True) + outer + kt.max(tile, 0))

    m, n = draw_shape(draws, [2])
    x = draw_data(draws, (m, n), limit=20)
    row, column = (draw_data(draws, shape, x.dtype, limit=7) for shape in (n, (m, 1)))
    out = poisoned((m, n), x.dtype)
    draws.launch(spread, 1, x, row, column, out, m, n)
    assert_equal(out, x - x.min(1, keepdims=True) + row * column + x.max(0))


def test_reshapes(draws):
    def regroup(x, y, out, BEFORE: Constant, AT: Constant, AFTER: Constant):
        kt.store(out, (0, 0), kt.load(x, AT, BEFORE).reshape(AFTER) - kt.load(y, (0, 0), AFTER))

    before = draw_shape(draws)
    size = math.prod(before)
    rows = draws.random.choice([count for count in range(1, size + 1) if size % count == 0])
    x = draw_data(draws, before, limit=50)
    y = draw_data(draws, (rows, size // rows), x.dtype, limit=50)
    out = poisoned(y.shape, x.dtype)
    draws.launch(regroup, 1, x, y, out, before, (0,) * x.ndim, y.shape)
    assert_equal(out, x.reshape(y.shape) - y)


def test_transposes(draws):
    def permute(x, out, SHAPE: Constant, AT: Constant, ORDER: Constant):
        kt.store(out, AT, kt.permute(kt.load(x, AT, SHAPE), ORDER))

    shape = draw_shape(draws, [2, 3, 4])
    order = draws.random.choice(list(itertools.permutations(range(len(shape))))[1:])
    x = draw_data(draws, shape)
    out = poisoned(x.transpose(order).shape, x.dtype)
    draws.launch(permute, 1, x, out, shape, (0,) * x.ndim, order)
    assert_equal(out, x.transpose(order))


def test_tiles_carried_by_a_loop(draws):
    def accumulate(x, y, out, tops, M: Constant, N: Constant):
        total = kt.load(y, (0, 0), (M, N))
        other = kt.zeros((M, N), x.dtype)
        top = kt.full((M, 1), -99, x.dtype)
        for k in range(kt.num_tiles(x, 0, (M, N))):
            tile = kt.load(x, (k, 0), (M, N))
            if k % 2 == 0:
                tile = tile + kt.load(y, (0, 0), (M, N))
            top = kt.maximum(top, kt.max(tile, 1, keepdims=True))
            total, other = other + tile, total - top
        kt.store(out, (0, 0), total - other)
        kt.store(tops, (0, 0), top)

    m, n = draw_shape(draws, [2])
    x = draw_data(draws, (3 * m, n), limit=5)
    y = draw_data(draws, (m, n), x.dtype, limit=5)
    out, tops = poisoned((m, n), x.dtype), poisoned((m, 1), x.dtype)
    draws.launch(accumulate, 1, x, y, out, tops, m, n)
    total, other, top = y, 0, -99
    for k, tile in enumerate(np.split(x, 3)):
        tile = tile + y * (k % 2 == 0)
        top = np.maximum(top, tile.max(1, keepdims=True))
        total, other = other + tile, total - top
    assert_equal(out, total - other)
    assert_equal(tops, top)


def test_conversions_of_one_tile_for_several_users(draws):
    def symmetrise(x, out, signs, wide, N: Constant):
        tile = kt.load(x, (0, 0), (N, N))
        positive = tile > 0
        kt.store(out, (0, 0), kt.where(kt.transpose(positive), tile, kt.transpose(tile)))
        kt.store(signs, (0, 0), positive)
        kt.store(wide, (0, 0), tile.astype(kt.float64))

    n = draws.random.choice([16, 32] if draws.fragments else [2, 5, 8, 16, 24, 32])
    x = draw_data(draws, (n, n))
    out, signs, wide = poisoned((n, n), x.dtype), x <= 0, poisoned((n, n), "float64")
    draws.launch(symmetrise, 1, x, out, signs, wide, n)
    assert_equal(out, np.where(x.T > 0, x, x.T))
    assert_equal(signs, x > 0)
    assert_equal(wide, x)


def test_a_tile_is_read_back_in_another_layout(draws):
    def twice(x, between, out, SHAPE: Constant, AT: Constant):
        kt.store(between, AT, kt.load(x, AT, SHAPE) + 1)
        kt.store(out, AT, kt.load(between, AT, SHAPE) + 1)
        kt.store(between, AT, kt.load(x, AT, SHAPE))

    x = draw_data(draws, draw_shape(draws))
    between, out = poisoned(x.shape, x.dtype), poisoned(x.shape, x.dtype)
    draws.launch(twice, 1, x, between, out, x.shape, (0,) * x.ndim)
    assert_equal(out, x + 2)
    assert_equal(between, x)
