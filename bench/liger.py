"""Checks and times Liger-Kernel's operators on kt beside Triton, forward and backward, from the same source.

python -m bench.liger [--configurations N] [--jobs N] [CASE ...]

Each ratio is Triton's time over kt's. The first counts only the Triton kernels, each from an empty L2 cache.
"whole call" counts PyTorch's kernels and the host's time too.
"""

import argparse
import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from bench.events import timed
from bench.liger_cases import CASES
from bench.liger_runs import SIDES, Launch, Run, defined_kernels, keep_configurations, name_of, on, watching
from bench.measure import describe
from bench.trials import default_jobs, run_trials

TOKENS = 8192
ROUNDS = 15
CONFIGURATIONS = 4
_CACHE_BYTES = 256 << 20
_COMPILE_SECONDS = 600


@dataclass(frozen=True)
class Times:
    call_us: float
    kernels_us: dict[str, float]


def _kernel_times(call: Callable[[], object], cache: torch.Tensor) -> Counter[str]:
    launches: list[tuple[str, Callable[[], float]]] = []

    def time(name: str, launch: Launch) -> None:
        for _ in range(3):  # which also lets the host get ahead of the GPU
            cache.zero_()
        launches.append((name, timed(launch)))

    with watching(time):
        call()
    totals: Counter[str] = Counter()
    for name, milliseconds in launches:
        totals[name] += milliseconds() * 1e3
    return totals


def measure(run: Run, rounds: int = ROUNDS) -> list[Times]:
    """Return the medians of each side. They take turns, so that both see the same clocks."""
    cache = torch.empty(_CACHE_BYTES, dtype=torch.int8, device="cuda")
    calls, kernels = defaultdict(list), defaultdict(list)
    for side in SIDES * rounds:
        with on(side):
            kernels[side].append(_kernel_times(run.prepared(), cache))
            call = run.prepared()
            torch.cuda.synchronize()
            calls[side].append(timed(call)() * 1e3)
    return [
        Times(
            statistics.median(calls[side]),
            {name: statistics.median(each[name] for each in kernels[side]) for name in kernels[side][0]},
        )
        for side in SIDES
    ]


def _row(name: str) -> dict[str, Any]:
    run = Run(CASES[name], TOKENS, "cuda")
    if (error := run.error()) > CASES[name].tolerance:
        raise RuntimeError(f"{name}: kt's results differ from Triton's by {error:.1e}")
    triton, kt = measure(run)
    triton_us, kt_us = (sum(side.kernels_us.values()) for side in (triton, kt))
    row = {"name": name, "kt_us": kt_us, "triton_us": triton_us, "kt/triton": triton_us / kt_us}
    kernels = {kernel: [time, kt.kernels_us[kernel]] for kernel, time in triton.kernels_us.items()}
    return row | {"whole call": triton.call_us / kt.call_us, "error": error, "kernels": kernels}


def _compile(configurations: int, task: tuple[str, str]) -> tuple[str, bool]:
    name, side = task
    keep_configurations(configurations)
    try:
        Run(CASES[name], TOKENS, "cuda").results(side)
        torch.cuda.synchronize()
    except Exception as error:
        return describe(error), False
    torch.cuda.empty_cache()
    return "", True


def measured(names: Sequence[str], configurations: int, jobs: int | None = None) -> Iterator[dict[str, Any]]:
    tasks = [(name, side) for name in reversed(names) for side in SIDES]  # the slowest to compile come first
    outcomes = run_trials(functools.partial(_compile, configurations), tasks, jobs or default_jobs(), _COMPILE_SECONDS)
    if faults := [f"{name} on {side}: {fault}" for (name, side), fault in zip(tasks, outcomes) if fault]:
        raise RuntimeError("\n".join(faults))
    keep_configurations(configurations)
    yield from map(_row, names)


def rows() -> list[dict[str, Any]]:
    found = list(measured(list(CASES), CONFIGURATIONS))
    if unlaunched := set(map(name_of, defined_kernels())).difference(*(row.pop("kernels") for row in found)):
        raise RuntimeError(f"no case launches {', '.join(sorted(unlaunched))}")
    return found


def show(found: Iterable[dict[str, Any]]) -> None:
    shown = []
    for row in found:
        shown.append(row)
        print(
            f"{row['name']:40}{row['kt/triton']:5.2f}x, whole call {row['whole call']:.2f}x, error {row['error']:.0e}"
        )
        for kernel, (triton_us, kt_us) in row["kernels"].items():
            print(f"  {kernel[-37:]:38}{triton_us / kt_us:5.2f}x {triton_us:9.1f} {kt_us:9.1f} µs", flush=True)
    for key in ("kt/triton", "whole call"):
        mean, least = statistics.geometric_mean(row[key] for row in shown), min(shown, key=lambda row: row[key])
        print(f"{key}: {mean:.3f}x over {len(shown)} cases, and at least {least[key]:.2f}x ({least['name']})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--configurations", type=int, default=CONFIGURATIONS, help="that each autotuner tries")
    parser.add_argument("--jobs", type=int, help="processes that compile")
    options = parser.parse_args()
    show(measured(options.cases or list(CASES), options.configurations, options.jobs))


if __name__ == "__main__":
    main()
