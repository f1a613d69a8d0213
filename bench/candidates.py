"""A candidate is one way to compute a problem. This module makes kt's; peers.py makes the others."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bench.suite import Problem

KT = "kt"
KT_MMA_SYNC = "kt mma.sync"  # attention again, held to the instructions that PyTorch's flash back end uses
KT_PADDED = "kt padded"
KT_UNCHECKED = "kt unchecked"  # thread kernels again, with `check_bounds=False`
KT_SIDES = (KT, KT_MMA_SYNC, KT_UNCHECKED)  # each of the others is a peer

Hints = dict[str, int | str]


@dataclass(frozen=True)
class Candidate:
    side: str
    variant: str
    call: Callable[[], Any]  # fills the problem's last array, or returns a tensor of its own
    compile: Callable[[], Any] | None = None  # kt's only: returns what `kernel.compile` does


def hint_combinations(sweeps: list[str]) -> list[Hints]:
    """Expand sweeps such as `num_worker_warps=default,4,8` into every combination of their values."""
    axes = []
    for sweep in sweeps:
        name, _, values = sweep.partition("=")
        if not values:
            raise ValueError(f"expected NAME=VALUE,..., but got {sweep!r}")
        axes.append([(name, int(value) if value.isdigit() else value) for value in values.split(",")])
    return [{name: value for name, value in pairs if value != "default"} for pairs in itertools.product(*axes)]


def _launch(kernel: Any, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    kernel[grid](*arguments)


def kt_candidates(problem: Problem, arrays: list[Any], sweep: list[Hints], num_sms: int) -> Iterator[Candidate]:
    sides: dict[str, Hints] = {KT: {}}
    if problem.group == "attention" and not any("max_tier" in hints for hints in sweep):
        sides[KT_MMA_SYNC] = {"max_tier": "mma.sync"}
    if problem.group == "threads":
        sides[KT_UNCHECKED] = {"check_bounds": False}
    for (side, forced), launch, hints in itertools.product(sides.items(), problem.launches, sweep):
        kernel = launch.kernel.replace_hints(**hints | forced)
        grid = (min(launch.grid[0], num_sms),) if launch.persistent else launch.grid
        arguments = (*arrays, *launch.arguments)
        yield Candidate(
            KT_PADDED if launch.padded else side,
            " ".join([launch.label, *(f"{name}={value}" for name, value in hints.items())]),
            functools.partial(_launch, kernel, grid, arguments),
            functools.partial(kernel.compile, *arguments),
        )
