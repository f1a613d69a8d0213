"""Times work on the GPU between two CUDA events."""

from collections.abc import Callable
from typing import Any


def timed(call: Callable[[], Any], count: int = 1) -> Callable[[], float]:
    """Make `count` calls and do not wait. Return a function that waits, and gives the milliseconds of one."""
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(count):
        call()
    end.record()

    def milliseconds() -> float:
        end.synchronize()
        return start.elapsed_time(end) / count

    return milliseconds
