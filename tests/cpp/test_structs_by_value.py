"""`kt.load_cuda` kernels that take structs by value."""

from dataclasses import dataclass, make_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pytest

import kt
from support import needs_nvrtc

pytestmark = needs_nvrtc


@dataclass(frozen=True)
class Span:
    data: Any
    size: int


@dataclass(frozen=True)
class Job:  # not in the order of the C++, since fields go by their names
    source: Span
    target: Any
    scale: float
    steps: tuple = (-1, 2, 300)
    tag: kt.int8 = -7
    negate: bool = False


@dataclass(frozen=True)
class Twice:
    pass


class Float3(NamedTuple):
    x: float
    y: float
    z: float


@pytest.fixture(scope="module")
def file():
    return kt.load_cuda("by_value.cu")


@pytest.fixture
def job():
    return Job(Span(np.float32([1, 2, 3]), 3), np.zeros(3, np.float32), 0.1)


def test_every_field_arrives(file, job):
    apply, echo = file.kernel("apply<Twice>", block=32), np.zeros(6)
    for turn in range(4):  # the later ones take the quick path
        apply[1](5, replace(job, negate=turn == 3, tag=-turn), Twice(), Float3(0.5, 0, turn), echo)
        assert job.target.tolist() == [x * (-2 if turn == 3 else 2) + turn for x in (1, 2, 3)]
        assert echo.tolist() == [5, -turn, 0.1, -1, 300, 0.5]
    apply.bind(1, 6, job, Twice(), Float3(1, 2, 3), echo)()
    assert job.target.tolist() == [5, 7, 9] and echo.tolist() == [6, -7, 0.1, -1, 300, 1]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"steps": (1, 2.5, 3)}, r"`job.steps\[1\]` .* is float32, but is int16 in C"),
        ({"steps": (1, 2, 2**15)}, r"`job.steps\[2\]` .* overflows int16"),
        ({"steps": (1, 2)}, "`job` .* is unlike the C"),
        ({"steps": 1}, "`job.steps` .* a tuple if it is an array"),
        ({"target": np.zeros(3)}, "`job.target` .* has dtype float64"),
        ({"target": 4096}, "`job.target` .* must be an array"),
        ({"target": (1.0,)}, "`job` .* is unlike the C"),
        ({"target": np.zeros(6, np.float32)[::2]}, "`job.target` .* bare pointer"),
        ({"target": np.frombuffer(bytes(12), np.float32)}, "`job.target` .* read-only"),
    ],
)
def test_fields_are_checked_against_the_real_types(file, job, change, message):
    with pytest.raises(kt.LaunchError, match=message):
        file.kernel("apply<Twice>", block=32)[1](0, replace(job, **change), Twice(), Float3(0, 0, 0), np.zeros(6))


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"wide": float, "narrow": int}, "is unlike the C"),  # of the same size
        ({}, "it has fields"),
        ({"wide": float, "narrow": int, "hiden": int}, 'no member "hiden"'),
        ({"wide": kt.float32, "narrow": int, "hidden": int}, "is float32, but is float64 in C"),
    ],
)
def test_a_dataclass_must_be_the_whole_struct(file, fields, message):
    given = make_dataclass("Padded", fields.items(), frozen=True)(*[1] * len(fields))
    with pytest.raises(kt.LaunchError, match=message):
        file.kernel("padded", block=1)[1](given)


@pytest.mark.parametrize("given", [1.0, (1.0, 2, 3), np.zeros(4)])
def test_nothing_else_stands_for_a_struct(file, given):
    with pytest.raises(kt.LaunchError, match="must be a struct"):
        file.kernel("padded", block=1)[1](given)
