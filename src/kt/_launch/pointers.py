"""Test at each launch whether tensors that are passed as pointers overlap, since no guard holds their shapes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from kt.runtime.array_view import HOST, Geometry
from kt.runtime.arrays import overlap, tensors
from kt.runtime.arrays.overlap import Window
from kt.runtime.launch.codegen import GuardBuilder


def are_disjoint(builder: GuardBuilder, windows: Sequence[Window], paths: Sequence[str]) -> str:
    """Return an expression that tells whether no window's two tensors share a byte."""
    size, meet = builder.name(_size_bytes), builder.name(_meet)
    ends = [
        f"(end{i} := value{i} + ({paths[i]}.nbytes if {paths[i]}.is_contiguous() else {size}({paths[i]}))) >= 0"
        for i in sorted({index for window in windows for index in window[:2]})
    ]
    pairs = [
        f"(value{a} >= end{b} or value{b} >= end{a} or value{a} != value{b} and not {meet}({paths[a]}, {paths[b]}))"
        for a, b, _, _ in windows
    ]
    return f"({' and '.join([*ends, *pairs]) or 'True'})"


def _size_bytes(tensor: Any) -> int:
    last = 0
    for extent, stride in zip(tensor.shape, tensor.stride(), strict=True):
        last += (extent - 1) * stride
    size_bytes: int = (last + 1) * tensor.itemsize
    return size_bytes


def _meet(first: Any, second: Any) -> bool:
    layouts = (first.dtype, first.shape, first.stride()), (second.dtype, second.shape, second.stride())
    return _layouts_meet(layouts, first.data_ptr() - second.data_ptr())


@functools.lru_cache(maxsize=1024)
def _layouts_meet(layouts: Sequence[tuple[Any, tuple[int, ...], tuple[int, ...]]], distance_bytes: int) -> bool:
    first, second = (Geometry(*layout, 0, HOST, False, tensors.library()) for layout in layouts)
    return overlap.overlaps(first, second, distance_bytes)
