"""A program, what CPython makes of it, and whether kt agrees."""

from __future__ import annotations

import functools
import hashlib
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kt
from generated.scalars import domain
from language.modules import import_text

OUTPUTS = 48  # of each dtype
PARAMETERS = "floats, ints, xs, ns, odd, a: int, b, k: int, p: float, q, flag: bool"
HEAD = f"def program({PARAMETERS}):\n"
MODELS = {"tile": {}, "thread": {"block": 1}}


class Inputs(NamedTuple):
    xs: tuple[float, ...]
    ns: tuple[int, ...]
    scalars: tuple[int, int, int, float, float, bool]

    def arguments(self) -> list[Any]:
        outputs = np.zeros(OUTPUTS, np.float64), np.zeros(OUTPUTS, np.int64)
        return [*outputs, np.float64(self.xs), np.int64(self.ns), np.float64([math.nan, math.inf]), *self.scalars]


class Expected(NamedTuple):
    floats: np.ndarray
    ints: np.ndarray
    tolerances: np.ndarray  # of the floats; zero unless a rounded product or a math function went into one

    def differences(self, floats: np.ndarray, ints: np.ndarray) -> list[str]:
        with np.errstate(invalid="ignore"):
            agree = (floats == self.floats) | (abs(floats - self.floats) <= self.tolerances)
        agree |= np.isnan(floats) & np.isnan(self.floats)
        rows = ("floats", floats, self.floats, agree), ("ints", ints, self.ints, ints == self.ints)
        return [
            f"{name}[{place}] is {got[place].item()!r}, and Python gives {wanted[place].item()!r}"
            for name, got, wanted, same in rows
            for place in np.flatnonzero(~same)
        ]


@dataclass(frozen=True, eq=False)
class Program:
    source: str  # its helpers, then the function `program`
    inputs: tuple[Inputs, ...]

    @functools.cached_property
    def expected(self) -> list[Expected] | None:
        """What CPython gives for each set of inputs, or None if the program has no one right answer."""
        names: dict[str, Any] = {"math": math, "kt": kt}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                watched = domain.watched(self.source)
                bounded = [_watch(watched, inputs) for inputs in self.inputs]
                exec(self.source, names)
                return [_run(names["program"], *pair) for pair in zip(self.inputs, bounded)]
        except (domain.Discarded, ArithmeticError, LookupError, NameError, TypeError, ValueError, SyntaxError, Warning):
            return None


def _watch(watched: Any, inputs: Inputs) -> Expected:
    given = [domain.Array(x.tolist()) if isinstance(x, np.ndarray) else domain.Number(x) for x in inputs.arguments()]
    watched(*given)
    floats, ints = given[0].items, given[1].items
    return Expected(
        np.float64([x.value for x in floats]), np.int64([x.value for x in ints]), np.float64([x.error for x in floats])
    )


def _run(function: Any, inputs: Inputs, bounded: Expected) -> Expected:
    arguments = inputs.arguments()
    with np.errstate(all="ignore"):
        function(*arguments)
    floats, ints = arguments[:2]
    domain.require(not bounded.differences(floats, ints), "NumPy's scalars and Python's own numbers disagree")
    return Expected(floats, ints, bounded.tolerances)


class Fault(NamedTuple):
    program: Program
    kind: str  # the same for faults that are likely to have one cause
    details: str

    def __str__(self) -> str:
        return f"{self.program.source}\n{self.details}"


def _packed(programs: Sequence[Program]) -> str:
    """One kernel for many programs, so that they share a compilation. Its first statement makes it a float64 one."""
    helpers, bodies = [], []
    for place, program in enumerate(programs):
        before, _, body = re.sub(r"\bhelper\d+", rf"\g<0>_{place}", program.source).partition(HEAD)
        helpers.append(before)
        bodies.append(f"    if which == {place}:\n{textwrap.indent(body.rstrip(), '    ')}\n        return\n")
    head = f"def packed(which: int, {PARAMETERS}):\n    if which < 0:\n        floats[0] = xs[0]\n"
    return "".join(["import math\n\nimport kt\n\n\n", *helpers, head, *bodies])


def faults(programs: Sequence[Program], model: str, folder: Path) -> list[Fault]:
    """Run programs on kt. A refusal or a crash is a fault too."""
    source = _packed(programs)
    module = import_text(folder / f"scalars_{hashlib.sha256(source.encode()).hexdigest()[:16]}.py", source)
    kernel = kt.transpile(**MODELS[model])(module.packed)
    try:
        return [fault for place, program in enumerate(programs) if (fault := _launch(kernel, place, program))]
    except Exception as error:
        if len(programs) == 1:
            kind = re.sub(r"`.*?`|\d+", "_", getattr(error, "message", repr(error)))
            return [Fault(programs[0], kind, f"{type(error).__name__}: {error}")]
        half = len(programs) // 2
        found = faults(programs[:half], model, folder) + faults(programs[half:], model, folder)
        if not found:
            raise
        return found


def _launch(kernel: Any, place: int, program: Program) -> Fault | None:
    assert program.expected is not None
    for inputs, expected in zip(program.inputs, program.expected):
        arguments = inputs.arguments()
        kernel[1](place, *arguments)
        if differences := expected.differences(*arguments[:2]):
            given = f"xs, ns = {inputs.xs}, {inputs.ns}\nodd = nan, inf\na, b, k, p, q, flag = {inputs.scalars}"
            return Fault(program, "a wrong value", "\n".join([given, *differences]))
    return None
