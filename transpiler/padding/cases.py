"""Along which axes a tile has data, where that depends on the path that was taken.

    bias = load(b, ...) if flag else zeros(...)        along no axis; and along axis 0 if `flag`

Each case says that the tile has data along at least its axes while its guards hold. So several may hold at once, and
none needs the negation of another's guard. A tile that a loop carries has data wherever it has on some iteration.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kt._core.dtypes import int32
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.casts import cast
from kt.transpiler.padding.masks import is_present
from kt.transpiler.padding.presence import Axes, Box, Edge
from kt.transpiler.padding.rooms import Rooms

_MAX_CASES = 8  # beyond this a tile has data wherever it may have, so that their number cannot grow without end


class Case(NamedTuple):
    guards: Box  # edges without digits
    axes: Axes


Cases = tuple[Case, ...]


def always(axes: Axes) -> Cases:
    return (Case(frozenset(), axes),)


def simplified(cases: Iterable[Case]) -> Cases:
    """Drop the cases that say less than another does."""
    distinct = list(dict.fromkeys(cases))
    kept = [
        case
        for case in distinct
        if not any(other != case and other.guards <= case.guards and other.axes >= case.axes for other in distinct)
    ]
    return tuple(kept) if len(kept) <= _MAX_CASES else always(frozenset().union(*(case.axes for case in kept)))


def combined(x: Cases, y: Cases) -> Cases:
    """The cases of a result that has data wherever either operand has."""
    return simplified(Case(a.guards | b.guards, a.axes | b.axes) for a, b in itertools.product(x, y))


class Choice(NamedTuple):
    """Where paths meet: the axes that have data on all of them, and the sets of axes that need a guard each."""

    certain: Axes
    possible: tuple[Axes, ...]

    @staticmethod
    def of(paths: Sequence[Cases]) -> Choice:
        sets = {case.axes for cases in paths for case in cases} or {frozenset()}
        certain = frozenset.intersection(*sets)
        return Choice(certain, tuple(sorted(sets - {certain}, key=sorted)))

    def values(self, cases: Cases, rooms: Rooms) -> list[Value]:
        """What a path with these cases gives to the guards."""
        holding = [tuple(case.guards for case in cases if case.axes >= axes) for axes in self.possible]
        return [cast(is_present(boxes, (), rooms) if boxes else 0, int32) for boxes in holding]

    def cases(self, slots: Sequence[Value]) -> Cases:
        guarded = (Case(frozenset([Edge((), slot)]), axes) for slot, axes in zip(slots, self.possible, strict=True))
        return (*always(self.certain), *guarded)
