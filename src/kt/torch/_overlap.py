"""Keep the tensors of a launch overlapping, when a graph runs, just where they did when it was traced.

| When traced | PyTorch would | So |
|---|---|---|
| `k(x.clone(), x)` | drop the clone | a tensor that is only read is copied if it meets a written one |
| `k(x[:6], x[2:])` | give each view its own memory | the graph passes `x`, as written, and the views are made again |
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from torch.fx.experimental import proxy_tensor


def entangled(written: Collection[Any], tensors: Collection[Any]) -> dict[int, Any]:
    """Return, by id, the tensors that may overlap a written one or each other, in a chain that leads to one."""
    found: dict[int, Any] = {}
    pending = list(written)
    while pending:
        tensor = pending.pop()
        for other in tensors:
            if other is not tensor and id(other) not in found and _may_overlap(tensor, other):
                found[id(other)] = other
                pending.append(other)
    return found


def can_rebuild(tensor: Any) -> bool:
    """Return whether a tensor is a view of one that the graph has too. That of an input is not."""
    base, mode = tensor._base, proxy_tensor.get_proxy_mode()
    if base is None or base.dtype != tensor.dtype:
        return False
    return type(base).__name__ == "FunctionalTensor" or bool(mode and proxy_tensor.has_proxy_slot(base, mode.tracer))


def describe(view: Any, base_place: int) -> list[Any]:
    return [base_place, view.storage_offset() - view._base.storage_offset(), view.ndim, *view.shape, *view.stride()]


def rebuild(descriptions: Sequence[int], tensors: Sequence[Any]) -> Iterator[Any]:
    """Yield the view for each result of `describe`, which follow each other in one list."""
    numbers = iter(descriptions)
    for place in numbers:
        base, offset, rank = tensors[place], next(numbers), next(numbers)
        shape, strides = list(itertools.islice(numbers, rank)), list(itertools.islice(numbers, rank))
        yield base.as_strided(shape, strides, base.storage_offset() + offset)


def apart_from(written: Sequence[Any], tensor: Any) -> Any:
    """Return a tensor, or a copy if it meets a written one. The copy keeps the strides, which kernels can read."""
    if not any(_may_overlap(tensor, other) for other in written) or not tensor.numel():
        return tensor
    start, end = _span_bytes(tensor)
    memory = tensor.as_strided(((end - start) // tensor.itemsize,), (1,))
    return memory.clone().as_strided(tensor.shape, tensor.stride())


def _may_overlap(first: Any, second: Any) -> bool:
    if first.untyped_storage()._cdata != second.untyped_storage()._cdata:
        return False
    (first_start, first_end), (second_start, second_end) = _span_bytes(first), _span_bytes(second)
    # A comparison of symbols gives a symbol, whose truth would tie the graph to these sizes.
    return (first_end <= second_start) is not True and (second_end <= first_start) is not True


def _span_bytes(tensor: Any) -> tuple[Any, Any]:
    start = tensor.storage_offset()
    last = start + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start * tensor.itemsize, (last + 1) * tensor.itemsize
