"""Complex numbers and structs."""

import cmath
import dataclasses

import ml_dtypes
import numpy as np
import pytest

import kt
from kt import simt
from support import assert_equal, refused, sample

FUNCTIONS = (
    *(cmath.exp, cmath.log, cmath.log10, cmath.sqrt, cmath.sin, cmath.cos, cmath.tan, cmath.sinh, cmath.cosh),
    *(cmath.tanh, cmath.asin, cmath.acos, cmath.atan, cmath.asinh, cmath.acosh, cmath.atanh, cmath.phase, abs),
)


def formulas(z, w, r):
    total = 0j
    for _ in range(3):
        total = total * z + 0.1j
    return (
        *(function(z) for function in FUNCTIONS),
        *(z + w, r - z, z * w, z / w, r / z, z / r, -z * 0.1, z**-3, z**w, 2**z, z.conjugate(), total),
        *(complex(z.imag, r), cmath.rect(*cmath.polar(z)), z if r > 0 else 1, z == z.conjugate(), cmath.isfinite(z)),
    )


@pytest.mark.parametrize("dtype, real", [("complex64", "float32"), ("complex128", "float64")])
def test_complex_arithmetic_and_cmath(dtype, real):
    @kt.transpile(block=32)
    def compute(z, w, r, out: kt.Disjoint):
        i = simt.index()
        for k, value in enumerate(formulas(simt.shuffle_xor(z[i ^ 1], 1), w, r[i])):
            out[i, k] = value

    z, r = (sample(32) + 1j * sample(32, seed=1)).astype(dtype), sample(32, real, seed=2)
    z[:4] = complex(-2, 0.0), complex(-2, -0.0), complex(0.0, 3), complex(-0.0, 3)  # either side of the cuts
    w, out = np.dtype(dtype).type(0.5 - 0.25j), np.zeros((32, 35), dtype)
    compute[1](z, w, r, out)
    expected = [formulas(each, complex(w), real) for each, real in zip(z.tolist(), r.tolist())]
    np.testing.assert_allclose(out, expected, rtol=16 * np.finfo(dtype).eps)


def test_python_floats_keep_their_digits_where_their_complex_number_meets_doubles():
    @kt.transpile(block=1)
    def precise(out, x: float, n: int):
        out[0], out[1] = complex(x, 0.3), out[1] + (x + n) * 0.1j
        out[2] = complex(x, -x).imag * out[2].real

    out = np.ones(3, "complex128")
    precise[1](out, 0.1, 2)
    assert out.tolist() == [0.1 + 0.3j, 1 + 2.1 * 0.1j, -0.1]


def test_two_casts_of_one_name_are_not_taken_for_a_declaration():
    @kt.transpile(block=1)
    def choose(out, halves, n: int):
        if min(halves[0], halves[1]) > 1:
            out[0] = (complex(n, n) + out[0]) * out[1]

    out = np.array([1, 2j], "complex64")
    choose[1](out, np.array([2, 3], "float16"), 3)
    assert out[0] == (4 + 3j) * 2j


def test_complex_casts_and_literals_keep_their_precision():
    @kt.transpile(block=1)
    def convert(z: kt.In[kt.complex128, int], out: kt.Out[kt.complex128, int], w: complex):
        out[0] = kt.complex64(z[0])
        out[1] = kt.complex128(0.1) + 0.1j
        out[2] = w

    out = np.zeros(3, "complex128")
    convert[1](np.array([0.1 + 0.2j]), out, 0.3 + 0.7j)
    assert out.tolist() == [complex(np.complex64(0.1 + 0.2j)), 0.1 + 0.1j, 0.3 + 0.7j]


@dataclasses.dataclass(frozen=True)
class Vector:
    x: kt.float32
    y: kt.float32

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)


@dataclasses.dataclass(frozen=True)
class Body:
    alive: bool
    place: Vector
    mass: kt.float64

    def moved(self, step):
        return dataclasses.replace(self, place=self.place + step)


BODY = np.dtype([("alive", "?"), ("place", [("x", "f4"), ("y", "f4")]), ("mass", "f8")], align=True)


@pytest.mark.parametrize("check", ["0", "1"])
def test_arrays_of_structs(check, monkeypatch):
    @kt.transpile(block=32)
    def step(bodies: kt.In[Body, int], out: kt.Disjoint[Body, int], plain):
        i, board = simt.index(), simt.shared(32, Body)
        board[i] = bodies[i]
        simt.sync()
        body = board[31 - i]
        if body.alive:
            body = body.moved(Vector(1.0, plain[i].b))
        out[i] = body
        plain[i] = (plain[i].a + 1, body.mass)

    monkeypatch.setenv("KT_CHECK", check)
    bodies = np.array([(k % 2, (k, -k), k / 4) for k in range(32)], BODY)
    out, plain = np.zeros(30, BODY), np.array([(k, 2) for k in range(32)], [("a", "i4"), ("b", "f4")])
    step[1](bodies, out, plain)
    assert out.tolist() == [(k % 2 == 1, (k + k % 2, 2 * (k % 2) - k), k / 4) for k in range(31, 1, -1)]
    assert_equal([plain["a"], plain["b"]], [np.arange(1, 33), bodies["mass"][::-1]])

    with pytest.raises(kt.LaunchError, match="`bodies`.*Body"):
        step[1](plain.copy(), out, plain)
    with pytest.raises(kt.LaunchError, match="align=True"):
        step[1](bodies, out, np.zeros(32, [("a", "i1"), ("b", "f4")]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("source", ["cast", "product", "atomic"])
def test_a_16_bit_float_before_a_structs_padding_keeps_its_low_byte(dtype, source):
    """Such a struct is stored byte by byte, which ptxas 13.0 gets wrong for a register that a float operation made."""

    @kt.transpile(block=32)
    def fill(x, y, out):
        i = simt.index()
        if source == "cast":
            out[i] = (i, y.dtype(x[i]))
        elif source == "product":
            out[i] = (i, y[i] * y[i])
        else:
            out[i] = (i, simt.atomic_add(y, i, 1))

    x, out = sample(32), np.zeros(32, np.dtype([("a", "i4"), ("b", dtype)], align=True))
    y = x.astype(dtype)
    expected = y * y if source == "product" else y.copy()
    fill[1](x, y, out)
    assert_equal(out["b"], expected)


def orders(z, x):
    x[0] = z[0] < z[1]  # <-


def drops_a_part(z, x):
    x[0] = z[0]  # <-


def real_function(z, x):
    x[0] = kt.exp(z[0])  # <-


def as_a_tile(z, x):
    kt.store(z, (0,), kt.load(z, (0,), (4,)))  # <-


@pytest.mark.parametrize(
    "function, message",
    [(orders, "have only"), (drops_a_part, "is complex"), (real_function, "complex64"), (as_a_tile, "complex64")],
)
def test_refusals(function, message):
    with refused(match=message):
        kt.transpile(block=32)(function).emit(np.zeros(4, "complex64"), sample(4))


def test_a_field_with_the_name_of_a_struct():
    @dataclasses.dataclass(frozen=True)
    class V:
        x: kt.float32

    Cell = dataclasses.make_dataclass("Cell", [("before", V), ("V", kt.float32), ("after", V)], frozen=True)

    @kt.transpile(block=1)
    def kernel(out):
        cells = simt.local(2, Cell)
        cells[1] = Cell(V(1.0), 2.0, V(4.0))
        out[0] = cells[1].before.x + cells[1].V + cells[1].after.x

    out = np.zeros(1, np.float32)
    kernel[1](out)
    assert out[0] == 7
