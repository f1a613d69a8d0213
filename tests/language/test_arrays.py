"""Slices and subscripts of arrays, tiled views, advanced indexing, raw memory and foreign pointers."""

import numpy as np
import pytest

import kt
from support import assert_equal, padded, poisoned, sample

from .evaluation import assert_values, compiled

ZERO = kt.PaddingMode.ZERO


def test_slices():
    def loads(x, start, stop):
        rows = x.slice(0, start, stop)
        parts = rows, x.slice(axis=-1, start=start, stop=stop), rows.slice(1, 8, 24), x[start:, -stop:-1], x[3:99]
        parts += (x.slice(1, kt.assume_divisible_by(stop - 1, 4), start * 8), rows if start > 2 else x)
        return *(kt.load(part, (0, 0), (16, 32), padding_mode=ZERO) for part in parts), len(rows), rows.shape[1]

    x, launch = sample((12, 40)), compiled(loads)
    for start, stop in ((3, 9), (1, 5)):
        rows = x[start:stop]
        parts = rows, x[:, start:stop], rows[:, 8:24], x[start:, -stop:-1], x[3:], x[:, stop - 1 : start * 8]
        expected = [padded(part, (16, 32)) for part in (*parts, rows if start > 2 else x)]
        assert_values(launch(x, start, stop), [*expected, stop - start, 40])


def test_a_slice_keeps_program_order_with_its_array():
    @kt.transpile
    def kernel(x):
        for k in range(3):
            part = x.slice(0, k * 132, 2048)
            kt.store(part, 0, kt.load(part, 0, 1024) * 2 + k)
        kt.store(x, 0, kt.load(x, 0, 1024) + 1)

    x = np.arange(2048, dtype=np.int32)
    expected = x.copy()
    for k in range(3):
        expected[k * 132 :][:1024] = expected[k * 132 :][:1024] * 2 + k
    expected[:1024] += 1
    kernel[1](x)
    assert_equal(x, expected)


def test_subscripts():
    def subscripts(x, i):
        cols = kt.arange(8, dtype=kt.int32) - 2
        x[-1, cols] = x[i, cols] * 2
        x[0, i] += 1
        return x[-i, -1], x[i, cols + 99], x[kt.uint8(1), cols]

    x = sample((4, 16))
    expected, cols = x.copy(), np.arange(8) - 2
    expected[-1, cols] = x[2, cols] * 2
    expected[0, 2] += 1
    assert_values(compiled(subscripts)(x, 2), [expected[-2, -1], [0] * 8, expected[1, cols]])
    assert_equal(x, expected)


def test_tiled_views():
    def views(x, out, n):
        plain = x.tiled_view((4, 8), padding_mode=kt.PaddingMode.NEG_INF)
        sliding = x.tiled_view((4, 8), padding_mode=ZERO, traversal_steps=(3, 5))
        chosen = plain if n > 9 else out.tiled_view((4, 8), padding_mode=kt.PaddingMode.NEG_INF)
        chosen.store((0, 0), kt.arange(8, dtype=kt.float32))
        out.tiled_view((1, 2), traversal_steps=(5, 3)).store((1, n), 7)
        counts = plain.num_tiles(0), sliding.num_tiles(1), sliding.traversal_steps[0], plain.tile_shape[1]
        kinds = plain.dtype == kt.float32, isinstance(plain, kt.TiledView)
        return plain.load((n, 1)), sliding.load((n, 2)), x.tiled_view(()).load((n, 3)), *counts, *kinds

    x, out = sample((9, 14)), np.zeros((6, 8), np.float32)
    expected = [padded(x[8:, 8:], (4, 8), -np.inf), padded(x[6:, 10:], (4, 8)), x[2, 3], 3, 3, 3, 8, True, True]
    assert_values(compiled(views)(x, out, 2), expected)
    assert_equal(out, [*[range(8)] * 4, [0] * 8, [0] * 6 + [7] * 2])


