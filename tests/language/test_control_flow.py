"""Branches and loops. Most functions here run in Python too, and the kernel must agree with that."""

import itertools

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, sample

from .evaluation import assert_values, compiled, tabulate

INT_MAX, INT_MIN = 2**31 - 1, -(2**31)
k = 99

scalars_and_constants = pytest.mark.parametrize("operands", ["scalars", "constants"])


def check_against_python(function, cases, operands):
    for case, row in zip(cases, tabulate(function, cases, "int32", operands)):
        assert [value.item() for value in row] == list(function(*case)), case


@scalars_and_constants
def test_ranges(operands):
    def visit(start, stop, step):
        count, last, digest = 0, -1, 0
        for i in range(start, stop, step):
            count, last, digest = count + 1, i, digest * 3 + i % 7
        return count, last, digest

    cases = [(9, 0, -4), (6, 2, 1), (0, 0, 1), (2, 6, -1), (-5, 5, 3), (0, 8, 4), (3, -4, -1), (0, 1, INT_MAX)]
    cases += [(INT_MAX - 2, INT_MAX, 4), (INT_MIN + 2, INT_MIN, -4), (INT_MIN, INT_MAX, 2**30), (5, INT_MIN, INT_MIN)]
    check_against_python(visit, cases, operands)


def test_constant_steps_do_not_wrap_the_counter():
    def visit(a, b):
        up, down = 0, 0
        for _ in range(a, b, 4):
            up += 1
        for _ in range(-a, -b, -4):
            down += 1
        return up, down

    check_against_python(visit, [(INT_MAX - 2, INT_MAX), (0, 9), (9, 0)], "scalars")


def test_a_wide_counter():
    def visit(start):
        last = start
        for i in range(start, start + 3):
            last = i
        return (last,)

    assert_values(compiled(visit)(np.int64(2**40)), [np.int64(2**40 + 2)])


@scalars_and_constants
def test_loop_variables(operands):
    def loops(n):
        i = -1
        for i in range(n):
            pass
        iterations, total, limit = 0, 0, n
        for j in range(limit):
            j += 10
            limit -= 1
            iterations, total = iterations + 1, total + j
        shadowing = 0
        for k in range(3):
            shadowing += k
        for j in range(2):
            for j in range(3):
                total += j
        return i, iterations, total, limit, shadowing

    check_against_python(loops, [(4,), (0,), (1,)], operands)


def test_a_long_constant_loop_stays_a_loop():
    def count(x):
        for _ in range(10**6):
            x = (x * 3 + 1) % 1001
        return (x,)

    assert_values(compiled(count)(5), count(5))


@scalars_and_constants
def test_break_and_continue(operands):
    def loops(n):
        total = 0
        for i in range(8):
            if i % 2:
                continue
            total += 100
            if i >= n:
                break
            total += i
        pairs = 0
        for i in range(4):
            for j in range(4):
                if j > i:
                    break
                elif j == n:
                    continue
                pairs = pairs * 2 + j
            if pairs > 40:
                break
        found = -1
        for found in range(10):
            if found * found > n:
                break
        return total, pairs, found

    check_against_python(loops, [(0,), (1,), (3,), (200,)], operands)


@scalars_and_constants
def test_while(operands):
    def collatz(n):
        steps, value = 0, n
        while value != 1:
            steps += 1
            if value % 2 == 0:
                value //= 2
                continue
            value = 3 * value + 1
        power = 1
        while True:
            power *= 2
            if power > n:
                break
        while False:
            power = 0
        return steps, power

    check_against_python(collatz, [(1,), (6,), (27,)], operands)


@scalars_and_constants
def test_simultaneous_assignment(operands):
    def sequences(n):
        a, b = 1, 2
        x, y, z = 1, 2, 3
        previous = current = 0
        for i in range(n):
            a, b = b, a + b
            x, y, z = y, z, x
            previous = current
            current = i * i
        p, q = n, n + 1
        if n > 1:
            p, q = q, p
        (first, second), third = (a, b), x
        return first, second, third, y, z, previous, current, p, q

    check_against_python(sequences, [(0,), (1,), (2,), (7,)], operands)


