"""A launch as a node of a PyTorch graph.

| Step | Sees | Does |
|---|---|---|
| `trace` | Dynamo's variables, or fake tensors | takes the call apart, and files its skeleton as a recipe |
| `_record` | fake tensors and symbolic numbers | compiles to learn which tensors are written, and calls the operator |
| `kt::launch` | real tensors, when the graph runs | puts the call together, and launches |

Dynamo traces `trace` itself, and puts `_record` into its graph unopened.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kt import _grids
from kt._errors import LaunchError
from kt._kernel import KERNELS, Kernel
from kt._leaves import flatten
from kt._signatures import constant_key
from kt._skeletons import Skeleton, put_together, take_apart
from kt.runtime.arrays import ArrayLike

_SYMBOLIC = (torch.SymInt, torch.SymFloat)
_ANY_SIZE = 16  # stands for a number that depends on a tensor's contents

_recipes: dict[str, tuple[Kernel, Skeleton]] = {}
_recipe_names: dict[object, str] = {}


class _Named:
    """What a grid function gets. Dynamo cannot trace a `SimpleNamespace`."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            setattr(self, name, value)


def trace(kernel: Kernel, form: str, grid: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Add a launch to the graph that is being traced. `form` is "declared", "grid" or "over"."""
    if form == "grid" and callable(grid):
        # The function may close over sizes that exist only in this trace, so it cannot wait until the graph runs.
        form, function, grid = "table", grid, []
        for names, settled in _settings(kernel._token):
            given = {**dict(settled), **dict(zip(names, arguments)), **keywords}
            grid.append(function(_Named(given)))
    found: list[Any] = []
    call = (form, grid, tuple(arguments), tuple(keywords.items()))
    _record(_file(kernel._token, take_apart(call, _is_traced, found)), *found)


def _is_traced(value: object) -> bool:
    return isinstance(value, (torch.Tensor, int, float, torch.SymInt, torch.SymFloat)) and not isinstance(value, bool)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _settings(token: str) -> tuple[Any, ...]:
    """For each candidate of a kernel, the parameters' names and what a grid function sees where none is given."""
    kernel = KERNELS[token]
    return tuple((tuple(kernel._parameters.names), tuple(each.items())) for each in kernel._settings())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _file(token: str, skeleton: Skeleton) -> str:
    try:
        name = _recipe_names.setdefault((token, constant_key(skeleton)), f"{token}.{len(_recipe_names)}")
    except TypeError as error:
        raise LaunchError(
            f"an argument of `{KERNELS[token].__name__}` cannot be part of a PyTorch graph: {error}",
            help="pass every array as a tensor",
        ) from None
    _recipes[name] = KERNELS[token], skeleton
    return name


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _record(recipe: str, *values: Any) -> None:
    kernel, skeleton = _recipes[recipe]
    _specialise_constants(kernel, skeleton, values)
    examples = [_example(value) for value in values]
    _, _, arguments, keywords = put_together(skeleton, examples)
    changed = kernel._written(arguments, dict(keywords))
    written = {id(value): value for value, example in zip(values, examples) if id(example) in changed}
    # A tensor that is passed twice is listed once, so that it is still one tensor if PyTorch writes to a copy.
    read = {id(value): value for value in values if isinstance(value, torch.Tensor) and id(value) not in written}
    integers = {id(value): value for value in values if isinstance(value, int | torch.SymInt)}
    floats = {id(value): float(value) for value in values if isinstance(value, float | torch.SymFloat)}
    order = [*read, *written, *integers, *floats]
    groups = (list(group.values()) for group in (read, written, integers, floats))
    torch.ops.kt.launch(recipe, [order.index(id(value)) for value in values], *groups)
    torch.autograd.graph.increment_version(list(written.values()))  # or a traced backward pass would use the new values


def _specialise_constants(kernel: Kernel, skeleton: Skeleton, values: Sequence[Any]) -> None:
    """Make the graph hold only for the present value of each `Constant`, on which the written arrays may depend."""
    _, _, arguments, keywords = put_together(skeleton, values)
    symbols: list[Any] = []
    for leaf, value in zip(*flatten(kernel._parameters, kernel._given(arguments, dict(keywords))), strict=True):
        if leaf.is_constant:
            take_apart(value, lambda part: isinstance(part, _SYMBOLIC), symbols)
    for symbol in symbols:
        (int if isinstance(symbol, torch.SymInt) else float)(symbol)


def _example(value: Any) -> Any:
    """Return something to compile for, without tying the graph to a size."""
    if isinstance(value, torch.Tensor):
        return ArrayLike(value.dtype, [_example(extent) for extent in value.shape])
    if isinstance(value, _SYMBOLIC):
        number = _ANY_SIZE if value.node.hint is None else value.node.hint
        return int(number) if isinstance(value, torch.SymInt) else float(number)
    return value


def _launch(recipe: str, places: Sequence[int], *groups: Sequence[Any]) -> None:
    if recipe not in _recipes:
        raise LaunchError(
            f"this graph launches `{recipe.partition('#')[0]}`, but was traced in another process",
            help="trace it again here; to ship a graph, wrap its launches in kt.torch.op",
        )
    kernel, skeleton = _recipes[recipe]
    given = [value for group in groups for value in group]
    form, grid, arguments, keywords = put_together(skeleton, [given[place] for place in places])
    if form == "declared":
        launch = kernel.__call__
    elif form == "over":
        launch = kernel.over(grid)
    elif form == "table":
        named = {*kernel._parameters.names[: len(arguments)], *dict(keywords)}
        launch = kernel[_grids.row_of(grid, kernel._settings, named)]
    else:
        launch = kernel[grid]
    launch(*arguments, **dict(keywords))


_library = torch.library.Library("kt", "FRAGMENT")
_library.define(
    "launch(str recipe, int[] places, Tensor[] read, Tensor(a!)[] written, SymInt[] integers, float[] floats) -> ()"
)
_library.impl("launch", _launch, "CompositeExplicitAutograd")
_library.impl("launch", torch.library.fallthrough_kernel, "Autograd")  # as outside a graph, it has no derivative
torch.library.register_fake("kt::launch", lambda *arguments: None, lib=_library)
