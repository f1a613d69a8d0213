"""Fixes the configuration of a kernel. An export never depends on what some machine has measured."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kt._core.errors import LaunchError
from kt._kernel import Kernel
from kt._tuning.autotune import TunedKernel


def untuned(kernel: Kernel, given: Mapping[str, Any]) -> tuple[Kernel, Mapping[str, Any]]:
    """Return a plain kernel, and `given` with the constants and hints of the one candidate that fits it."""
    if not isinstance(kernel, TunedKernel):
        return kernel, given
    return kernel._untuned, {**_candidate(kernel, given), **given}


def _candidate(kernel: TunedKernel, given: Mapping[str, Any]) -> Mapping[str, Any]:
    candidates = kernel._candidates
    if all(name in given for candidate in candidates for name in candidate):
        return {}
    matches = [each for each in candidates if all(given.get(name, value) == value for name, value in each.items())]
    if len(matches) == 1:
        return matches[0]
    example = " ".join(f'--arg "{name}={value!r}"' for name, value in (matches or candidates)[0].items())
    raise LaunchError(
        f"`{kernel.__name__}` is tuned, and {len(matches)} of its {len(candidates)} candidates fit the arguments",
        help=f"name one, as in {example}; `{kernel.__name__}.tune(...)` returns the fastest",
    )
