"""`kt.bench`: how long a launch takes, and what that is in bytes and in operations a second."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kt._core.errors import CallError, LaunchError
from kt._kernel import GridLike, Kernel
from kt._launch.call import Call
from kt._tuning import measure
from kt.runtime.launch import timing
from kt.runtime.launch.backends import Gpu

__all__ = ["Timing", "bench"]


@dataclass(frozen=True)
class Timing:
    """What `kt.bench` measured. On the CPU it is the time of kt's model of a GPU, which says nothing of a real one."""

    kernel: str
    device: str
    samples_us: tuple[float, ...] = field(repr=False)  # in ascending order
    bytes_moved: float
    flops: float | None

    @property
    def median_us(self) -> float:
        """The median time of a run, in microseconds."""
        return self.samples_us[len(self.samples_us) // 2]

    @property
    def gb_per_s(self) -> float:
        """`bytes_moved` over the median time."""
        return self.bytes_moved / self.median_us / 1e3

    @property
    def tflop_per_s(self) -> float | None:
        """`flops` over the median time, or None if they were not given."""
        return None if self.flops is None else self.flops / self.median_us / 1e6

    def __str__(self) -> str:
        rate = f"{self.gb_per_s:.4g} GB/s" if self.flops is None else f"{self.tflop_per_s:.4g} TFLOP/s"
        spread = f"{self.samples_us[0]:.1f} to {self.samples_us[-1]:.1f} in {len(self.samples_us)} runs"
        return f"{self.kernel} on the {self.device}: {self.median_us:.1f} µs ({spread}), {rate}"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def bench(
    kernel: Kernel,
    grid: GridLike | None,
    arguments: Sequence[Any],
    /,
    *,
    flops: float | None = None,
    bytes_moved: float | None = None,
    flush_l2: bool = True,
) -> Timing:
    """Time a launch by the GPU's own clock, after compiling, tuning and a run to warm up. Changes no array.

    Args:
        kernel: Any kernel, tuned or not.
        grid: None is the grid that the kernel declares, or that its partitions make.
        arguments: The launch's, in order.
        flops: The floating-point operations of one launch, for `tflop_per_s`.
        bytes_moved: For `gb_per_s`. By default each array counts once.
        flush_l2: Whether each run starts with a cold L2 cache.
    """
    if not isinstance(kernel, Kernel) or not isinstance(arguments, tuple | list):
        raise CallError(
            f"kt.bench takes a kernel, a grid and a tuple, but got {kernel!r} and a {type(arguments).__name__}",
            help="write kt.bench(kernel, grid, (x, out))",
        )
    for name, amount in (("flops", flops), ("bytes_moved", bytes_moved)):
        if amount is not None and not (hasattr(amount, "__float__") and amount >= 0):
            raise CallError(f"kt.bench needs {name} to be a number that is not negative, but got {amount!r}")
    grid = kernel._grid if grid is None else grid
    chosen, given = kernel._resolve(grid, kernel._given(arguments, {}))
    call = Call(chosen._parameters, given, None)
    trial = measure.Trial(kernel.__name__, chosen, grid, call)
    trial.compile()
    if trial.launcher and 0 in trial.grid:
        raise LaunchError(f"the grid of `{kernel.__name__}` is empty, so there is nothing to time")
    if measure.can_time(call):
        measure.time_all([trial], kernel.__name__, quiet=True, flush_l2=flush_l2)
    elif isinstance(call.backend, Gpu):
        raise LaunchError("kt.bench cannot time a launch while a CUDA graph is being captured")
    elif trial.launcher:
        trial.samples_us = timing.host_samples_us(trial.launcher, trial.grid, call.views, call.values)
    if trial.error:
        raise trial.error
    if bytes_moved is None:
        bytes_moved = sum(math.prod(view.geometry.shape) * view.geometry.dtype.itemsize for view in call.views.values())
    return Timing(kernel.__name__, call.backend.name, tuple(sorted(trial.samples_us)), bytes_moved, flops)
