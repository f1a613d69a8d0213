"""cuTile's search over launch configurations. For a kernel that tunes itself, see `kt.autotune`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from kt._core.errors import CallError, Error, HintError, LaunchError, TuningError
from kt._kernel import GridLike, Kernel
from kt._launch.call import Call
from kt._tuning import measure
from kt.runtime.launch import streams

__all__ = ["Measurement", "TuningResult", "exhaustive_search"]

_Config = TypeVar("_Config")

_Z_95 = 1.96


@dataclass(frozen=True)
class Measurement(Generic[_Config]):
    """The time of one configuration. Where nothing can be timed there are no samples, and the times are NaN."""

    config: _Config
    mean_us: float
    num_samples: int
    error_margin_us: float  # half the width of the mean's 95 % confidence interval


@dataclass(frozen=True)
class TuningResult(Generic[_Config]):
    """What `exhaustive_search` found. A failure is its configuration, the class of its error and the message."""

    best: Measurement[_Config]
    successes: tuple[Measurement[_Config], ...]  # in the order of the search space
    failures: tuple[tuple[_Config, type[Exception], str], ...]

    def summary(self, *, top_k: int = 10, bottom_k: int = 2) -> str:
        """Return a table of the fastest and the slowest configurations, and then the failures."""
        ranked = sorted(self.successes, key=_speed)
        rows = [
            f"{f'{m.mean_us:.1f} ± {m.error_margin_us:.1f} µs' if m.num_samples else 'not timed':>22}  {m.config!r}"
            for m in ranked
        ]
        if (hidden := len(rows) - top_k - bottom_k) > 0:
            rows[top_k : top_k + hidden] = [f"{'...':>22}  {hidden} more"]
        rows += [f"{kind.__name__:>22}  {config!r}: {text.splitlines()[0]}" for config, kind, text in self.failures]
        return "\n".join([f"{len(self.successes)} succeeded, {len(self.failures)} failed", *rows])

    def __str__(self) -> str:
        return self.summary()


def exhaustive_search(
    search_space: Iterable[_Config],
    stream: Any,
    grid_fn: Callable[[_Config], GridLike],
    kernel: Kernel | Callable[[_Config], Kernel],
    args_fn: Callable[[_Config], Sequence[Any]],
    hints_fn: Callable[[_Config], Mapping[str, Any]] | None = None,
    *,
    quiet: bool = False,
    single_run_timeout_sec: float | None = None,
    flush_l2: bool = True,
) -> TuningResult[_Config]:
    """Compile and time every configuration, and return them all with the fastest. The arrays are left unchanged.

    Args:
        search_space: The configurations, of any type.
        stream: The stream to time on; None is the arrays' current one.
        grid_fn: Returns a configuration's grid.
        kernel: A kernel, or a function that returns a configuration's kernel.
        args_fn: Returns a configuration's arguments.
        hints_fn: Returns the hints to replace for a configuration.
        quiet: Whether to leave out the progress bar and the summary on standard error.
        single_run_timeout_sec: A configuration whose first run takes longer fails. That run is not interrupted.
        flush_l2: Whether each run starts with a cold L2 cache.
    """
    handle = None if stream is None else streams.handle_of(stream)
    trials: list[measure.Trial] = []
    failures: list[tuple[_Config, Error]] = []
    for config in search_space:
        chosen = kernel if isinstance(kernel, Kernel) else kernel(config)
        if not isinstance(chosen, Kernel):
            raise CallError(f"exhaustive_search needs a kernel, but got {chosen!r}", help="decorate it with @kt.kernel")
        try:
            chosen = chosen.replace_hints(**hints_fn(config)) if hints_fn else chosen
            call = Call(chosen._parameters, chosen._parameters.bind(args_fn(config), {}), handle)
        except (HintError, LaunchError) as error:
            failures.append((config, error))
        else:
            trials.append(measure.Trial(config, chosen, grid_fn(config), call))
    if not trials:
        raise failures[0][1] if failures else TuningError("the search space is empty")

    title = f"`{trials[0].kernel.__name__}`"
    measure.compile_all(trials, title, quiet=quiet)
    if measure.can_time(trials[0].call):
        measure.time_all(trials, title, quiet=quiet, flush_l2=flush_l2, limit_seconds=single_run_timeout_sec)
    successes = tuple(_measure(trial) for trial in trials if trial.error is None)
    if not successes:
        raise measure.all_failed(trials, title)
    failures += [(trial.config, trial.error) for trial in trials if trial.error]
    result = TuningResult(
        min(successes, key=_speed), successes, tuple((config, type(error), str(error)) for config, error in failures)
    )
    if not quiet:
        print(f"kt: tuning {title}: {result.summary()}", file=sys.stderr)
    return result


def _speed(measurement: Measurement[Any]) -> float:
    return measurement.mean_us if measurement.num_samples else math.inf


def _measure(trial: measure.Trial) -> Measurement[Any]:
    samples, count = trial.samples_us, len(trial.samples_us)
    if not samples:
        return Measurement(trial.config, math.nan, 0, math.nan)
    mean = sum(samples) / count
    variance = sum((sample - mean) ** 2 for sample in samples) / (count - 1)
    return Measurement(trial.config, mean, count, _Z_95 * math.sqrt(variance / count))
