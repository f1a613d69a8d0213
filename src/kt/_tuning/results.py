"""Choose a tuned kernel's candidate for a call: the stored winner, or that of a race, or the first that compiles.

A `winner` entry of the cache is the candidate's position in the search space, which is part of the entry's key.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kt._kernel import GridLike
from kt._launch.call import Call
from kt._tuning import measure
from kt._tuning.measure import Trial
from kt._tuning.space import Candidate, Space
from kt.runtime import settings
from kt.runtime.cache import store
from kt.runtime.launch.backends import Gpu

_ANY_GPU = ""
_PATIENCE_SECONDS = 600  # with another process's race


def untimed(space: Space, given: Sequence[Any], arch: int) -> Candidate:
    """Return the winner on any GPU of an architecture, or else the first candidate."""
    candidates = space.applicable(given)
    stored = _stored(space.problem(given, arch), _ANY_GPU, candidates)
    return next(iter(candidates.values())) if stored is None else stored


def choose(space: Space, grid: GridLike, stream: int | None, given: Sequence[Any]) -> tuple[Trial, bool]:
    """Return a candidate that has compiled, and whether the choice is final: under graph capture it is not."""
    candidates, title = space.applicable(given), f"`{space.kernel.__name__}`"

    def trial(candidate: Candidate) -> Trial:
        call = Call(space.kernel._parameters, space.fill(given, candidate), stream)
        return Trial(candidate, space.kernel_for(candidate), grid, call)

    call = trial(next(iter(candidates.values()))).call
    arch, on_gpu = call.backend.arch(), isinstance(call.backend, Gpu)
    problem, gpu_name = space.problem(given, arch), call.backend.name if on_gpu else _ANY_GPU

    def stored() -> Trial | None:
        candidate = _stored(problem, gpu_name, candidates)
        return found if candidate is not None and (found := trial(candidate)).compile() else None

    if winner := stored():
        return winner, True
    if settings.cache_only():
        return first_that_compiles([trial(untimed(space, given, arch))], title), True
    if len(candidates) == 1 or not measure.can_time(call):
        return first_that_compiles(map(trial, candidates.values()), title), len(candidates) == 1 or not on_gpu
    with store.lock("winner", store.digest(problem, gpu_name), _PATIENCE_SECONDS):
        if winner := stored():
            return winner, True
        store.announce(f"tuning {title} on the {gpu_name}")
        trials = {position: trial(candidate) for position, candidate in candidates.items()}
        position = _race(trials, title)
        if any(trials[position].samples_us):  # an empty grid takes no time under any candidate, and so decides nothing
            for name in (gpu_name, _ANY_GPU):
                store.put("winner", store.digest(problem, name), str(position).encode())
        return trials[position], True


def _stored(problem: str, gpu_name: str, candidates: Mapping[int, Candidate]) -> Candidate | None:
    return store.get("winner", store.digest(problem, gpu_name), lambda content: candidates[int(content)])


def first_that_compiles(trials: Iterable[Trial], title: str) -> Trial:
    failed: list[Trial] = []
    for trial in trials:
        if trial.compile():
            _report_skipped(failed, title)
            return trial
        failed.append(trial)
    raise measure.all_failed(failed, title)


def _race(by_position: Mapping[int, Trial], title: str) -> int:
    trials = list(by_position.values())
    measure.compile_all(trials, title, quiet=False)
    measure.time_all(trials, title, quiet=False)
    finishers = [position for position, trial in by_position.items() if trial.error is None]
    if not finishers:
        raise measure.all_failed(trials, title)
    _report_skipped((trial for trial in trials if trial.error), title)
    return min(finishers, key=lambda position: _median(by_position[position].samples_us))


def _median(samples: Sequence[float]) -> float:
    return sorted(samples)[len(samples) // 2]


def _report_skipped(trials: Iterable[Trial], title: str) -> None:
    for trial in trials:
        _say_once(f"kt: tuning {title} skipped {trial.config}: {measure.reason(trial)}")


@functools.lru_cache(maxsize=1024)
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)
