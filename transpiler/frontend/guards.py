"""Tells each launch whether the Python that ran at compile time would still give what it gave.

1. The state that an expression can reach is compared with a copy. A plain look-up in large state is repeated instead.
2. Only if that finds a change does Python evaluate the expression again.
3. Only if the result is different is the kernel compiled again.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from kt._core.abi import Reads
from kt.transpiler.frontend.cacheability import package_of
from kt.transpiler.frontend.copies import copies_of
from kt.transpiler.frontend.results import Evaluation
from kt.transpiler.frontend.surveys import Survey, survey_of

_SMALL_BYTES = 1 << 16  # each process hashes them, and one that finds the C++ compares them at each launch
_LARGE_BYTES = 1 << 22
_BYTES_PER_ITEM = 128  # that take as long to compare as an item of a container, or an attribute


@dataclass(eq=False)
class _Group:
    """The evaluations that start from the same objects, such as those of an unrolled loop."""

    roots: Sequence[Any]
    names: Collection[str]
    is_cheap: bool  # its state is small, all in sight, and has not changed so far
    evaluations: list[Evaluation] = field(default_factory=list)

    def holds(self) -> bool:
        return bool(self.evaluations) and all(each.holds() for each in self.evaluations)

    def look_ups_differ(self) -> bool:
        return not (self.evaluations and all(each.look_up_holds() for each in self.evaluations))


class Guard:
    def __init__(self, reads: Reads, kernel: FunctionType) -> None:
        self._reads, self._kernel = reads, kernel
        self._groups: dict[object, _Group] = {}
        self._alarms: list[tuple[Callable[[], bool], list[_Group]]] = []  # each test for a change, and whom it concerns
        self._has_failed = False

    def cover(self, roots: Sequence[Any], names: Collection[str]) -> list[Evaluation] | None:
        """Tell the cache what is about to be read. Return the list for its evaluations, if there is anything."""
        if not roots:
            return None
        key = *map(id, roots), frozenset(names)
        if key not in self._groups:
            survey = survey_of(self._reads, roots, names, package_of(self._kernel))
            if is_storable := self._check_storable(survey):
                for buffer in survey.buffers:
                    survey.watch.contents(buffer)
                self._reads.include(survey.watch)
            is_cheap = is_storable and survey.num_items * _BYTES_PER_ITEM <= _SMALL_BYTES
            self._groups[key] = _Group(roots, names, is_cheap)
        return self._groups[key].evaluations

    def start(self) -> None:
        size_bytes = self._set_alarms()
        if self._alarms:
            self._reads.require(self.holds)
        if size_bytes > _LARGE_BYTES:
            warnings.warn_explicit(
                f"each launch of `{self._kernel.__name__}` will compare about {size_bytes / 1e6:,.0f} MB of arrays and "
                "objects with a copy, because Python could read them at compile time. Compute the value into a global "
                "that the kernel reads, or launch through `bind`",
                RuntimeWarning,
                self._kernel.__code__.co_filename,
                self._kernel.__code__.co_firstlineno,
            )

    def holds(self) -> bool:
        if self._has_failed:  # a launch asks several times on its way to compiling
            return False
        changed = [group for has_changed, groups in self._alarms if has_changed() for group in groups]
        for group in dict.fromkeys(changed):
            group.is_cheap = False
            if not group.holds():
                self._has_failed = True
                return False
        if changed:
            self._set_alarms()
        return True

    def _check_storable(self, survey: Survey) -> bool:
        is_storable = survey.is_storable and survey.size_bytes <= _SMALL_BYTES
        if not is_storable:
            self._reads.forbid_storing()
        return is_storable

    def _set_alarms(self) -> int:
        """Copy the state as it is now, and return how many bytes' worth each launch must compare."""
        alarms: list[tuple[Callable[[], bool], list[_Group]]] = []
        arrays: dict[int, tuple[Any, list[_Group]]] = {}
        num_items = 0
        for group in self._groups.values():
            if not group.is_cheap and not group.look_ups_differ():
                alarms.append((group.look_ups_differ, [group]))
                continue
            # An object may give way to an equal one, and the kernel may have read any attribute of the first.
            names = {*group.names, *(name for each in group.evaluations for name in each.attributes)}
            survey = survey_of(self._reads, group.roots, names, package_of(self._kernel))
            if not survey.is_storable:
                self._reads.forbid_storing()
            if survey.watch.count:
                alarms.append((survey.watch.compile(), [group]))
            num_items += survey.num_items
            for array in (*survey.buffers, *survey.on_device):
                arrays.setdefault(id(array), (array, []))[1].append(group)
        copies = copies_of([array for array, _ in arrays.values()])
        alarms += [(copy.changed, groups) for copy, (_, groups) in zip(copies, arrays.values(), strict=True)]
        self._alarms = alarms
        return num_items * _BYTES_PER_ITEM + sum(copy.size_bytes for copy in copies)