@scalars_and_constants
def test_branches_and_logic(operands):
    def decide(x, y):
        if x < 0:
            kind = -1
        elif x == 0:
            kind = 0
        elif y:
            kind = 1
        else:
            kind = 2
        nested = (1 if y else 2) if x > 2 else (3 if y else 4)
        return kind, nested, 2 < x < 5, 0 <= y < x != 9, x > 0 and y > 0, x > 0 or y > 0, not x, not (x and y)

    check_against_python(decide, list(itertools.product([-1, 0, 3, 9], [0, 2])), operands)


def test_and_and_or_give_an_operand():
    def logic(x, y):
        return x and y, x or y

    assert_values(compiled(logic)(2, 4), [np.int32(4), np.int32(2)])


@scalars_and_constants
def test_returns_from_anywhere_in_a_helper(operands):
    def sign(x):
        if x < 0:
            return -1
        if x == 0:
            return 0
        return 1

    def factors(n):
        for i in range(2, n):
            j = i
            while j < n:
                if i * j == n:
                    return i, j
                j += 1
        return 1, n

    def call(n):
        total = 0
        for i in range(3):
            total += factors(n + i)[0]
        return factors(n) + (sign(n - 7), total)

    check_against_python(call, [(1,), (7,), (15,)], operands)


def test_returns_from_a_kernel():
    @kt.transpile
    def count_up(out):
        block = kt.bid(0)
        if block == 1:
            return
        for i in range(4):
            kt.store(out, (block, i), kt.sum(kt.ones(512, kt.int32)))
            if i == block:
                return None
        kt.store(out, (block, 4), 1)
        return

    out = np.zeros((5, 5), np.int32)
    count_up[5](out)
    assert_equal(out, [[512, 0, 0, 0, 0], [0] * 5, [512, 512, 512, 0, 0], [512] * 4 + [0], [512] * 4 + [1]])


def test_only_the_chosen_operand_is_evaluated():
    def noted(log, position):
        kt.store(log, position, kt.load(log, position, ()) + 1)
        return position

    @kt.transpile
    def choose(x, log, out, i):
        n = x.shape[0]
        kt.store(out, 0, i < n and kt.load(x, i, (), check_bounds=False) > noted(log, 0))
        kt.store(out, 1, kt.load(x, i, (), check_bounds=False) if i < n else noted(log, 1))
        kt.store(out, 2, i < n or noted(log, 2) > 5)
        kt.store(out, 3, i < noted(log, 3) < noted(log, 4))

    for i, expected_log, expected in [(1, [1, 0, 0, 1, 1], [1, 8, 1, 1]), (2**30, [0, 1, 1, 1, 0], [0, 1, 0, 0])]:
        log, out = np.zeros(5, np.int32), poisoned(4, "int32")
        choose[1](np.int32([7, 8]), log, out, i)
        assert_equal(log, expected_log)
        assert_equal(out, expected)


def test_a_constant_branch_is_not_checked():
    def choose(x):
        if x.dtype == kt.float16:
            return no_such_function(x, kt.no_such_name)
        shape = (4,) if x.ndim == 1 else undefined
        if x is None or False and undefined:
            shape = "never"
        return kt.load(x, 0, shape), x is not None, 4 in shape, x.dtype not in (kt.int8, kt.float32)

    x = sample(4)
    assert_values(compiled(choose)(x), [x, True, True, False])


