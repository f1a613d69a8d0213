"""A launch in PyTorch's autograd. It has no derivative, so whatever would need one raises an error.

Each tensor that a launch writes gets a node with an edge to each tensor that it used. Without those edges
`torch.autograd.grad` would pass the node by, and return the other paths' share of the gradient.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch

from kt._errors import CallError, LaunchError


class NoDerivativeError(CallError, RuntimeError):
    """A `RuntimeError` too, as autograd's own errors are."""


def no_derivative(kernel_names: Collection[str]) -> NoDerivativeError:
    names = " and ".join(f"`{name}`" for name in kernel_names)
    return NoDerivativeError(
        f"backward reached a tensor modified by an inplace operation that has no derivative: a launch of {names}",
        help="give it one with kt.torch.op(forward, backward) or a torch.autograd.Function; "
        "if no gradient should pass through it, launch under torch.no_grad()",
    )


class KtLaunch(torch.autograd.Function):  # type: ignore[misc]
    """Takes the kernel's name, a count, that many tensors which it writes, and then the others that it uses."""

    @staticmethod
    def forward(ctx: Any, kernel_name: str, count: int, *tensors: Any) -> tuple[Any, ...]:
        ctx.kernel_names = {kernel_name: None}
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(*tensors[:count])
        return tensors[:count]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if any(gradient is not None for gradient in gradients):
            raise no_derivative(ctx.kernel_names)
        return (None,) * len(ctx.needs_input_grad)


def refuse_tangents(kernel_name: str, used: Sequence[Any], written: Sequence[Any]) -> None:
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level < 0 or not any(map(_is_differentiable, written)):
        return
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in used):
        raise LaunchError(
            f"`{kernel_name}` is given a tensor with a tangent, and a launch has no forward-mode derivative",
            help="launch inside a torch.autograd.Function that has a `jvp`, or pass the tensor's .detach()",
        )


def targets_of(used: Sequence[Any], written: Sequence[Any]) -> list[Any]:
    """Return the tensors that a launch gives a history: as in PyTorch, the base of a view has it.

    A leaf that requires grad stays a leaf, as it does when an optimiser updates it under `no_grad`.
    """
    if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in used):
        return []
    bases = {id(base := _base_of(tensor)): base for tensor in written}
    return [base for base in bases.values() if _is_differentiable(base) and not _is_updated(base, written)]


def leave_node(
    kernel_name: str, used: Sequence[Any], written: Sequence[Any], node: type[KtLaunch] = KtLaunch
) -> list[Any]:
    """If a gradient could pass through the launch, make backward raise an error there.

    A new node bumps the versions of its tensors. Return the other written ones.
    """
    if not (targets := targets_of(used, written)):
        return list(written)
    if any(target.is_inference() for target in targets):
        raise LaunchError(
            f"`{kernel_name}` uses a tensor that requires grad, but writes one that was made in inference mode",
            help="launch under torch.no_grad() or torch.inference_mode()",
        )
    marked = set(map(id, targets))
    for tensor in used:
        base = _base_of(tensor)
        if base is not tensor and (id(base) in marked or _is_ours(base.grad_fn)):
            # PyTorch refuses all use of a view from `unbind`, `split` or `no_grad` once its base has a new history.
            torch._C._autograd._set_creation_meta(tensor, torch._C._autograd.CreationMeta.DEFAULT)
    bases = {id(_base_of(tensor)) for tensor in written}
    sources = [_source(tensor, bases) for tensor in used if tensor.requires_grad]
    if all(_leads_to(target.grad_fn, sources) for target in targets):
        # A loop that writes one buffer, or an optimiser's state, would grow a chain of nodes that say the same.
        for target in targets:
            target.grad_fn.kernel_names[kernel_name] = None
        return list(written)
    node.apply(kernel_name, len(targets), *targets, *(source for source in sources if id(source) not in marked))
    return [tensor for tensor in written if id(_base_of(tensor)) not in marked]


def _is_differentiable(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def _base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _is_updated(base: Any, written: Sequence[Any]) -> bool:
    """A view can require grad, as a leaf, although its base does not."""
    return bool(base.is_leaf) and any(tensor.requires_grad and _base_of(tensor) is base for tensor in written)


def _is_ours(node: Any) -> bool:
    return hasattr(node, "kernel_names")


def _source(tensor: Any, written_bases: Collection[int]) -> Any:
    """Return the tensor that an edge to this one should lead to: a view loses its node when its base is written."""
    base = _base_of(tensor)
    if id(base) in written_bases and base.requires_grad:
        return base
    try:
        tensor.grad_fn  # noqa: B018
    except RuntimeError:  # and PyTorch will not make some views another
        return base
    return tensor


def _leads_to(node: Any, sources: Sequence[Any]) -> bool:
    """Return whether a node is a launch's, and has an edge to each of these tensors that it did not write."""
    if not _is_ours(node):
        return False
    edges = node.next_functions
    leaves = [getattr(following, "variable", None) for following, _ in edges]
    return all(
        any(leaf is source for leaf in leaves)
        if source.is_leaf
        else source.grad_fn is node or (source.grad_fn, source.output_nr) in edges
        for source in sources
    )
