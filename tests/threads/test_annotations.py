"""Annotations convert the scalars of a thread kernel, whether Python keeps them as objects or as text."""

import numpy as np
import pytest

import kt
from language.modules import import_text
from support import assert_equal, poisoned, refused

MODULE = """
import dataclasses, typing
import kt

if typing.TYPE_CHECKING:
    import absent

Wide = kt.int64

def area(w: kt.int64, h: Wide): return w * h
def quoted(w: "kt.int64", note: "not Python" = 0, other: "absent.Thing" = 0): return w * w
def optional(w: kt.int64 | None = None, *, h: typing.Optional[kt.uint32] = None): return w * w + kt.int64(h >> 1)
def mean(a: float, b: float) -> float: return (a + b) / 2
def same(x) -> int: return x
def kept(n: int, x: float): return n + 1, x * 3
def both(x) -> tuple[kt.int64, kt.uint8]: return x, x
def first(items: tuple[kt.int64, ...]): return items[1] * items[1]

def sign(x) -> kt.int64:
    if x < 0:
        return x
    return kt.int8(1)

def squaring(dtype):
    def square(x: dtype): return x * dtype(x)
    return square

square = squaring(kt.int64)

@dataclasses.dataclass(frozen=True)
class Count:
    n: kt.int64

class Named(typing.NamedTuple):
    n: kt.int64

@kt.transpile(block=1)
def kernel(n: int, pixels, doubles, out):
    def nested(x: Wide): return x * x

    total: out.dtype = 0
    for _ in range(3):
        total += kt.int32(2**30)
    results = area(n, n), quoted(n), optional(n, h=-n), mean(pixels[0], pixels[0]), same(pixels[0]) + same(pixels[0])
    results += *kept(kt.int64(2**40), doubles[0]), both(n)[0] * n, both(n)[1], first((0, n)), sign(-n) * n, square(n)
    results += Count(n).n * n, Named(n).n * n, nested(n), total
    for k, result in enumerate(results):
        out[k] = result
"""


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_annotations_convert_scalars(header, tmp_path):
    n, out = 100_000, poisoned(16, "float64")
    import_text(tmp_path / "annotated.py", header + MODULE).kernel[1](n, np.uint8([200]), np.float64([0.1]), out)
    square = n * n
    expected = [square, square, square + (2**32 - n) // 2, 200, 400, 2**40 + 1, 0.1 * 3, square, n % 256]
    assert_equal(out, [*expected, square, -square, *[square] * 4, 3 * 2**30])


def test_an_annotation_from_an_enclosing_function():
    def squaring(dtype):
        def square(x: dtype):
            return x * x

        return square

    square = squaring(kt.int64)

    @kt.transpile(block=1)
    def kernel(n, out):
        out[0] = square(n)

    out = poisoned(1, "int64")
    kernel[1](2**20, out)
    assert out[0] == 2**40


def test_a_fraction_is_not_dropped():
    def halve(n: kt.int32):
        return n // 2

    @kt.transpile(block=1)
    def kernel(x):
        x[0] = halve(x[0])  # <-

    with refused(match="`n` of `halve` must be int32"):
        kernel[1](np.ones(1, "float32"))


def test_a_tile_kernel_ignores_them():
    def halve(n: kt.int32) -> kt.int32:
        return n / 2

    @kt.transpile
    def kernel(x):
        x[0] = halve(x[0])

    x = np.float32([1.5])
    kernel[1](x)
    assert x[0] == 0.75
