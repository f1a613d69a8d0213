"""Calls, tuples, globals and other compile-time values."""

import enum
import functools

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, refused, sample

from . import library
from .evaluation import assert_values, compiled, evaluate, every_kind_of_operand, tabulate
from .library import amplify as renamed

GAIN = 100
SIZES = (2, (4, 8))


class Mode(enum.Enum):
    PLAIN = 1
    DOUBLED = 2


def test_helpers_in_another_module():
    def call(x):
        return library.load_and_centre(x) + (renamed(GAIN), library.amplify(1, offset=library.GAIN))

    x = sample((4, 8), "int32")
    assert_values(compiled(call)(x), [x - x.min(), x * 3 + 6, 306, 6])


def test_an_error_in_a_helper_shows_the_calls_that_led_there():
    def call(x):
        return (library.mismatched(x),)

    with refused(kt.TileTypeError) as caught:
        evaluate(call, sample((2, 2)))
    assert caught.value.loc.filename.endswith("library.py")
    assert "return (library.mismatched(x),)" in str(caught.value)


@every_kind_of_operand
def test_every_kind_of_parameter(operands):
    def mix(a, /, b=2, *rest, c, d=5):
        return a + 10 * b + 100 * c + 1000 * d + (rest[-1] * 10000 if len(rest) else 0)

    def forward(*args, **kwargs):
        return mix(*args, **kwargs) + (1 if "d" in kwargs else 0)

    def call(x):
        return mix(x, c=3), mix(1, x, c=x, d=x), mix(1, 2, 3, x, c=0), mix(*(x, x), d=1, c=2), forward(x, c=1, d=2)

    [row] = tabulate(call, [(7,)], "int32", operands)
    assert_values(row, call(7))


def test_one_helper_serves_several_types():
    def clamp(x, low, high):
        x = max(x, low)
        return min(x, high)

    def call(tile, n):
        x = n.item()
        return clamp(tile, 0, 1), clamp(x, 0, 5), clamp(x * 0.5, 0, 5), clamp(clamp(x, 8, 9), 0, x), clamp(9, 0, 5), x

    tile = np.float16([-1, 0.5, 2, 0])
    expected = [np.clip(tile, 0, 1), np.int32(5), np.float32(3.5), np.int32(7), 5, 7]
    assert_values(evaluate(call, tile, np.int32([7])), expected)


def test_recursion_on_constants():
    def power(x, n):
        return x if n == 1 else x + power(x, n - 1)

    def call(x):
        return (power(x, 200),)

    assert_values(compiled(call)(3), [600])


def test_closures_with_one_text_are_different_kernels():
    def make(factor, helper):
        @kt.transpile
        def apply(out):
            kt.store(out, 0, helper(kt.bid(0) + factor))

        return apply

    out = poisoned(3, "int32")
    for position, kernel in enumerate([make(2, abs), make(3, abs), make(3, library.amplify)]):
        kernel[1](out[position:])
    assert_equal(out, [2, 3, 15])


def test_tuples():
    def call(x):
        items: tuple = (x, 2) + (3,)
        same = more = (*items, x * 2)
        rows, (inner, cols) = SIZES
        [single] = (x,)
        shapes = (inner, cols) == SIZES[1], SIZES[1] != (4, 8), len(more), len(())
        return more[1:] + same[::-1] + shapes + (items[-1], SIZES[1][0], rows, single)

    assert_values(compiled(call)(7), call(7))


def test_augmented_assignments():
    def call(x):
        a = b = c = d = e = f = g = h = i = j = m = x
        a += 2
        b -= 2
        c *= 2
        d //= 2
        e %= 4
        f &= 5
        g |= 8
        h ^= 1
        i <<= 2
        j >>= 1
        m /= 2
        m **= 2
        return a, b, c, d, e, f, g, h, i, j, m, x

    assert_values(compiled(call)(7), call(7))


def test_constants_of_every_kind():
    @kt.transpile
    def configured(out, bias, MODE: kt.Constant, NAME: kt.Constant[str], SHAPE: kt.Constant, DTYPE: kt.Constant):
        tile = kt.full(SHAPE, 2.5, kt.float32).astype(DTYPE)
        if MODE is Mode.DOUBLED:
            tile *= 2
        if NAME == "negated":
            tile = -tile
        if bias is not None:
            tile += kt.load(bias, 0, SHAPE)
        kt.store(out, 0, tile)

    out = poisoned(4)
    configured[1](out, None, Mode.DOUBLED, "negated", (2,), kt.int8)
    assert_equal(out, [-4, -4, np.nan, np.nan])
    configured[1](out, np.float32([1, 2, 3, 4]), Mode.PLAIN, "", (4,), kt.float32)
    assert_equal(out, [3.5, 4.5, 5.5, 6.5])


def test_a_wrapper_is_not_skipped():
    def negated(function):
        @functools.wraps(function)
        def wrapper(*args):
            return -function(*args)

        return wrapper

    @negated
    def double(x):
        return 2 * x

    def call(x):
        return (double(x),)

    assert_values(compiled(call)(7), [-14])


@pytest.mark.parametrize("value", [1, 16, 7])
def test_no_integer_argument_is_special(value):
    def call(n):
        return n, n.astype(kt.float16), kt.full(2, 3, kt.int8) * n

    assert_values(compiled(call)(value), [np.int32(value), np.float16(value), np.int32([3 * value] * 2)])
