"""The operator `kt::launch`, which makes a launch when a PyTorch graph runs.

| Argument | Holds |
|---|---|
| `recipe` | The name under which the kernel and the tree spec of its call are filed |
| `places` | For each hole of the tree spec, a position among the items of the next six lists |
| `read`, `written` | The tensors. In place of a written view stands its carrier |
| `views` | Where views lie in their carriers, as `_overlap` describes |
| `integers`, `floats` | The numbers |
| `varying` | Floats that change, each in a host tensor, since a `float` would tie the graph to its value |
| `loaded`, `stored` | The positions of the tensors whose elements the kernel may read, and may write |
| `weights` | The positions of those that were an optimiser's weights when traced |

A launch with such floats is `kt::launch_varying`, which PyTorch knows to keep out of CUDA graphs.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from kt._arguments.pytree import TreeSpec, unflatten_tree
from kt._core.errors import LaunchError
from kt._kernel import Kernel
from kt._launch import grids
from kt.runtime.launch import autograd
from kt.torch import _overlap, _triton_launches

_SCHEMA = (
    "(str recipe, int[] places, Tensor[] read, Tensor(a!)[] written, SymInt[] views, SymInt[] integers, "
    "float[] floats, Tensor[] varying, int[] loaded, int[] stored, int[] weights) -> ()"
)
_NOT_IN_CUDA_GRAPHS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

recipes: dict[str, tuple[Kernel, TreeSpec]] = {}


def _kernel_name(recipe: str) -> str:
    return recipe.partition("#")[0]


def _launch(
    recipe: str,
    places: Sequence[int],
    read: Sequence[Any],
    written: Sequence[Any],
    views: Sequence[int],
    integers: Sequence[int],
    floats: Sequence[float],
    varying: Sequence[Any],
    *for_autograd: Sequence[int],
) -> None:
    if recipe not in recipes:
        raise LaunchError(
            f"this graph launches `{_kernel_name(recipe)}`, but was traced in another process",
            help="trace it again here; to ship a graph, wrap its launches in kt.torch.op",
        )
    kernel, spec = recipes[recipe]
    with torch.no_grad():  # `_launch_under_autograd` leaves the node
        given = [*_overlap.restored(read, written, views), *integers, *floats, *(each.item() for each in varying)]
        form, grid, arguments, keywords = unflatten_tree(spec, [given[place] for place in places])
        if form == "declared":
            launch = kernel.__call__
        elif form == "over":
            launch = kernel.over(grid)
        elif form == "rows":
            launch = kernel[grid[0][1] if len(grid) == 1 else _triton_launches.grid_of(grid)]
        elif form == "table":
            named = {*kernel._parameters.names[: len(arguments)], *dict(keywords)}
            launch = kernel[grids.row_of(grid, kernel._settings, named)]
        else:
            launch = kernel[grid]
        launch(*arguments, **dict(keywords))


def _launch_under_autograd(operator: Any, keys: Any, *arguments: Any) -> None:
    recipe, _, read, written, *_ = arguments
    tensors, name = [*read, *written], _kernel_name(recipe)
    loaded, stored, weights = ([tensors[place] for place in places] for places in arguments[-3:])
    autograd.refuse_tangents(name, loaded, stored)
    targets = autograd.targets_of(loaded, stored, weights)
    # PyTorch keeps a write under `no_grad` inside its graph, which is quicker, but gives an input no new history.
    with torch.set_grad_enabled(bool(targets)), torch._C._AutoDispatchBelowAutograd():
        operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)
    # Without new versions, a traced backward pass would use the new values.
    torch.autograd.graph.increment_version(autograd.leave_node(name, loaded, stored, targets, KtLaunchInGraph))


class KtLaunchInGraph(autograd.KtLaunch):
    """A graph's backward pass is traced even if it will never run, so the error must wait inside an operator."""

    @staticmethod
    def make_ready(kernel_name: str, target: Any) -> None:
        if target.is_leaf and target.requires_grad:  # a graph cannot change that
            raise LaunchError(
                f"`{kernel_name}` overwrites a leaf that requires grad, from another tensor that does",
                help="allocate the result without requires_grad, or launch under torch.no_grad()",
            )
        autograd.KtLaunch.make_ready(kernel_name, target)

    @staticmethod
    def forward(ctx: Any, kernel_name: str, count: int, *tensors: Any) -> tuple[Any, ...]:
        ctx.inputs = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        return autograd.KtLaunch.forward(ctx, kernel_name, count, *tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if not (given := [gradient for gradient in gradients if gradient is not None]):
            return (None,) * len(ctx.needs_input_grad)
        zero = torch.ops.kt.no_derivative(" ".join(ctx.kernel_names), given)
        return None, None, *(zero.to(device, dtype).expand(shape) for shape, dtype, device in ctx.inputs)


def _no_derivative(kernel_names: str, gradients: Sequence[Any]) -> Any:
    """A graph gets zeros for each output that the loss does not depend on, and their gradient is known."""
    if any((gradient.float() if gradient.itemsize == 1 else gradient).any() for gradient in gradients):
        raise autograd.no_derivative(kernel_names.split())
    return _zero(kernel_names, gradients)


def _zero(kernel_names: str, gradients: Sequence[Any]) -> Any:
    return gradients[0].new_zeros((), dtype=torch.float32)


_library = torch.library.Library("kt", "FRAGMENT")
for _name, _tags in (("launch", []), ("launch_varying", _NOT_IN_CUDA_GRAPHS)):
    _library.define(_name + _SCHEMA, tags=_tags)
    _library.impl(_name, _launch, "CompositeExplicitAutograd")
    _operator = getattr(torch.ops.kt, _name).default
    _library.impl(_name, functools.partial(_launch_under_autograd, _operator), "Autograd", with_keyset=True)
    torch.library.register_fake(f"kt::{_name}", lambda *arguments: None, lib=_library)
_library.define("no_derivative(str kernel_names, Tensor[] gradients) -> Tensor", tags=_NOT_IN_CUDA_GRAPHS)
_library.impl("no_derivative", _no_derivative, "CompositeExplicitAutograd")
torch.library.register_fake("kt::no_derivative", _zero, lib=_library)
