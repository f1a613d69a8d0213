"""What a graph must know of a Triton launch: each way in which its decorators may complete it, with that way's grid.

The tuner picks one only when the graph runs. But grids and heuristics may read sizes that exist only in the trace, so
they are evaluated now, for every config. Dynamo traces `describe`.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kt._core import triton_values
from kt._core.contents import loaded
from kt._kernel import KERNELS
from kt._triton.autotune import Autotuned, keywords_of
from kt._triton.kernel import Decorated, Jitted, TritonKernel, WithHeuristics

Row = tuple[Sequence[tuple[str, Any]], Any]  # the keywords that the decorators add, and the grid


def describe(
    kernel: Any, grid: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Sequence[Row], Sequence[Any], Mapping[str, Any]]:
    """Return the rows, the arguments and the keywords, with nothing of Triton's in them."""
    names, defaults = _parameters(kernel._token)
    rows = []
    for added in _additions(kernel, arguments, keywords):
        named = {**dict(defaults), **dict(zip(names, arguments)), **keywords, **added}
        rows.append((_items(added), grid(named) if callable(grid) else grid))
    return tuple(rows), [_plain(each) for each in arguments], {name: _plain(each) for name, each in keywords.items()}


def undecorated(kernel: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, Sequence[Any], Any]:
    """Return the plain kernel, the arguments and the keywords for a call that a row has completed."""
    while isinstance(kernel, Decorated):
        kernel = kernel._inner
    if isinstance(kernel, Jitted):
        return *kernel._choose(None, None, arguments, keywords), {}
    return kernel, arguments, keywords


def grid_of(rows: Sequence[Row]) -> Callable[[Mapping[str, Any]], Any]:
    """Return a grid function that looks up the row of whichever config runs."""

    def look_up(named: Mapping[str, Any]) -> Any:
        for added, grid in rows:
            if all(named.get(name, value) == value for name, value in added if isinstance(value, numbers.Real | str)):
                return grid

    return look_up


def _additions(kernel: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[dict[str, Any]]:
    if isinstance(kernel, Autotuned):
        own = [{name: value for name, value in config if name not in keywords} for config in _configs(kernel._token)]
    elif isinstance(kernel, WithHeuristics):
        completed = kernel._added(None, None, arguments, keywords)
        own = [{name: completed[name] for name in kernel._values}]
    else:
        return [{}]
    return [
        {**outer, **inner} for outer in own for inner in _additions(kernel._inner, arguments, {**keywords, **outer})
    ]


def _plain(value: Any) -> Any:
    if isinstance(value, (bool, torch.SymBool)):
        return True if value else False  # which ties the graph to it
    if isinstance(value, (torch.Tensor, int, float, str)) or value is None:
        return value
    if isinstance(value, TritonKernel):  # a helper, under `kt run --triton`
        return value._pyfunc
    if type(value) is tuple:
        return tuple([_plain(item) for item in value])
    if isinstance(value, loaded("triton.language", "dtype")):
        return triton_values.DTYPES.get(value.name, value)
    return triton_values.unwrapped(value)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _parameters(token: str) -> tuple[Any, ...]:
    kernel = KERNELS[token]
    return tuple(kernel._parameters.names), _items(kernel._settings()[0])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _configs(token: str) -> tuple[Any, ...]:
    tuned: Any = KERNELS[token]
    return tuple(_items(keywords_of(config)) for config in tuned.configs)


def _items(constants: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple([(name, _plain(value)) for name, value in constants.items()])
