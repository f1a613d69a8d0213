"""Settle a Triton kernel's decorators and options from named examples, as the command line gives them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kt._core.errors import LaunchError
from kt._kernel import Kernel
from kt._triton import options
from kt._triton.autotune import Autotuned, keywords_of
from kt._triton.kernel import Jitted, WithHeuristics
from kt._tuning.space import fitting, only_fitting


def settled(kernel: Kernel, given: Mapping[str, Any], *, is_export: bool) -> tuple[Kernel, Mapping[str, Any]]:
    """Return the plain kernel, and `given` without the options but with what the decorators add. Given values win.

    An export holds for any run-time arguments, so it takes nothing from their examples, and no config by chance.
    """
    name = kernel.__name__
    if isinstance(kernel, Autotuned):
        configs = [keywords_of(config) for config in kernel.configs]
        config = only_fitting(name, configs, given) if is_export else (fitting(configs, given) or configs)[0]
        return settled(kernel._inner, {**config, **given}, is_export=is_export)
    if isinstance(kernel, WithHeuristics):
        values = dict(given)
        for key in (key for key in kernel._values if key not in given):
            help = f"give it a value that is right for every launch, with --arg {key}=VALUE"
            if is_export:
                raise LaunchError(f"`{key}` of `{name}` comes from a heuristic, which C++ cannot call", help=help)
            try:
                values[key] = kernel._values[key](values)
            except Exception as error:  # the function is the user's
                problem = f"the heuristic for `{key}` of `{name}` raised {type(error).__name__}: {error}"
                raise LaunchError(problem, help=f"give what it reads, or its result with --arg {key}=VALUE") from None
        return settled(kernel._inner, values, is_export=is_export)
    if isinstance(kernel, Jitted):
        chosen = {key: value for key, value in given.items() if key in options.NAMES}
        names = kernel._parameters.names
        return kernel._plain(chosen), {key: value for key, value in given.items() if key in names or key not in chosen}
    return kernel, given
