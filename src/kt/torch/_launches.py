"""A launch as a node of a PyTorch graph.

| Step | Sees | Does |
|---|---|---|
| `trace` | Dynamo's variables, or a tracer's tensors | takes the call apart, and files its tree spec as a recipe |
| `_record` | tensors and symbolic numbers | compiles to learn which tensors are written, and calls the operator |
| `kt::launch` | real tensors, when the graph runs | puts the call together, and launches |

Dynamo traces `trace` itself, and puts `_record` into its graph unopened.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kt._arguments.flatten import flatten
from kt._arguments.pytree import TreeSpec, flatten_tree, unflatten_tree
from kt._arguments.specialize import constant_key
from kt._core.errors import CompileError, LaunchError
from kt._kernel import KERNELS, Kernel
from kt.runtime.arrays.recognize import ArrayLike
from kt.runtime.arrays.tensors import example_number
from kt.runtime.cache import store
from kt.runtime.launch import autograd, observers
from kt.torch import _overlap, _triton_launches
from kt.torch._launch_operator import recipes
from kt.transpiler import source

_Call = tuple[Kernel, Sequence[Any], Mapping[str, Any]]

_SYMBOLIC = (torch.SymInt, torch.SymFloat)

_recipe_names: dict[object, str] = {}
# Dynamo's tensors know whether they are leaves, and those of the next stage do not. For each launch that was traced,
# this holds the positions among its values of the weights that it updates.
_weights: dict[int, list[int]] = {}
_sites = itertools.count()


class _Named:
    """What a grid function gets. Dynamo cannot trace a `SimpleNamespace`."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            setattr(self, name, value)


def trace(kernel: Kernel, form: str, grid: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Add a launch to the graph that is being traced. `form` is "declared", "grid" or "over"."""
    if kernel._hints.dialect == "triton":
        form = "rows"
        grid, arguments, keywords = _triton_launches.describe(kernel, grid, arguments, keywords)
    elif form == "grid" and callable(grid):
        # The function may close over sizes that exist only in this trace, so it cannot wait until the graph runs.
        form, function, grid = "table", grid, []
        for names, settled in _settings(kernel._token):
            given = {**dict(settled), **dict(zip(names, arguments)), **keywords}
            grid.append(function(_Named(given)))
    found: list[Any] = []
    call = (form, grid, tuple(arguments), tuple(keywords.items()))
    _record(_file(kernel._token, flatten_tree(call, _is_traced, found)), _new_site(), *found)


def _is_traced(value: object) -> bool:
    return isinstance(value, (torch.Tensor, int, float, torch.SymInt, torch.SymFloat)) and not isinstance(value, bool)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _settings(token: str) -> tuple[Any, ...]:
    """For each candidate of a kernel, the parameters' names and what a grid function sees where none is given."""
    kernel = KERNELS[token]
    return tuple((tuple(kernel._parameters.names), tuple(each.items())) for each in kernel._settings())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _file(token: str, spec: TreeSpec) -> str:
    kernel = KERNELS[token]
    # A graph may be saved, and must not find some other launch under this name in the process that loads it.
    content = store.digest(source.text_of(kernel._pyfunc) or "", repr(kernel._hints), repr(spec))[:12]
    try:
        name = _recipe_names.setdefault((token, constant_key(spec)), f"{token}.{len(_recipe_names)}.{content}")
    except TypeError as error:
        raise LaunchError(
            f"an argument of `{kernel.__name__}` cannot be part of a PyTorch graph: {error}",
            help="pass every array as a tensor",
        ) from None
    recipes[name] = kernel, spec
    return name


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _new_site() -> int:
    return next(_sites)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _record(recipe: str, site: int, *values: Any) -> None:
    kernel, spec = recipes[recipe]
    if torch.jit.is_tracing():  # its graphs drop an operator that has no result
        raise LaunchError(
            f"torch.jit.trace cannot record the launch of `{kernel.__name__}`",
            help="launch inside kt.torch.op or a torch.autograd.Function, or trace with torch.export",
        )
    for callee, arguments, keywords in _calls(kernel, spec, values):
        _specialise_constants(callee, arguments, keywords)
    examples = [_example(value) for value in values]
    pairs = [(value, example) for value, example in zip(values, examples) if isinstance(value, torch.Tensor)]
    accessed = _accessed(_calls(kernel, spec, examples))
    loaded, stored = ({id(value): value for value, example in pairs if id(example) in ids} for ids in accessed)
    observers.refuse_writing_arguments(kernel.__name__, stored.values())
    if weights := set(map(id, autograd.weights_among(list(stored.values()), list(loaded.values())))):
        _weights[site] = [i for i, value in enumerate(values) if id(value) in weights]
    # A tensor that is passed twice is listed once, so that it is still one tensor if PyTorch writes to a copy.
    tensors = {id(value): value for value, _ in pairs}
    writes = _overlap.Writes(kernel.__name__, stored.values(), tensors.values())
    written, views = writes.declared, writes.views
    passed = {key: views[key].sample if key in views else tensor for key, tensor in tensors.items()}
    read = {id(tensor): tensor for tensor in passed.values() if id(tensor) not in written}
    integers = {id(value): value for value in values if isinstance(value, int | torch.SymInt)}
    floats = {id(value): float(value) for value in values if _is_fixed_float(value)}
    varying = {
        id(value): torch.ones((), dtype=torch.float64, device="cpu") * value
        for value in values
        if isinstance(value, torch.SymFloat) and id(value) not in floats
    }
    places = {key: place for place, key in enumerate([*read, *written])}
    holes = {key: place for place, key in enumerate([*read, *written, *views, *integers, *floats, *varying])}
    for_autograd = loaded, stored, [id(values[index]) for index in _weights.get(site, ())]
    if kernel._hints.dialect == "triton":  # as outside a graph, autograd hears nothing of it
        for_autograd = {}, {}, []
    (torch.ops.kt.launch_varying if varying else torch.ops.kt.launch)(
        recipe,
        [holes[id(value)] for value in values],
        *(list(group.values()) for group in (read, written)),
        [number for view in views.values() for number in view.numbers(places)],
        *(list(group.values()) for group in (integers, floats, varying)),
        *([places[id(passed[key])] for key in group] for group in for_autograd),
    )
    writes.copy_back()


def _is_fixed_float(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, torch.SymFloat) and value.node.expr.is_number)