def test_a_literal_takes_the_type_that_it_merges_with():
    def merge(doubles, halves, n):
        total, from_integer, tile, best = 0.0, 0, 0, -1
        for i in range(n):
            total += kt.load(doubles, i, ())
            from_integer += kt.load(halves, i, ())
            tile = tile + kt.load(halves, 0, 4)
            best = max(best, kt.int64(i) << 40)
        chosen = 0.1
        if n > 1:
            chosen = kt.load(doubles, 0, ())
        return total, from_integer, tile, best, chosen, kt.load(halves, 0, ()) if n > 1 else 0.5

    run, doubles, halves = compiled(merge), np.float64([1, 1e-12, 3]), np.float16([0.25, 0.5, 1.5, 2])
    expected = [doubles[0] + doubles[1], np.float16(0.75), halves * 2, np.int64(2**40), np.float64(1), halves[0]]
    assert_values(run(doubles, halves, 2), expected)
    expected = [np.float64(0), np.float16(0), halves * 0, np.int64(-1), np.float64(0.1), np.float16(0.5)]
    assert_values(run(doubles, halves, 0), expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_sum_that_starts_as_a_literal_has_32_bits(dtype):
    def sums(unsigned, signed, halves, n):
        first, second, third, last = 0, 0, 0.0, 0
        for _ in range(n):
            for i in range(n):
                last = kt.load(unsigned, i, ())
                first += last
                second += kt.load(signed, i, ())
                third += kt.load(halves, i, ())
        return first, second, third, last

    most = np.iinfo(dtype).max
    actual = compiled(sums)(np.full(3, most, dtype), np.full(3, 100, "int8"), np.full(3, 60000, "float16"), 3)
    assert_values(actual, [np.uint32(9 * most), np.int32(900), np.float32(540000), np.dtype(dtype).type(most)])


def test_a_literal_that_stays_one_is_int32_or_float32():
    def merge(n):
        count, total, flag = 0, 0.0, False
        for _ in range(n):
            count, total, flag = count + 1, total + 0.5, not flag
        return count, total, flag

    assert_values(compiled(merge)(3), [np.int32(3), np.float32(1.5), np.True_])


def test_tiles_are_values():
    def steps(x, n):
        t = x
        u = t
        t += 1
        a, b, older = x, x * 0, x
        for _ in range(n):
            older = a
            following = a + b
            b = a
            a = following
            if n > 2:
                a, b = b, a * 2
        return u, t, a, b, older

    def in_kernel(array, n):
        return steps(kt.load(array, (0, 0), (16, 32)), n)

    run, x = compiled(in_kernel), sample((16, 32), "int32")
    for n in range(5):
        a, b, older = x, x * 0, x
        for _ in range(n):
            a, b, older = (a, (a + b) * 2, a) if n > 2 else (a + b, a, a)
        assert_values(run(x, n), [x, x + 1, a, b, older])


def test_tiles_of_different_origins_merge():
    def choose(x, which):
        ramp = kt.arange(32, dtype=kt.int32)
        if which == 0:
            tile = kt.load(x, (0, 0), (32, 32))
        elif which == 1:
            tile = kt.transpose(kt.load(x, (0, 0), (32, 32)))
        elif which == 2:
            tile = ramp[:, None] - ramp
        else:
            tile = kt.broadcast_to(kt.sum(kt.load(x, (0, 0), (32, 32)), 0), (32, 32))
        for _ in range(2):
            ramp = ramp + kt.max(tile, 1)
        return tile, ramp

    run, x, ramp = compiled(choose), sample((32, 32), "int32"), np.arange(32, dtype=np.int32)
    for which, tile in enumerate([x, x.T, ramp[:, None] - ramp, np.broadcast_to(x.sum(0, np.int32), x.shape)]):
        assert_values(run(x, which), [tile, ramp + 2 * tile.max(1)])


def test_a_formula_keeps_the_values_that_it_was_made_from():
    def remember(n):
        offset, kept = 0, kt.zeros(8, kt.int32)
        first = offset + n + kt.arange(8, dtype=kt.int32)
        for _ in range(n):
            ramp = offset + kt.arange(8, dtype=kt.int32)
            offset += 10
            kept = kept + ramp
        n = n * 2
        return first, kept, n

    ramp = np.arange(8, dtype=np.int32)
    assert_values(compiled(remember)(3), [ramp + 3, ramp * 3 + 30, 6])


def test_tuples_and_arrays_merge():
    @kt.transpile
    def ping_pong(a, b, steps):
        source, target = a, b
        state = (0, 1.0)
        for _ in range(steps):
            state = (state[0] + 1, state[1] * 2)
            kt.store(target, 0, kt.load(source, 0, 256, padding_mode=kt.PaddingMode.ZERO) * state[1] + state[0])
            source, target = target, source

    a, b = np.ones(256, np.float32), poisoned(256)
    ping_pong[1](a, b, 3)
    assert_equal([a, b], [[14] * 256, [115] * 256])


def test_a_mismatch_that_is_never_used_passes():
    def scratch(n):
        temporary = kt.zeros(4, kt.int8)
        if n > 0:
            temporary = kt.ones((2, 2), kt.float32)
            n += kt.sum(temporary).astype(kt.int32)
        for _ in range(n):
            temporary = kt.ones(8, kt.int32)
        temporary = 5
        return n, temporary

    assert_values(compiled(scratch)(1), [5, 5])
