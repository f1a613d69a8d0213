"""`load` and `store`: tile sizes, edges, padding, `order=`, views of arrays, and the order of accesses."""

import math

import numpy as np
import pytest

import kt
from support import DTYPES, FLOATS, assert_equal, padded, poisoned, sample

from .evaluation import assert_values, compiled

Int = kt.Constant[int]
Padding = kt.PaddingMode


@kt.transpile
def copy(x, out, TILE: Int):
    kt.store(out, kt.bid(0), kt.load(x, kt.bid(0), TILE))


@kt.transpile
def copy_2d(x, out, TM: Int, TN: Int):
    index = kt.bid(0), kt.bid(1)
    kt.store(out, index=index, tile=kt.load(x, index=index, shape=(TM, TN)))


def check_copy(dtype, tile, size):
    x, buffer = sample(size, dtype), poisoned(size + 64, dtype)
    copy[kt.cdiv(size, tile)](x, buffer[32:-32], tile)
    assert_equal(buffer, np.concatenate([poisoned(32, dtype), x, poisoned(32, dtype)]))


@pytest.mark.parametrize("tile", [1, 2, 3, 8, 32, 96, 128, 1000, 4096, 5000, 65536])
def test_every_size_of_tile(tile):
    check_copy("float32", tile, 2 * tile + 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    check_copy(dtype, 2048, 5008)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_every_length_of_tail(dtype):
    for size in [*range(1, 35), 255, 256, 257]:
        check_copy(dtype, 256, size)


VIEWS = {
    "contiguous": lambda a: a[:40, :48].copy(),
    "pitched": lambda a: a[:40, :48],
    "misaligned": lambda a: a[1:41, 1:49],
    "odd pitch": lambda a: a[:40, :49].copy()[:, :48],
    "transposed": lambda a: a[:48, :40].T,
    "strided": lambda a: a[:80:2, :144:3],
    "rows reversed": lambda a: a[39::-1, :48],
    "columns reversed": lambda a: a[:40, 47::-1],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_and_written(view):
    x, out = VIEWS[view](sample((96, 160), "float16")), VIEWS[view](poisoned((96, 160), "float16"))
    copy_2d[3, 2](x, out, 16, 32)
    assert_equal(out, x)
    whole = out if out.base is None else out.base
    assert np.count_nonzero(~np.isnan(whole)) == x.size


@pytest.mark.parametrize("shape", [(48,), (40, 1), ()])
def test_a_broadcast_input(shape):
    x, out = np.broadcast_to(sample(shape), (40, 48)), poisoned((40, 48))
    copy_2d[3, 2](x, out, 16, 32)
    assert_equal(out, x)


def test_alignment_is_judged_at_each_launch():
    x = sample(1040)
    for start, out_start in [(0, 0), (1, 0), (0, 3), (4, 4), (0, 0)]:
        out = poisoned(1040)[out_start : out_start + 1024]
        copy[1](x[start : start + 1024], out, 1024)
        assert_equal(out, x[start : start + 1024])


@pytest.mark.parametrize("tm, tn", [(1, 64), (64, 1), (3, 7), (12, 20), (8, 32768)])
def test_shapes_of_tile(tm, tn):
    x = sample((min(tm, 40) + 2, min(tn, 4000) + 12), "float32")
    out = poisoned(x.shape)
    copy_2d[kt.cdiv(x.shape[0], tm), kt.cdiv(x.shape[1], tn)](x, out, tm, tn)
    assert_equal(out, x)


def test_a_three_dimensional_grid_over_rank_five():
    @kt.transpile
    def number_blocks(x, out):
        i, j, k = kt.bid(0), kt.bid(1), kt.bid(2)
        number = (i * kt.num_blocks(1) + j) * kt.num_blocks(2) + k
        kt.store(out, (i, j, 0, k, 0), kt.load(x, (i, j, 0, k, 0), (1, 1, 4, 2, 8)) + number)

    x, out = sample((2, 3, 3, 8, 5), "int32"), poisoned((2, 3, 3, 8, 5), "int32")
    number_blocks[2, 3, 4](x, out)
    assert_equal(out, x + np.arange(24, dtype=np.int32).reshape(2, 3, 1, 4, 1).repeat(2, axis=3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_padding_modes(dtype):
    def load(x, mode):
        return kt.load(x, (0, 0), (4, 16), padding_mode=mode)

    def loads(x):
        finite = load(x, Padding.ZERO), load(x, Padding.NEG_ZERO), load(x, Padding.NAN)
        return finite + (load(x, Padding.POS_INF), load(x, Padding.NEG_INF), load(x, Padding.UNDETERMINED))

    x = sample((3, 16), dtype)[:, :11]
    *values, undetermined = compiled(loads)(x)
    assert_values(values, [padded(x, (4, 16), value) for value in (0.0, -0.0, math.nan, math.inf, -math.inf)])
    assert np.signbit(np.float64([values[0][3, 0], values[1][3, 0], values[1][0, 11]])).tolist() == [False, True, True]
    assert_equal(undetermined[:3, :11], x)


def test_a_tile_wholly_outside_is_padded_or_skipped():
    @kt.transpile
    def move(x, loaded, stored, i, j):
        kt.store(loaded, (0, 0), kt.load(x, (i, j), (8, 16), padding_mode=Padding.NEG_INF))
        kt.store(stored, (i, j), kt.ones((8, 16), kt.float32))

    # The largest indices would come back inside if the offset wrapped.
    for i, j in [(2, 0), (0, 2), (-1, 0), (0, -1), (1, -1), (1000, 1000), (2**29, 0), (0, 2**28), (-(2**31), 0)]:
        loaded, buffer = poisoned((8, 16)), poisoned((48, 96))
        move[1](sample((48, 96))[16:32, 32:64], loaded, buffer[16:32, 32:64], i, j)
        assert (loaded == -math.inf).all() and np.isnan(buffer).all(), (i, j)


def test_an_empty_array_gives_padding():
    def load(x):
        return (kt.load(x, (0, 0), (4, 4), padding_mode=Padding.ZERO),)

    assert_values(compiled(load)(np.zeros((3, 0), np.int16)), [np.zeros((4, 4), np.int16)])


def test_scalar_loads_and_stores():
    @kt.transpile
    def lookup(table, positions, out, total):
        position = kt.load(positions, kt.bid(0), ())
        value = kt.load(table, (position, 1), shape=(), padding_mode=Padding.ZERO)
        kt.store(out, (kt.bid(0), 0), value)
        kt.store(out, (kt.bid(0), 1), kt.sum(kt.load(table, (position, 0), (1, 4), padding_mode=Padding.ZERO)))
        if kt.bid(0) == 0:
            kt.store(total, (), kt.load(total, (), ()) + 1)

    table, out, total = np.arange(12, dtype=np.int32).reshape(3, 4), poisoned((3, 2), "int32"), np.array(41, np.int32)
    lookup[3](table, np.int64([2, 0, 3]), out, total)
    assert_equal(out, [[9, 38], [1, 6], [0, 0]])
    assert total == 42


@pytest.mark.parametrize("order, axes", [("C", (0, 1, 2)), ("F", (2, 1, 0)), ((1, 2, 0),) * 2, ((0, 2, 1),) * 2])
def test_order_permutes_index_and_shape(order, axes):
    @kt.transpile
    def reorder(x, permuted, restored, counts):
        index, shape = (kt.bid(0), kt.bid(1), kt.bid(2)), (4, 8, 16)
        kt.store(permuted, index, kt.load(x, index, shape, order=order))
        kt.store(restored, index, kt.load(permuted, index, shape), order=order)
        if kt.bid(0) + kt.bid(1) + kt.bid(2) == 0:
            kt.store(counts, 0, kt.num_tiles(x, 0, shape, order))
            kt.store(counts, 1, kt.num_tiles(x, axis=2, shape=shape, order=order))

    x = sample((9, 20, 36))
    permuted, restored, counts = poisoned(x.transpose(axes).shape), poisoned(x.shape), poisoned(2, "int32")
    grid = tuple(map(kt.cdiv, permuted.shape, (4, 8, 16)))
    reorder[grid](x, permuted, restored, counts)
    assert_equal(permuted, x.transpose(axes))
    assert_equal(restored, x)
    assert_equal(counts, grid[::2])


def test_hints_change_no_result():
    @kt.kernel(occupancy=2, num_ctas=2, opt_level=2)
    def hinted(x, out):
        tile = kt.load(x, (kt.bid(0), 0), (16, 64), check_bounds=False, latency=3, allow_tma=False)
        kt.store(out, (kt.bid(0), 0), tile - kt.max(tile, 0), check_bounds=False, latency=10, allow_tma=True)

    x = sample((48, 64))
    for kernel in [hinted, *(hinted.replace_hints(num_worker_warps=warps) for warps in (4, 16))]:
        out = poisoned(x.shape)
        kernel[3](x, out)
        assert_equal(out, x - x.reshape(3, 16, 64).max(1).repeat(16, axis=0))


def test_a_load_sees_an_earlier_store_by_other_threads():
    @kt.transpile
    def through_memory(x, scratch, out, steps):
        tile = kt.load(x, (0, 0), (64, 64))
        for _ in range(steps):
            kt.store(scratch, (0, 0), tile)
            tile = kt.load(scratch, (0, 0), (64, 64), order=(1, 0)) + tile * 3 + kt.load(scratch, (63, 1), ())
        kt.store(out, (0, 0), tile)

    x, out = sample((64, 64), "int32"), poisoned((64, 64), "int32")
    through_memory[1](x, poisoned((64, 64), "int32"), out, 3)
    for _ in range(3):
        x = x.T + x * 3 + x[63, 1]
    assert_equal(out, x)


def test_stores_and_loads_of_one_array_keep_program_order():
    @kt.transpile
    def overwrite(x, before, flag):
        old = kt.load(x, 0, 1024)
        kt.store(x, 0, kt.full(1024, 1, kt.int32))
        if flag:
            kt.scatter(x, 1023 - kt.arange(512, dtype=kt.int32), 2)
        kt.store(x, 700, 3)
        kt.store(before, 0, old)

    for flag in (True, False):
        x, before = np.arange(1024, dtype=np.int32), poisoned(1024, "int32")
        overwrite[1](x, before, flag)
        assert_equal(before, np.arange(1024))
        assert_equal(x, [1] * 512 + [1 + flag] * 188 + [3] + [1 + flag] * 323)


def test_in_place_launches():
    @kt.transpile
    def update(x, y, out, again):
        tile = kt.load(x, (0, 0), (64, 64))
        kt.store(out, (0, 0), kt.load(y, (0, 0), (64, 64), order=(1, 0)) * 2 + tile)
        kt.store(again, (0, 0), kt.load(x, (0, 0), (64, 64), order=(1, 0)))

    original = sample((64, 64), "int32")
    for in_place in (False, True, False):
        x, again = original.copy(), poisoned((64, 64), "int32")
        out = x if in_place else poisoned((64, 64), "int32")
        update[1](x, x, out, again)
        assert_equal(out, original.T * 2 + original)
        assert_equal(again, out.T if in_place else original.T)


def test_a_shift_between_overlapping_views():
    x = np.arange(1028, dtype=np.float32)
    copy[1](x[:1024], x[4:], 1024)
    assert_equal(x[4:], np.arange(1024))


def test_a_small_tile_is_updated_once():
    """More threads than elements: those that hold a copy must not add again."""

    @kt.transpile
    def increment(x, large, steps):
        for _ in range(steps):
            kt.store(x, 0, kt.load(x, 0, 4) + 1)
            kt.store(x, 4, kt.load(x, 4, ()) + 1)
        kt.store(large, 0, kt.zeros(4096, kt.int32))

    x = np.zeros(5, np.int32)
    increment[1](x, poisoned(4096, "int32"), 3)
    assert_equal(x, [3] * 5)
