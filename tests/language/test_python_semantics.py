"""Each function here runs in Python and in a kernel, on run-time scalars and on constants, and the two must agree."""

import contextlib
import dataclasses
import enum
import typing

import numpy as np
import pytest

import kt
from language.evaluation import compiled

CASES = [(0, 0), (0, 3), (1, 2), (2, 0), (2, 2), (7, -1)]


class Span(typing.NamedTuple):
    low: typing.Any
    high: typing.Any

    def __add__(self, other):
        return self.low + other.low, self.high + other.high

    def __eq__(self, other):
        return self.width == other.width

    def __bool__(self):
        return self.width > 0

    @property
    def width(self):
        return self.high - self.low


class Switch(enum.Enum):
    OFF = 1
    ON = 2

    def __bool__(self):
        return self is Switch.ON


@dataclasses.dataclass(frozen=True)
class Point:
    x: typing.Any
    y: typing.Any = 0
    label: typing.Any = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass(frozen=True)
class Residue:
    value: typing.Any

    def __eq__(self, other):
        return self.value % 2 == other.value % 2

    def __radd__(self, total):
        return total + self.value % 2

    def __len__(self):
        return self.value % 2


@dataclasses.dataclass(frozen=True, eq=False)
class Token:
    value: int


SPAN, TOKEN, TABLE = Span(1, 4), Token(1), [1, 2]


def assignment_expressions(x, y):
    first = (twice := 2 * x) + twice
    kept = other = -5
    chosen = (kept := x + 10) if y else (other := x + 20)
    seen = 0
    both = x > 0 and (seen := y + 1) > 1
    iterations, rest = 0, x
    while (rest := rest - 2) > 0:
        iterations += rest
    total = 0
    sums = [(total := total + each) for each in (x, y, 3)]
    last = -1
    for k in range(x):
        if (last := k * y) > 3:
            break
    inside = (lambda: (total := 9) + total)()
    found = any((witness := each) > 1 for each in (x, y))
    return first, kept, other, chosen, seen, both, iterations, rest, *sums, total, last, inside, found, witness


def _classify(subject):
    match subject:
        case None:
            return 1
        case "one" | Switch.ON:
            return 2
        case []:
            return 3
        case (0, 0):
            return 4
        case (0, b) | (b, 0, _):
            return 10 + b
        case [a, b] if a == b:
            return 20 + a
        case (a, *rest, 2):
            return 30 + a + len(rest)
        case Point(0, y=b):
            return 40 + b
        case Point(x=1 | 2 as a):
            return 50 + a
        case str(text):
            return 60 + len(text)
    return 0


def match_statements(x, y):
    match x:
        case 0 | 7:
            kind = 1
        case 1 if y > 5:
            kind = 2
        case other:
            kind = other * 10
    a = b = -1
    match x, y:
        case 2, a if a > 0:
            b = 1
        case b, 3:
            pass
    match x > 1:
        case True:
            flag = 1
        case _:
            flag = 0
    match x:
        case True | None:
            flag = 9
    total = 0
    for k in range(x):
        match k % 3:
            case 0:
                continue
            case 2 if k > 4:
                break
            case step:
                total += step
    subjects = None, "one", "three", (), (x, y), [x, y, 2], Point(x, y)
    return kind, a, b, flag, total, *[_classify(each) for each in subjects]


def _bounds(x, y):
    if x > y:
        return {"low": y, "high": x}
    return {"low": x, "high": y}


def dicts_and_slices_across_branches(x, y):
    sums = {"x": 0, "y": 1}
    for k in range(x):
        sums = {"x": sums["x"] + k, "y": sums["y"] * 2}
    part, get = slice(x, 9), {"a": x}.get
    while y > 0:
        part, get, y = slice(part.start + y, 9), {"a": y}.get, y - 1
    tests = {"a": x, "b": 1} == {"b": 1, "a": y}, {"a": x} != {"b": x}
    return *sums.values(), part.start, get("a"), _bounds(x, 1)["low"], *tests


def lists_are_not_tuples(x, y):
    first, *rest = x, y, 1
    grown = [x]
    grown += [y]
    kinds = isinstance(rest, list), isinstance(grown[1:], tuple), isinstance(TABLE, list), isinstance({}, dict)
    return (
        [x, y] == (x, y),
        rest == [y, 1],
        list(SPAN) == [first, 4],
        TABLE == (1, 2),
        f"{[1]}" == "[1]",
        *kinds,
        *grown,
    )


def late_binding(x, y):
    functions = [lambda: k * x for k in range(3)]
    total = 0
    for each in (total + k for k in (x, y, 1)):
        total += each
    return functions[0](), total, any(each > 0 or 1 // each for each in (1, 0)), all(each for each in (x, y))


def special_methods(x, y):
    a, b = Residue(x), Residue(y)
    nested = (a, 1) == (b, 1), a in (b,), Point(a) == Point(b), a != b, sum((a, b))
    truths = not a, bool(a), any((a, b)), 1 if b else 2, not Switch.OFF, not range(0), (1, x, y) < (1, 2, 1)
    fields = Point(x, y, 1) == Point(x, y, 2), Token(1) == TOKEN, TOKEN == TOKEN
    return *nested, *truths, *fields, *(SPAN + SPAN), SPAN == SPAN, SPAN.width


def order_of_arguments(x, y):
    def pair(a, b):
        return a, b

    return pair(b=(x := x + 1), *(x * y,))  # noqa: B026


@contextlib.contextmanager
def _scaled(scale):
    yield lambda: scale
    scale = -1


def a_closure_of_a_manager(x, y):
    total = 0
    for k in range(3):
        with _scaled(x) as current:
            if k == y:
                continue
            total += current()
    return (total,)


FUNCTIONS = (
    assignment_expressions,
    match_statements,
    dicts_and_slices_across_branches,
    lists_are_not_tuples,
    late_binding,
    special_methods,
    order_of_arguments,
    a_closure_of_a_manager,
)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_kernel_agrees_with_python(function):
    launch = compiled(lambda x, y: function(x, y) + function(2, 2) + function(0, 3), size=1)
    for case in CASES:
        expected = function(*case) + function(2, 2) + function(0, 3)
        assert [value.item() for value in launch(*case)] == list(expected), case


def test_the_methods_of_a_named_tuple_argument():
    def spans(a, b):
        for _ in range(2):
            a = a if a else b
        return *(a + b), a == b, a.width, not b, kt.static_eval(b.width)

    launch = compiled(spans, size=1)
    assert [value.item() for value in launch(Span(1, 3), Span(5, 7))] == [6, 10, True, 2, False, 2]
    assert [value.item() for value in launch(Span(3, 3), Span(5, 4))] == [10, 8, True, -1, True, -1]


def test_a_change_in_an_object_that_was_tested_recompiles():
    class Settings:
        level = 0

        def __bool__(self):
            return self.level > 0

    settings, options, sizes = Settings(), {}, [1]

    def scaled(by=sizes):
        return kt.static_eval(by[0])

    @kt.transpile
    def kernel(out):
        local = options
        kt.store(out, 0, (1 if settings else 0) + (10 if options else 0) + 100 * kt.static_eval(local.get("a", 0)))
        kt.store(out, 1, scaled())

    def results():
        kernel[1](out := np.zeros(2, np.int32))
        return out.tolist()

    assert results() == [0, 1]
    settings.level = 1
    assert results() == [1, 1]
    options["a"] = 2
    assert results() == [211, 1]
    options["a"], sizes[0] = 3, 4
    assert results() == [311, 4]
