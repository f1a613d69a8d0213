"""Objects that Python can tell apart must not pass for one another after a run-time choice."""

import dataclasses
import functools
import typing

import numpy as np
import pytest

import kt
from language.evaluation import compiled
from support import refused


class Circle(typing.NamedTuple):
    radius: typing.Any


class Square(typing.NamedTuple):
    side: typing.Any


@dataclasses.dataclass(frozen=True)
class Counter:
    counts: typing.Any

    @functools.cached_property
    def doubled(self):
        return self.counts * 2

    @functools.cached_property
    def first(self):
        return kt.load(self.counts, 0, ())

    @functools.cached_property
    def ticket(self):
        return kt.atomic_add(self.counts, 0, 1)


ONE, ANOTHER = Counter(1), Counter(1)


def in_a_branch(n, other):
    shape = Circle(n)
    if n:
        shape = other
    return shape  # <-


def in_a_loop(n, other):
    shape = other
    for k in range(n):
        shape = Circle(k)
    return shape  # <-


@pytest.mark.parametrize("function", [in_a_branch, in_a_loop])
@pytest.mark.parametrize("other", [Square(1), (1,), [1]], ids=repr)
def test_a_named_tuple_does_not_join_another_class(function, other):
    with refused(kt.TileTypeError, "`Circle` on"):
        compiled(lambda n: function(n, other))(3)


def test_a_list_joins_a_tuple():
    assert [value.item() for value in compiled(lambda n: [n, 1] if n else (2, 3))(7)] == [7, 1]


def test_equal_instances_have_no_identity_once_one_is_chosen():
    def same(n):
        chosen = ONE if n else ONE
        return chosen is ONE, chosen is ANOTHER, (ONE if n else ANOTHER) is None

    def different(n):
        return ((ONE if n > 5 else ONE if n else ANOTHER) is ONE,)  # <-

    assert [value.item() for value in compiled(same)(0)] == [True, False, False]
    with refused(kt.TileTypeError, "`is` cannot compare"):
        compiled(different)(0)


def test_a_cached_property_may_only_compute():
    def read(counts, name):
        return (getattr(Counter(counts), name),)  # <-

    assert compiled(lambda n: read(n, "doubled"))(4)[0] == 8
    for name in ("first", "ticket"):
        with refused(kt.TileTypeError, "touches memory"):
            compiled(lambda counts, name=name: read(counts, name))(np.zeros(1, np.int32))
