"""Tells each launch whether the Python that ran at compile time would still give what it gave.

| The state that an evaluation can reach | At each launch |
|---|---|
| Is small, or is quicker to compare than to evaluate | It is compared with a copy. After a change, Python evaluates |
| Is large, or partly out of sight, or keeps changing to no effect | Python evaluates |

The kernel is compiled again only if a result is different.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from kt._abi import Reads, Watch
from kt._contents import loaded
from kt.transpiler.frontend.results import Diverged, frozen, is_other_value
from kt.transpiler.frontend.surveys import Survey

_MOST_STORED_BYTES = 1 << 16  # each process hashes them, and one that finds the C++ compares them at each launch
_SMALL_SECONDS = 20e-6
_FALSE_ALARMS = 3  # after which state counts as always changing
_SURVEY_SECONDS = 200e-6
# Rough costs of comparing. They choose between two ways that are both right.
_SECONDS_PER_READ, _SECONDS_PER_MEMBER, _SECONDS_PER_BYTE = 50e-9, 25e-9, 0.2e-9


class Evaluation:
    def __init__(self, run: Callable[[], Any], result: Any) -> None:
        self._run, self._result = run, frozen(result)

    def holds(self) -> bool:
        try:
            return frozen(self._run()) == self._result
        except (Exception, Diverged):  # the next compilation reports it
            return False

    def is_erratic(self) -> bool:
        """Whether it gives another value although nothing has been edited, as when it draws a random number."""
        try:
            return is_other_value(frozen(self._run()), self._result)
        except (Exception, Diverged):
            return True


@dataclass
class _Group:
    """The evaluations that start from the same objects, such as those of an unrolled loop."""

    roots: Sequence[Any]
    names: Collection[str]
    evaluations: list[Evaluation] = field(default_factory=list)
    versions: Watch | None = None  # if it reaches arrays on a GPU: what can be seen of them without waiting

    def holds(self) -> bool:
        return bool(self.evaluations) and all(each.holds() for each in self.evaluations)


class Guard:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._groups: dict[object, _Group] = {}
        self._compared: list[_Group] = []
        self._evaluated: list[_Group] = []
        self._watch = reads.watch()
        self._false_alarms = 0
        self._has_failed = False

    def cover(self, roots: Sequence[Any], names: Collection[str]) -> list[Evaluation] | None:
        """Tell the cache what is about to be read. Return the list for its evaluations, if there is anything."""
        if not roots:
            return None
        key = *map(id, roots), frozenset(names)
        if key not in self._groups:
            self._groups[key] = _Group(roots, names)
            survey = Survey(watch := self._reads.watch(), roots, names)
            if self._check_storable(survey):
                for buffer in survey.buffers:
                    watch.contents(buffer)
                self._reads.include(watch)
        return self._groups[key].evaluations

    def start(self) -> None:
        self._arrange(list(self._groups.values()))
        if self._compared or self._evaluated:
            self._reads.require(self.holds)

    def holds(self) -> bool:
        if self._has_failed:
            return False
        for group in self._evaluated:
            # Reading a GPU's memory would spoil the capture of a graph.
            is_excused = group.versions is not None and _is_capturing() and not group.versions.changed()
            if not is_excused and not group.holds():
                return False
        if not self._watch.changed():
            return True
        if not all(group.holds() for group in self._compared):
            self._has_failed = True  # a launch asks several times on its way to compiling
            return False
        self._false_alarms += 1
        self._arrange(self._compared)
        return True

    def _check_storable(self, survey: Survey) -> bool:
        is_storable = survey.is_storable and survey.size_bytes <= _MOST_STORED_BYTES
        if not is_storable:
            self._reads.forbid_storing()
        return is_storable

    def _arrange(self, groups: list[_Group]) -> None:
        """Choose how to look after each group, and copy the state of those that are to be compared."""
        compared, evaluated = [], list(self._evaluated)
        for group in groups:
            survey = Survey(trial := self._reads.watch(), group.roots, group.names)
            self._check_storable(survey)
            if self._prefers_evaluating(group, survey, trial.count):
                group.versions = self._versions_of(survey.on_device)
                evaluated.append(group)
            elif trial.count or survey.buffers:
                compared.append(group)
        watch = self._reads.watch()
        buffers = {id(each): each for group in compared for each in Survey(watch, group.roots, group.names).buffers}
        for buffer in buffers.values():
            watch.contents(buffer)
        self._compared, self._evaluated, self._watch = compared, evaluated, watch

    def _prefers_evaluating(self, group: _Group, survey: Survey, num_reads: int) -> bool:
        if survey.hidden and not group.evaluations:  # the kernel took its text
            text = functools.partial(_texts, survey.hidden)
            group.evaluations.append(Evaluation(text, text()))
        if survey.is_blind:
            return bool(group.evaluations) and not any(each.is_erratic() for each in group.evaluations)
        seconds = num_reads * _SECONDS_PER_READ + survey.num_members * _SECONDS_PER_MEMBER
        seconds += survey.size_bytes * _SECONDS_PER_BYTE + _SURVEY_SECONDS * (self._false_alarms >= _FALSE_ALARMS)
        if seconds <= _SMALL_SECONDS:
            return False
        start = time.thread_time()
        return group.holds() and time.thread_time() - start < seconds

    def _versions_of(self, arrays: list[Any]) -> Watch | None:
        if not arrays:
            return None
        watch = self._reads.watch()
        for array in arrays:
            if isinstance(array, loaded("torch", "Tensor")) and not array.is_inference():
                watch.attribute(array, "_version")
        return watch


def _texts(items: list[Any]) -> list[tuple[str, str]]:
    return [(str(each), repr(each)) for each in items]


def _is_capturing() -> bool:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return True
    stream = cupy.cuda.get_current_stream() if cupy else None
    return bool(stream and stream.ptr and stream.is_capturing())
