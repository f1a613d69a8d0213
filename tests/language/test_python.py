"""Closures, dataclasses, `with`, comprehensions, and what Python evaluates at compile time."""

import contextlib
import dataclasses
import enum
import typing

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, refused, small_integers

from .evaluation import assert_values, compiled, evaluate

HALVE, NEGATE = lambda x: x // 2, lambda x: (lambda y: -y)(x)
SETTINGS = {"scale": 3}


@dataclasses.dataclass(frozen=True)
class Vector:
    x: kt.Tile
    y: kt.Tile = 1

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __neg__(self):
        return -1 * self

    def __getitem__(self, axis):
        return (self.x, self.y)[axis]

    @property
    def norm(self):
        return self.dot(self)

    def dot(self, other):
        return self.x * other.x + self.y * other.y

    @staticmethod
    def zero():
        return Vector(0, 0)

    @classmethod
    def diagonal(cls, size):
        return cls(size, size)


class Pair(typing.NamedTuple):
    first: typing.Any
    second: typing.Any


ORIGIN = Vector(10, 20)


def test_closures_and_lambdas():
    def twice(function):
        return lambda x: function(function(x))

    def closures(t, n):
        offset = 1

        def shifted(x, scale=2, *more, **options):
            return x * scale + offset + sum(more) + options.get("extra", 0)

        early = shifted(t)
        offset = n
        total = 0
        for k in range(n):
            total += (lambda: k + offset)()

        @twice
        def grow(x):
            return x * 3 + 1 if x % 2 else x // 2

        def factorial(k):
            return 1 if k == 0 else k * factorial(k - 1)

        return early, shifted(t, 3, 4, 5, extra=6), total, grow(n), factorial(5), HALVE(t), twice(NEGATE)(t)

    t = small_integers(8, "int32")
    actual = compiled(lambda x, n: closures(kt.load(x, 0, 8), n))(t, 5)
    assert_values(actual, [t * 2 + 1, t * 3 + 20, 35, 8, 120, t // 2, t])


def test_dataclasses():
    def vectors(n):
        total = Vector.zero()
        for k in range(n):
            total += 2 * Vector(k) if k % 2 else -Vector.diagonal(k)
        moved = dataclasses.replace(total + ORIGIN, y=n)
        tests = total == moved, total != moved, isinstance(total, Vector), isinstance(n, kt.Tile), hasattr(total, "z")
        return total.x, total[1], total[n - 5], moved.norm, ORIGIN.dot(Vector(y=n, x=1)), *tests

    assert_values(compiled(vectors)(5), [2, -2, 2, 169, 110, False, True, True, True, False])


def test_named_tuples():
    class Running(typing.NamedTuple):
        total: typing.Any
        count: int = 0

        def including(self, x):
            return Running(count=self.count + 1, total=self.total + x)

    def running(x, n):
        state = Running(kt.zeros(4, kt.int32))
        for k in range(n):
            state = state.including(kt.load(x, k, 4)) if k != 1 else state._replace(count=100)
        total, _ = state
        return total, state.count, isinstance(state, Running), Pair(n, 2)[0], Pair(1, 2)._replace(first=3) == (3, 2)

    assert_values(compiled(running)(np.arange(12, dtype=np.int32), 3), [np.int32([8, 10, 12, 14]), 101, True, 3, True])


def test_a_named_tuple_with_its_own_constructor_is_refused():
    class Doubled(Pair):
        def __new__(cls, first, second):
            return super().__new__(cls, 2 * first, second)

    def make(n):
        return Doubled(n, 1).first  # <-

    with refused(match="constructor of its own"):
        compiled(make)(1)


def test_aggregate_arguments():
    @kt.transpile
    def kernel(nested, vector, pair, arrays):
        (out, (scale, shift)), total = nested, kt.zeros(4, kt.int32)
        for k in range(len(arrays)):
            total += kt.load(arrays[k], 0, 4, padding_mode=kt.PaddingMode.ZERO)
        kt.store(out, 0, total * scale + shift + vector.norm + pair.second + arrays[-1].shape[0])

    out, arrays = poisoned(4, "int32"), [np.arange(n, dtype=np.int32) for n in (4, 2, 3)]
    kernel[1]((out, (2, 100)), Vector(3, 4), Pair(0, 1000), arrays)
    assert_equal(out, np.array([0, 3, 4, 3]) * 2 + 1128)


def test_with_runs_the_rest_of_the_manager_on_every_way_out():
    def note(log, digit):
        kt.store(log, 0, kt.load(log, 0, ()) * 10 + digit)

    @contextlib.contextmanager
    def noted(log, digit):
        note(log, digit)
        try:
            yield digit + 1
        finally:
            note(log, 9)

    @contextlib.contextmanager
    def nested(log):
        with noted(log, 7) as digit:
            yield digit

    @kt.transpile
    def kernel(log, n):
        for k in range(n):
            with noted(log, 1) as digit:
                if k == 0:
                    continue
                if k == 2:
                    break
                note(log, digit)
        with nested(log) as digit, noted(log, digit - 5):
            if n > 0:
                return
        note(log, 0)

    log = np.zeros(1, np.int64)
    kernel[1](log, 5)
    assert log[0] == 19_129_19_7399


def test_comprehensions_and_builtins():
    def python(n):
        squares = [k * n for k in range(5) if k % 2 == 0]
        pairs = tuple(a + b for a, row in enumerate(((1, 2), (3,)), 10) for b in row)
        named = {name: +value for name, value in zip(("a", "b"), reversed(squares))}
        for k in kt.static_iter(range(9)):
            if k == 1:
                continue
            if k == 3:
                break
            n += k
        else:
            n = -1
        for k in range(2):
            pass
        else:
            n += 100
        texts = f"{len(squares):03d}|{'x'!r}{{}}" "\n" == "003|'x'{}\n", str(kt.int8) == "int8"  # fmt: skip
        orders = (1, n) < (1, 200), (2, n) <= (1, 200), n in {1, 109}, all(k < 3 for k in pairs), any((n > 0, False))
        return *squares, *pairs, {**named, "c": 1}["a"], sum(named.values()), n, *texts, *orders

    assert_values(compiled(python)(7), [0, 14, 28, 11, 12, 14, 28, 42, 109, True, True, True, False, True, False, True])


def test_static_eval():
    def static(t):
        width = kt.static_eval(max(sorted(t.shape), key=lambda extent: extent))
        kt.static_assert(t.dtype == kt.int32 and t.ndim == 2, 1 // 0)
        doubled, *others = kt.static_eval([2 * t - 1, (Vector(1, 2) + Vector(t, 0)).x, "abc".index("c")])
        powers = tuple(t * k for k in kt.static_iter(1 << k for k in range(2)))
        return kt.ensure_constant(width), doubled, *others, *powers

    t = small_integers((2, 8), "int32")
    assert_values(evaluate(static, t), [8, 2 * t - 1, t + 1, 2, t, 2 * t])


def test_static_eval_sees_the_classes_of_run_time_values():
    def kind(item):
        return kt.static_eval([isinstance(item, each) for each in (kt.Tile, kt.Array, kt.TiledView, int)].index(True))

    def static(x, n):
        t = kt.load(x, 0, 4)
        members = kt.static_eval((hasattr(x, "strides"), hasattr(t, "strides"), len(t), abs(-n), *divmod(7, n)))
        return *[kind(each) for each in (t, n, x, x.tiled_view(4), 1)], *members

    assert_values(compiled(static)(np.zeros(4, np.int32), 3), [0, 0, 1, 2, 3, True, False, 4, 3, 2, 1])


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


def test_an_enum_gives_its_member_for_a_value_or_a_name():
    assert_values(compiled(lambda: (Side(2) is Side.RIGHT, Side["LEFT"].value))(), [True, 1])
    with refused(kt.TileValueError, "no member whose value is `3`"):
        compiled(lambda: (Side(3).value,))()  # <-


@dataclasses.dataclass(frozen=True)
class Length:
    metres: int

    def __str__(self):
        return f"{self.metres} m"

    def __rdivmod__(self, total):
        return total // self.metres, Length(total % self.metres)


def test_dataclasses_print_as_in_python(capfd):
    def show(n):
        print(Length(n), Length(2), f"{Length(n)!r} {Length(2)!s:>5}", (Length(1), n), divmod(7, Length(n)))
        print("+".join([str(Length(n)), repr(Vector(Length(4), "y"))]))

    @kt.transpile
    def kernel(n):
        show(n)

    show(3)
    expected = capfd.readouterr().out
    kernel[1](3)
    assert capfd.readouterr().out == expected


def test_a_change_in_what_static_eval_read_recompiles(monkeypatch):
    def scale():
        return SETTINGS["scale"]

    @kt.transpile
    def kernel(out):
        kt.store(out, 0, kt.static_eval(scale()))

    out = np.zeros(1, np.int32)
    for value in (3, 4):
        monkeypatch.setitem(SETTINGS, "scale", value)
        kernel[1](out)
        assert out[0] == value


def test_static_exception_is_also_the_users_exception():
    @kt.transpile
    def kernel(out):
        raise kt.static_exception(KeyError(f"rank {out.ndim}"))  # <-

    with refused(KeyError, "rank 1") as caught:
        kernel.emit(np.zeros(1))
    assert isinstance(caught.value, kt.StaticException)


def test_a_dtype_can_be_optional():
    @kt.transpile
    def kernel(out, value: kt.float16 | None, other: None | kt.int8 = None):
        kt.store(out, 0, -1.0 if value is None else value)

    out = np.zeros(1, np.float32)
    for value, expected in ((0.1, np.float16(0.1)), (None, -1)):
        kernel[1](out, value)
        assert out[0] == expected


def test_printing(capfd):
    @kt.transpile
    def kernel(x, n):
        t = kt.load(x, (0, 0), (2, 3))
        print(f"größe 100% {n:03d} {n / 2:.2f} {n=}", n > 1, (n, "a"), kt.int64(n) << 40, t.shape, sep="|")
        kt.print(t, t > 1, end="?\\\n")
        kt.printf("%5.1f%% %x %s\n", t.astype(kt.float16).reshape(6), 255, "end")

    kernel[1](np.arange(6, dtype=np.int32).reshape(2, 3), 3)
    assert capfd.readouterr().out.splitlines() == [
        f"größe 100% 003 1.50 n=3|True|(3, 'a')|{3 << 40}|(2, 3)",
        "[[0, 1, 2], [3, 4, 5]] [[False, False, True], [True, True, True]]?\\",
        "[  0.0,   1.0,   2.0,   3.0,   4.0,   5.0]% ff end",
    ]


def test_assertions(card_arch):
    @kt.transpile
    def kernel(x, n):
        assert n != 1
        kt.assert_(kt.load(x, 0, 200) != n, "found it")
        if n == 2:
            assert False, "two"  # noqa: B011

    x = np.arange(200, dtype=np.int32) + 100
    kernel[1](x, 0)
    if card_arch is not None:
        pytest.skip("a failed assertion would leave the CUDA context unusable")
    for n, message in ((1, "n != 1"), (2, "two"), (299, "found it")):
        with pytest.raises(kt.Error, match=rf"test_python.py:\d+: assertion failed: {message}"):
            kernel[1](x, n)