def test_advanced_indexing():
    @kt.transpile
    def kernel(x, rows, out, start):
        chosen = kt.load(rows, 0, 4)
        tile = kt.load_advanced_indexing(x, (kt.Slice(1, 2), chosen, kt.Slice(start, 16)), padding_mode=ZERO)
        kt.store_advanced_indexing(out, (kt.Slice(0, 2), 3 - kt.arange(4, dtype=kt.int32), kt.Slice(0, 16)), tile)

    x, rows = sample((3, 6, 20)), np.array([5, 0, 6, 2], np.int32)
    for start in (4, 7):
        out = poisoned((2, 4, 16))
        kernel[1](x, rows, out, start)
        assert_equal(out[:, ::-1], padded(x, (3, 7, 32))[1:, rows, start : start + 16])


def test_raw_memory_and_foreign_pointers():
    def raw(x, table):
        memory, offsets = x.get_raw_memory(), x.strides[0] + kt.arange(16, dtype=kt.int32)
        found = memory.load_offset(offsets, mask=offsets < 20, padding_value=-1)
        memory.store_offset(offsets[:2] - 8, found[:2])
        table[0] = kt.bitcast(x.foreign_pointer, kt.int64) + 8 * 4
        pointer = kt.bitcast(table[0], kt.foreign_pointer_dtype(memory.dtype))
        rows = kt.Array.from_foreign(pointer, (2, x.shape[1]), (x.strides[0], 1))
        flipped = kt.Array.from_foreign(x.foreign_pointer, (8, 4), (1, 8))
        rows[1, 7] = 5.0
        return found, kt.load(rows, (0, 0), (2, 4)), kt.load(flipped, (0, 0), (8, 1))

    x = sample((4, 8))
    expected = x.copy()
    expected[0, :2], expected[2, 7] = x[1, :2], 5
    values = [padded(x.ravel()[8:20], (16,), -1), x[1:3, :4], expected[:1].T]
    assert_values(compiled(raw)(x, np.zeros(1, np.int64)), values)
    assert_equal(x, expected)


def test_arrays_indexed_with_int64():
    @kt.transpile
    def kernel(x: kt.IndexedWithInt64, out: kt.IndexedWithInt64, far: kt.int64):
        kt.static_assert(x.shape[0].dtype == x.strides[0].dtype == kt.int64)
        near = kt.load(x[1:], (0, 1), (4, 8), padding_mode=ZERO)
        kt.store(out, (0, 0), near + kt.load(x, (far, 0), (4, 8), padding_mode=ZERO) + kt.gather(x, (far, 0)))
        kt.store(out, (far, 0), near * 0)

    x, out = sample((4, 12)), poisoned((4, 8))
    kernel[1](x, out, 2**32)
    assert_equal(out, padded(x[1:, 8:], (4, 8)))


def test_dependent_launch():
    @kt.transpile
    def double(x):
        kt.grid_dependency_control_wait()
        x[0] *= 2
        kt.grid_dependency_control_launch_dependents()

    x = np.ones(1, np.int32)
    for _ in range(3):
        kt.launch(None, (1,), double, (x,), programmatic_dependent_launch=True)
    assert x[0] == 8


@pytest.mark.parametrize("name", [name for name in dir(kt) if name.lower().startswith("multicast")])
def test_multicast_is_out_of_scope(name):
    with pytest.raises(kt.TileUnsupportedFeatureError, match="scope"):
        getattr(kt, name)(None, None)


def test_a_slice_may_be_made_between_two_loads():
    @kt.transpile
    def add_shifted(x, out, shift):
        kt.store(out, 0, kt.load(x, 0, 64) * 2 + kt.load(x.slice(0, shift, shift + 64), 0, 64))

    x, out = np.arange(128, dtype=np.int32), poisoned(64, "int32")
    add_shifted[1](x, out, 5)
    assert_equal(out, x[:64] * 2 + x[5:69])


@pytest.mark.parametrize("shape", [(8, 0), (0, 3)])
def test_an_empty_array_in_a_list_costs_the_others_nothing(shape):
    @kt.transpile
    def total(parts, out):
        tile = kt.load(parts[kt.bid(0)], (0, 0), (8, 64), padding_mode=kt.PaddingMode.ZERO)
        kt.store(out, (kt.bid(0), 0), tile)

    full, empty, out = np.ones((8, 64), np.float32), np.ones(shape, np.float32), poisoned((16, 64))
    total[2]([empty, full], out)
    assert_equal(out, np.vstack([0 * full, full]))
    assert total.emit([empty, full], out) == total.emit([full, full], out)
