"""Give a written tensor memory that Inductor cannot confuse with another's.

Inductor drops each copy that changes no layout, and then makes writes in place. An operator then writes the wrong
elements of `x[4:].clone()`, or an input along with its clone. Inductor cannot drop `kt::copy`, so a launch on such a
tensor writes one of those, which then takes the tensor's place.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor

from kt.runtime.tensors import example_geometry, example_number, is_dense
from kt.runtime.views import Geometry

# The operators that may give their last tensor back unchanged, and those that do so with one number.
_COPIES = {"clone", "contiguous", "copy", "to", "_to_copy", "convert_element_type"}
_COPIES |= {"cat", "stack", "repeat", "constant_pad_nd", "slice_scatter"}
_NEUTRAL = {"mul": 1, "div": 1, "pow": 1, "add": 0, "sub": 0}


def is_functional(tensor: Any) -> bool:
    """Return whether the tracer turns writes into copies."""
    return type(tensor).__name__ == "FunctionalTensor"


def node_of(tensor: Any) -> Any:
    if tensor is None or (mode := proxy_tensor.get_proxy_mode()) is None:
        return None
    slot = proxy_tensor.get_proxy_slot(tensor.from_functional() if is_functional(tensor) else tensor, mode.tracer, None)
    return slot and slot.proxy.node


def needs_stand_in(base: Any) -> bool:
    """Return whether a tensor that has no base is a copy that may be dropped, or a detached part of another."""
    node = node_of(base)
    while node is not None and node.op == "call_function":
        if _is_droppable(node):
            source = _without_views(node.all_input_nodes[-1])
            is_stand_in = _name(node) == "copy" and source.target in (operator.getitem, torch.ops.kt.copy.default)
            return not is_stand_in
        if not getattr(node.target, "is_view", False):
            return False
        if _name(node) not in ("detach", "alias") and (example_number(base.storage_offset()) or not is_dense(base)):
            return True
        node = node.all_input_nodes[0]
    return False


def keep_clones(base: Any) -> None:
    """Make lasting the clones of what an earlier launch left in a tensor, since the next launch may overwrite that."""
    if (node := node_of(base)) is not None and node.target is operator.getitem:
        pending = list(node.users)
        for user in pending:
            if getattr(user.target, "is_view", False):
                pending += user.users
            elif user.target is torch.ops.aten.clone.default and _is_droppable(user):
                user.target, user.kwargs = torch.ops.kt.copy.default, {}


def _name(node: Any) -> str:
    return str(getattr(node.target, "_opname", ""))


def _without_views(node: Any) -> Any:
    return _without_views(node.all_input_nodes[0]) if getattr(node.target, "is_view", False) else node


def _is_droppable(node: Any) -> bool:
    name = _name(node)
    inputs = [each.meta.get("val") for each in node.all_input_nodes if isinstance(each.meta.get("val"), torch.Tensor)]
    is_neutral = name in _NEUTRAL and len(inputs) == 1 and node.args[1:] == (_NEUTRAL[name],)
    if not (inputs and "val" in node.meta and (name in _COPIES or is_neutral)):
        return False
    source, result = example_geometry(inputs[-1]), example_geometry(node.meta["val"])
    return source.dtype == result.dtype and _axes(source) == _axes(result)


def _axes(geometry: Geometry) -> list[tuple[int, int]]:
    return [(extent, stride) for extent, stride in zip(geometry.shape, geometry.strides, strict=True) if extent != 1]


def _copy(tensor: Any) -> Any:
    return _like(tensor).copy_(tensor)


def _like(tensor: Any) -> Any:
    return tensor.new_empty_strided(tensor.shape, tensor.stride())


_library = torch.library.Library("kt", "FRAGMENT")
_library.define("copy(Tensor tensor) -> Tensor")
_library.impl("copy", _copy, "CompositeExplicitAutograd")
torch.library.register_fake("kt::copy", _like, lib=_library)
