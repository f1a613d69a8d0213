"""`kt.from_triton`: Triton's kernels, launched as Triton launches them."""

from __future__ import annotations

import os
from typing import Any

from kt._core import triton_values
from kt._core.contents import loaded
from kt._core.errors import CallError
from kt._triton.autotune import Autotuned
from kt._triton.kernel import Jitted, TritonKernel, WithHeuristics
from kt._triton.options import hints_of

__all__ = ["from_triton"]

PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")  # on PYTHONPATH, this makes kt take Triton over


def is_tritons(value: object) -> bool:
    """Whether a value is one of Triton's kernels, with or without decorators."""
    return isinstance(value, loaded("triton.runtime.jit", "KernelInterface")) or triton_values.is_jitted(value)


def from_triton(function: Any, /) -> TritonKernel:
    """Make a kt kernel of a `@triton.jit` function, with any `triton.autotune` and `triton.heuristics` above it.

    It launches as `kernel[grid](*arguments, num_warps=...)`, and has `emit`, `compile` and `bind`.
    """
    if isinstance(function, TritonKernel):
        return function
    if triton_values.is_jitted(function):
        return Jitted(function, hints_of(function))
    if isinstance(function, loaded("triton.runtime.autotuner", "Autotuner")):
        return Autotuned(function, from_triton(function.fn))
    if isinstance(function, loaded("triton.runtime.autotuner", "Heuristics")):
        return WithHeuristics(function, from_triton(function.fn))
    raise CallError(
        f"kt.from_triton takes a @triton.jit function, but got {function!r}",
        help="only triton.autotune and triton.heuristics may stand between the two",
    )
