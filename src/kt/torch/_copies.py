"""Give a written tensor memory that Inductor cannot confuse with another's.

Inductor drops each copy that changes no layout, and then makes writes in place. An operator then writes the wrong
elements of `x[4:].clone()`, or an input along with its clone. So while a launch is traced, such copies of what it
writes are turned into `kt::copy`, which Inductor cannot drop. So are copies of what it leaves in an input, which would
otherwise take each later write to that input.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from kt.runtime.arrays.tensors import example_number, is_dense

# The operators that may give their last tensor back unchanged, and those that do so with one number.
_COPIES = {"clone", "copy", "_to_copy", "convert_element_type", "cat", "repeat", "slice_scatter"}
_NEUTRAL = {"mul": 1, "div": 1, "pow": 1, "add": 0, "sub": 0}


def is_functional(tensor: Any) -> bool:
    """Return whether the tracer turns writes into copies."""
    return type(tensor).__name__ == "FunctionalTensor"


def node_of(tensor: Any) -> Any:
    if tensor is None or (mode := proxy_tensor.get_proxy_mode()) is None:
        return None
    slot = proxy_tensor.get_proxy_slot(tensor.from_functional() if is_functional(tensor) else tensor, mode.tracer, None)
    return slot and slot.proxy.node


def keep_copies(base: Any) -> None:
    """Keep the copy that a tensor comes from, and the copies of what an earlier launch left in it."""
    if (node := node_of(base)) is None:
        return
    _finish_with_results(node.graph)
    origin = _before_views(node)[-1]
    if _name(origin) != "copy" or _before_views(_tensor_inputs(origin)[-1])[-1].target not in _STAND_INS:
        _keep(origin)
    if origin.target is operator.getitem:
        for reader in _readers(origin):
            if _name(reader) == "clone":
                _keep(reader)


def _finish_with_results(graph: Any) -> None:
    """Have `_keep_results` see the whole graph. A trace has no hook for its end, but makes the output last."""

    def create_node(op: str, *arguments: Any, **keywords: Any) -> Any:
        if op == "output":
            del graph.create_node
            _keep_results(graph)
        return type(graph).create_node(graph, op, *arguments, **keywords)

    graph.create_node = create_node


def _keep_results(graph: Any) -> None:
    """Keep the copies of each result that Inductor may leave in the memory of an input that the graph writes."""
    in_inputs = {node.args[0] for node in graph.nodes if _name(node) == "copy_"}
    for node in graph.nodes:
        if (before := _before_launch(node)) is not None:
            if before in in_inputs:
                in_inputs.add(node)
                for reader in _readers(node):
                    _keep(reader)
        elif node.target is not torch.ops.kt.copy.default and in_inputs.intersection(_tensor_inputs(node)[:1]):
            in_inputs.add(node)


def _before_launch(node: Any) -> Any:
    """Return what a launch overwrote to give this node, or None if no launch gave it."""
    bases = node.args[0].kwargs.get("_all_bases", ()) if node.target is operator.getitem else ()
    if bases and getattr(node.args[0].args[0], "namespace", None) == "kt":
        return (None, *bases)[node.args[1]]  # a launch returns nothing, and then what it wrote
    return None


def _readers(node: Any) -> Iterator[Any]:
    """Yield the nodes whose last tensor is this one or a view of it."""
    for user in list(node.users):
        if _is_view(user):
            yield from _readers(user)
        elif _tensor_inputs(user)[-1:] == [node]:
            yield user


def is_input(tensor: Any) -> bool:
    """Return whether a tensor is an input of the graph, or a view of one, and only launches have written it."""
    node = node_of(tensor)
    while node is not None and (origin := _before_views(node)[-1]).op != "placeholder":
        node = _before_launch(origin)
    return node is not None


def is_detached_part(base: Any) -> bool:
    """Return whether a tensor with no base is like `y[4:].detach()`, of which Inductor copies the wrong elements."""
    if (node := node_of(base)) is None or (is_dense(base) and not example_number(base.storage_offset())):
        return False
    return any(_name(view) not in ("detach", "alias") for view in _before_views(node)[:-1])


def _name(node: Any) -> str:
    return str(getattr(node.target, "_opname", ""))


def _is_view(node: Any) -> bool:
    return bool(getattr(node.target, "is_view", False))


def _tensor_inputs(node: Any) -> list[Any]:
    return [each for each in node.all_input_nodes if isinstance(each.meta.get("val"), torch.Tensor)]


def _before_views(node: Any) -> list[Any]:
    """Return a node, and each before it down to the first that is no view."""
    return [node, *_before_views(node.all_input_nodes[0])] if _is_view(node) else [node]


def _keep(node: Any) -> None:
    name, inputs = _name(node), _tensor_inputs(node)
    is_neutral = name in _NEUTRAL and node.args[1:] == (_NEUTRAL[name],) and not node.kwargs
    is_neutral |= name == "constant_pad_nd" and not any(node.args[1])
    if inputs and "val" in node.meta and (name in _COPIES or is_neutral):
        source, result = inputs[-1].meta["val"], node.meta["val"]
        if (source.dtype, source.device) == (result.dtype, result.device) and _have_one_layout(source, result):
            node.target, node.args, node.kwargs = torch.ops.kt.copy.default, (inputs[-1],), {}


def _have_one_layout(first: Any, second: Any) -> bool:
    """Return whether two tensors have one shape and strides, whatever values their symbols take."""
    return bool(statically_known_true(sym_eq((*first.shape, *first.stride()), (*second.shape, *second.stride()))))


def _copy(tensor: Any) -> Any:
    return _like(tensor).copy_(tensor)


def _like(tensor: Any) -> Any:
    return tensor.new_empty_strided(tensor.shape, tensor.stride())


_library = torch.library.Library("kt", "FRAGMENT")
_library.define("copy(Tensor tensor) -> Tensor")
_library.impl("copy", _copy, "CompositeExplicitAutograd")
torch.library.register_fake("kt::copy", _like, lib=_library)
torch.library.register_autograd("kt::copy", lambda context, gradient: gradient, lib=_library)
_STAND_INS = operator.getitem, torch.ops.kt.copy.default  # from which `_overlap` copies back
