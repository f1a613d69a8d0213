"""Subscripts on tiles, and `extract`, `insert`, `cat` and `astile`."""

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, sample

from .evaluation import assert_values, compiled, evaluate


@pytest.mark.parametrize("shape, dtype", [((32, 64), "float32"), ((12, 40), "int16"), ((4, 8), "int64")])
def test_subscripts(shape, dtype):
    def subscripts(t):
        aligned = (
            t[:, :4],
            t[:, 4:8],
            t[2:4],
            t[1],
            t[:, 3],
            t[::2],
            t[:, 1::2],
            t[2, 5],
            t[:3, :7],
            t[None, 1, ..., None],
        )
        others = t[1:, 3:], t[::-1], t[:, ::3], t[-1, -2:], t[3:0:-2, 5::-1], t[:, 1:2], t.T[1:3][0], (t + t)[:2][1]
        return *aligned, *others, len(t), t.size

    x = sample(shape, dtype)
    assert_values(evaluate(subscripts, x), subscripts(x))


@pytest.mark.parametrize("rows, cols", [(32, 64), (12, 24)])
def test_run_time_indices(rows, cols):
    high, wide = rows // 4, cols // 2

    def parts(x, i, j):
        t = kt.load(x, (0, 0), (rows, cols))
        part = kt.extract(t, (i, j), (high, wide))
        taken = part, t.extract((1, 0), (high, wide)), kt.extract(t, (i, j), ()), t[i], t[:, -i], t[-j, i]
        return *taken, kt.insert(t, (j, j), part), t.insert((2, 0), -part), kt.insert(t, (i, 5), 7.0)

    x, launch = sample((rows, cols)), compiled(parts)
    for i, j in ((3, 1), (2, 0)):
        part = x[i * high : (i + 1) * high, j * wide : (j + 1) * wide]
        changed = x.copy(), x.copy(), x.copy()
        changed[0][j * high : (j + 1) * high, j * wide : (j + 1) * wide] = part
        changed[1][2 * high : 3 * high, :wide] = -part
        changed[2][i, 5] = 7
        taken = part, x[high : 2 * high, :wide], x[i, j], x[i], x[:, -i], x[-j, i]
        assert_values(launch(x, i, j), [*taken, *changed])


@pytest.mark.parametrize("shape", [(8, 32), (3, 10), (1, 1)])
def test_cat(shape):
    def joins(cat, a, b):
        equal = cat((a, b), 0), cat((a, b), -1), cat((a, b, a), 1), cat((a,), 0), cat((a[0], b[0]), 0)
        return *equal, cat((a[:1], b, a[:2]), 0), cat((a, b[:, :4]), 1), cat((a.T, b.T), 1)

    a, b = sample(shape, seed=1), sample(shape, seed=2)
    assert_values(evaluate(lambda a, b: joins(kt.cat, a, b), a, b), joins(np.concatenate, a, b))


def test_formulas_and_astile():
    def made(n):
        numbers = kt.arange(64, dtype=kt.int32)
        table = kt.astile(((1, 2, n), (4.5, -n, 6)), dtype=kt.float16)
        return numbers[8:40], kt.cat((numbers, numbers * n), 0), table, kt.astile(n, dtype=kt.int8), table[1, 1]

    numbers, table = np.arange(64, dtype=np.int32), np.array([[1, 2, 3], [4.5, -3, 6]], np.float16)
    expected = [numbers[8:40], np.concatenate([numbers, numbers * 3]), table, np.int8(3), table[1, 1]]
    assert_values(compiled(made)(3), expected)


def test_parts_that_are_registers_move_no_data():
    @kt.transpile
    def swap_halves(x, out, first):
        t = kt.load(x, (0, 0), (32, 128))
        kt.store(out, (0, 0), kt.cat((kt.extract(t, (first, 0), (16, 128)), -t[:16]), 0))
        kt.store(out, (1, 0), kt.insert(t, (1, 0), t[:16]))

    x, out = sample((32, 128)), poisoned((64, 128))
    swap_halves[1](x, out, 1)
    assert_equal(out, np.concatenate([x[16:], -x[:16], x[:16], x[:16]]))
    body = swap_halves.emit(x, out, 1).partition("__global__")[2]
    assert "shared" not in body and "lanes" not in body


def test_parts_of_formulas():
    def parts(xp, n):
        numbers = xp.arange(96, dtype=xp.int32) * n
        grid = numbers[:12, None] * 100 + numbers[None, 3:67]
        joined = (kt.cat if xp is kt else np.concatenate)((grid, -grid), 1)
        flat = numbers[:48], numbers[1::2], numbers[::-3], numbers[n], (numbers > 7)[2:5]
        return *flat, grid.T[5:, n], grid[2:9, 8:][::2, 1], grid.reshape((3, 8, 32))[1:, :, 30], joined[n, 60:70]

    assert_values(compiled(lambda n: parts(kt, n))(3), parts(np, 3))


def test_a_part_of_a_formula_keeps_its_contiguity():
    @kt.transpile
    def copy(x, out):
        offsets = kt.bid(0) * 2048 + kt.arange(2048, dtype=kt.int32)
        kt.scatter(out, offsets[:1024], kt.gather(x, offsets[1024:]))

    x, out = sample(2048), poisoned(1024)
    copy[1](x, out)
    assert_equal(out, x[1024:])
    body = copy.emit(x, out).partition("__global__")[2]
    assert body.count("/*Run=*/4") == 2 and "kt::Tile<int" not in body and "shared" not in body
