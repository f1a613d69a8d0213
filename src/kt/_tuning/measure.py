"""Compile and time the candidates of a search. Both `kt.autotune` and `kt.tune.exhaustive_search` are built on this."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kt._core.errors import Error, SetupError, TuningError
from kt._kernel import Kernel
from kt._launch import grids
from kt._launch.call import Call
from kt.runtime.launch import timing
from kt.runtime.launch.backends import Gpu
from kt.runtime.launch.launcher import Launcher

_Item = TypeVar("_Item")

_ROUNDS = 3  # candidates take turns, so that a GPU that heats up slows them all alike
_ROUND_US = 10_000
_SAMPLES_A_ROUND = range(2, 21)
_MAX_FAILURES_SHOWN = 8


@dataclass
class Trial:
    """One candidate. It ends with an error, or with a launcher and, if it could be timed, with samples."""

    config: Any
    kernel: Kernel
    grid: Any
    call: Call
    launcher: Launcher | None = None
    error: Error | None = None
    samples_us: list[float] = field(default_factory=list)

    def compile(self) -> bool:
        """Return whether the candidate can be launched."""
        try:
            grid = grids.evaluate(self.grid, self.kernel._parameters, self.call.given, self.kernel._hints)
            alias_variant, self.grid = self.kernel._dispatcher.prepare(grid, self.call)
            self.launcher = alias_variant.launcher
        except SetupError:
            raise  # no other candidate would do better
        except Error as error:
            self.error = error
        return self.error is None


def can_time(call: Call) -> bool:
    if not isinstance(gpu := call.backend, Gpu):
        return False
    with gpu.driver.using(gpu.device):
        return not gpu.driver.is_capturing(call.stream)


def compile_all(trials: Sequence[Trial], title: str, *, quiet: bool) -> None:
    """Compile side by side: NVRTC, which takes most of the time, runs without the GIL."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(len(trials), os.cpu_count() or 1))
    try:
        with _progress([pool.submit(trial.compile) for trial in trials], f"compiling {title}", quiet) as futures:
            for future in futures:
                future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def time_all(
    trials: Sequence[Trial], title: str, *, quiet: bool, flush_l2: bool = True, limit_seconds: float | None = None
) -> None:
    """Add samples to each trial that has compiled."""
    ready = [trial for trial in trials if trial.launcher]
    if not ready or not isinstance(gpu := ready[0].call.backend, Gpu):
        return
    with ExitStack() as stack:
        stack.enter_context(gpu.driver.using(gpu.device))
        flush = stack.enter_context(timing.l2_flusher(gpu)) if flush_l2 else None
        counts: dict[int, int] = {}
        for trial in stack.enter_context(_progress(ready * _ROUNDS, f"timing {title}", quiet)):
            if trial.error or not trial.launcher:
                continue
            call = trial.call
            stopwatch = timing.Stopwatch(gpu, call.stream, trial.launcher, trial.grid, call.views, call.values)
            try:
                with call.ordered(gpu):
                    if id(trial) not in counts:
                        (first_us,) = stopwatch.sample_us(1, flush)  # also the warm-up
                        if limit_seconds is not None and first_us > limit_seconds * 1e6:
                            raise TuningError(f"one run took {first_us / 1e6:.3g} s; the limit is {limit_seconds} s")
                        wanted = int(_ROUND_US / max(first_us, 1.0))
                        counts[id(trial)] = min(max(wanted, _SAMPLES_A_ROUND[0]), _SAMPLES_A_ROUND[-1])
                    trial.samples_us += stopwatch.sample_us(counts[id(trial)], flush)
            except Error as error:
                try:
                    gpu.driver.synchronize(call.stream)
                except Error:  # the kernel has faulted, and taken the context with it
                    raise type(error)(f"candidate {trial.config!r}: {error.message}", help=error.help) from None
                trial.error = error


def all_failed(trials: Sequence[Trial], title: str) -> Error:
    """Return the error for a search with no winner: the candidates' own, if they all have the same one."""
    first = trials[0].error
    if first is not None and all(str(trial.error) == str(first) for trial in trials):
        return first
    reasons = [f"\n  {trial.config}: {reason(trial)}" for trial in trials[:_MAX_FAILURES_SHOWN]]
    return TuningError(f"none of the {len(trials)} candidates for {title} can be launched:{''.join(reasons)}")


def reason(trial: Trial) -> str:
    return trial.error.message.partition("\n")[0] if trial.error else ""


def _progress(items: Sequence[_Item], title: str, quiet: bool) -> AbstractContextManager[Iterable[_Item]]:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    if quiet or not (is_notebook or (sys.stderr and sys.stderr.isatty())):
        return nullcontext(items)
    bar: AbstractContextManager[Iterable[_Item]] = _bar_class()(items, f"kt: {title}", leave=False, miniters=1)
    return bar


@functools.cache
def _bar_class() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # without ipywidgets, a notebook gets a bar of text
        from tqdm.auto import tqdm
    from tqdm.std import TqdmDefaultWriteLock

    # By default a bar leaves a thread running, and its lock settles the start method of `multiprocessing`.
    bar_class: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar_class.set_lock(TqdmDefaultWriteLock.th_lock)
    return bar_class