def _calls(kernel: Kernel, spec: TreeSpec, values: Sequence[Any]) -> list[_Call]:
    """Return the call with these values in its holes, or for a Triton kernel each that its decorators may make."""
    form, grid, arguments, keywords = unflatten_tree(spec, values)
    if form != "rows":
        return [(kernel, arguments, dict(keywords))]
    return [_triton_launches.undecorated(kernel, arguments, dict((*keywords, *added))) for added, _ in grid]


def _accessed(calls: Sequence[_Call]) -> tuple[set[int], set[int]]:
    read, written, errors = set[int](), set[int](), []
    for kernel, arguments, keywords in calls:
        try:
            own = kernel._accessed(arguments, keywords)
            read, written = read | own[0], written | own[1]
        except CompileError as error:  # tuning will skip it
            errors.append(error)
    if len(errors) == len(calls):
        raise errors[0]
    return read, written


def _specialise_constants(kernel: Kernel, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Make the graph hold only for the present value of each `Constant`, on which the written arrays may depend."""
    symbols: list[Any] = []
    for leaf, value in zip(*flatten(kernel._parameters, kernel._given(arguments, keywords)), strict=True):
        if leaf.is_constant:
            flatten_tree(value, lambda part: isinstance(part, _SYMBOLIC), symbols)
    for symbol in symbols:
        (int if isinstance(symbol, torch.SymInt) else float)(symbol)


def _example(value: Any) -> Any:
    """Return something to compile for, without tying the graph to a size."""
    if isinstance(value, torch.Tensor):
        return ArrayLike(value.dtype, map(example_number, value.shape))
    return example_number(value) if isinstance(value, _SYMBOLIC) else value
