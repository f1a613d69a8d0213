"""Keep the tensors of a launch overlapping, when a graph runs, just where they did when it was traced.

| When traced | PyTorch would | So |
|---|---|---|
| `k(x.clone(), x)` | drop the clone | a tensor that is only read is copied if it meets a written one |
| `k(x[:6], x[2:])`, `k(x.data, x)` | give each its own memory | the graph writes `x`, and both are moved back into it |
| `k(x[4:].clone())` | drop the clone, and later copy the wrong elements | the graph writes a copy of kt's own |

In the second row `x` is the *carrier* of the two: a tensor of the graph that holds all their elements.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor

from kt._errors import LaunchError
from kt.runtime import overlap
from kt.runtime.tensors import base_of, example_geometry, example_number, offset_bytes, share_memory


class Writes:
    """What a graph is told that a launch writes."""

    def __init__(self, kernel_name: str, stored: Collection[Any], tensors: Collection[Any]) -> None:
        self.declared: dict[int, Any] = {}  # by id
        self.moves: list[tuple[Any, Any, Any]] = []  # a tensor, its carrier, and the bytes from that one's start
        self._stand_ins: dict[int, tuple[Any, Any]] = {}  # by the id of the first: a tensor, and its copy
        for group in _groups(stored, tensors):
            if (carrier := _carrier_of(group) if len(group) > 1 else group[0]) is not None:
                self._declare(carrier, group)
            elif _is_functional(group[0]):
                raise LaunchError(
                    f"`{kernel_name}` writes tensors that overlap, and the graph has no tensor that holds them all",
                    help="slice them from one tensor inside the compiled function, after any .detach() or .data",
                )
            else:  # this graph leaves memory as it is
                self.declared |= {id(tensor): tensor for tensor in stored if any(tensor is each for each in group)}
                self.moves += [(tensor, tensor, 0) for tensor in group if id(tensor) not in self.declared]

    def _declare(self, carrier: Any, group: Sequence[Any]) -> None:
        start = offset_bytes(carrier)
        if _may_become_a_part(base := base_of(carrier)):
            if id(base) not in self._stand_ins:
                # With one element more, Inductor cannot take the copy for the original.
                memory = base.new_empty((_end_bytes(base) - offset_bytes(base)) // base.itemsize + 1)
                memory.as_strided(base.shape, base.stride()).copy_(base.detach())
                self._stand_ins[id(base)] = base, memory
            carrier, start = self._stand_ins[id(base)][1], offset_bytes(base)
        self.declared[id(carrier)] = carrier
        self.moves += [(tensor, carrier, offset_bytes(tensor) - start) for tensor in group if tensor is not carrier]

    def copy_back(self) -> None:
        """Call this after the launch."""
        for base, memory in self._stand_ins.values():
            with torch.no_grad():
                base.detach().copy_(memory.as_strided(base.shape, base.stride()))


def _groups(stored: Collection[Any], tensors: Collection[Any]) -> Iterator[list[Any]]:
    """Yield each stored tensor once, with all those that a graph must keep in one piece of memory with it."""
    left, is_stored = {id(tensor): tensor for tensor in tensors}, set(map(id, stored))

    def are_tied(first: Any, second: Any) -> bool:
        if id(first) in is_stored and id(second) in is_stored and base_of(first) is not base_of(second):
            return share_memory(base_of(first), base_of(second))  # PyTorch would copy each base back whole
        if id(first) not in is_stored and id(second) not in is_stored:
            return False
        # Views of one tensor may come to overlap at other sizes.
        return share_memory(first, second) or (first._base is second._base and _is_in_graph(first._base))

    for tensor in stored:
        if id(tensor) in left:
            group = [left.pop(id(tensor))]
            for member in group:
                group += [left.pop(key) for key, other in list(left.items()) if are_tied(member, other)]
            yield group


def _carrier_of(group: Sequence[Any]) -> Any:
    """Return a member of a group, or the base of one, that holds all of them; or None."""
    candidates = [tensor._base if _is_in_graph(tensor._base) else tensor for tensor in group]
    return next((each for each in candidates if all(_holds(each, tensor) for tensor in group)), None)


def _is_functional(tensor: Any) -> bool:
    """Return whether the tracer turns writes into copies."""
    return type(tensor).__name__ == "FunctionalTensor"


def _node_of(tensor: Any) -> Any:
    if tensor is None or (mode := proxy_tensor.get_proxy_mode()) is None:
        return None
    plain = tensor.from_functional() if _is_functional(tensor) else tensor
    slot = proxy_tensor.get_proxy_slot(plain, mode.tracer, None)
    return slot and slot.proxy.node


def _may_become_a_part(base: Any) -> bool:
    """Return whether Inductor may take a tensor that has no base for a part of another, as it does `y[4:].clone()`."""
    if (node := _node_of(base)) is None:
        return False
    is_alias = True
    while (source := _copied_from(node)) is not None:
        node, is_alias = source, is_alias and getattr(node.target, "is_view", False)
    value = node.meta.get("val", base)
    is_part = bool(example_number(value.storage_offset())) or not _is_dense(value)
    return is_part and not (node.op == "placeholder" and is_alias)


def _copied_from(node: Any) -> Any:
    """Return the node of which this one may be a copy: its one input of the same layout, if it reads that."""
    inputs = node.all_input_nodes[-1:] if "copy" in str(node.target) else node.all_input_nodes
    inputs = [each for each in inputs if isinstance(each.meta.get("val"), torch.Tensor)]
    if len(inputs) != 1 or "val" not in node.meta or re.search(r"_like\b|\.new_", str(node.target)):
        return None
    return inputs[0] if example_geometry(inputs[0].meta["val"]) == example_geometry(node.meta["val"]) else None


def _is_dense(tensor: Any) -> bool:
    geometry = example_geometry(tensor)
    return geometry.span()[1] == math.prod(geometry.shape) * tensor.itemsize and not overlap.overlaps_itself(geometry)


def _is_in_graph(base: Any) -> bool:
    """The base of an input is not."""
    return _is_functional(base) or _node_of(base) is not None


def _holds(carrier: Any, tensor: Any) -> bool:
    if carrier is tensor or carrier is tensor._base:
        return True
    if _is_dense(carrier):
        return bool(offset_bytes(carrier) <= offset_bytes(tensor) and _end_bytes(tensor) <= _end_bytes(carrier))
    return all(describe(carrier) == describe(tensor) for describe in (offset_bytes, _layout))


def _layout(tensor: Any) -> object:
    return tensor.itemsize, tensor.shape, tensor.stride()


def _end_bytes(tensor: Any) -> Any:
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return offset_bytes(tensor) + (last + 1) * tensor.itemsize


def restored(read: Sequence[Any], written: Sequence[Any], moves: Sequence[int]) -> list[Any]:
    """Return the tensors to launch on. A move is a tensor's position, its carrier's, and the bytes between them."""
    tensors = [*read, *written]
    moved = {}
    for place, carrier_place, distance in zip(moves[::3], moves[1::3], moves[2::3], strict=True):
        tensor, carrier = tensors[place], tensors[carrier_place]
        start = (offset_bytes(carrier) + distance) // tensor.itemsize
        moved[place] = tensor.new_empty(0).set_(carrier.untyped_storage(), start, tensor.shape, tensor.stride())
    apart = [moved[place] if place in moved else _apart_from(written, each) for place, each in enumerate(read)]
    return [*apart, *written]


def _apart_from(written: Sequence[Any], tensor: Any) -> Any:
    """Return a tensor, or a copy if it meets a written one. The copy keeps the strides, which kernels can read."""
    if not any(share_memory(tensor, other) for other in written):
        return tensor
    memory = tensor.as_strided(((_end_bytes(tensor) - offset_bytes(tensor)) // tensor.itemsize,), (1,))
    return memory.clone().as_strided(tensor.shape, tensor.stride())
