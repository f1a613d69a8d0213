"""Fixes the configuration of a kernel. An export never depends on what some machine has measured."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kt._kernel import Kernel
from kt._triton.examples import settled
from kt._tuning.autotune import TunedKernel
from kt._tuning.space import only_fitting


def untuned(kernel: Kernel, given: Mapping[str, Any]) -> tuple[Kernel, Mapping[str, Any]]:
    """Return a plain kernel, and `given` with the constants and hints of the one candidate that fits it."""
    if not isinstance(kernel, TunedKernel):
        return settled(kernel, given, is_export=True)
    return kernel._untuned, {**only_fitting(kernel.__name__, kernel._candidates, given), **given}
