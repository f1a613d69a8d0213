"""The memory that a pointer may reach, which is all that holds its array: a view is often passed for its address alone.

No guard has that in its key, so each launch tests whether the pointers' memory is disjoint.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from kt._core.contents import is_tensor, loaded
from kt._core.dtypes import as_dtype, uint8
from kt.runtime.array_view import ArrayView
from kt.runtime.arrays import recognize
from kt.runtime.arrays.overlap import Window
from kt.runtime.launch.codegen import GuardBuilder

_OF_TENSOR = "(end{0} := (start{0} := (storage := {1}.untyped_storage()).data_ptr()) + len(storage)) >= 0"
_OF_ARRAY = "(end{0} := (start{0} := (found := {2}({1}))[0]) + found[1]) >= 0"


def reach_of(array: Any, view: ArrayView | None = None) -> tuple[int, int]:
    """Return the address and the size in bytes of that memory. An array from a protocol needs its view."""
    if isinstance(array, (loaded("numpy", "ndarray"), loaded("cupy", "ndarray"))):
        view, base = None, array
        while (base := getattr(base, "base", None)) is not None:
            array = base if recognize.direct_library(type(base)) and as_dtype(base.dtype) else array
    if is_tensor(array):
        return array.untyped_storage().data_ptr(), array.untyped_storage().nbytes()
    view = view or recognize.view(array)
    assert view is not None
    low, high = view.geometry.span()
    return view.pointer + low, high - low


def widened(array: Any, view: ArrayView) -> ArrayView:
    """Return a view of the bytes of that memory."""
    start, size_bytes = reach_of(array, view)
    return ArrayView(start, view.geometry._replace(dtype=uint8, shape=(size_bytes,), strides=(1,)), view.owner)


def are_disjoint(windows: Sequence[Window], arrays: Sequence[Any], views: Mapping[int, ArrayView]) -> bool:
    """Return whether each window's two pointers reach separate memory."""
    reaches = {index: reach_of(arrays[index], view) for index, view in views.items()}
    return all(reaches[a][0] >= sum(reaches[b]) or reaches[b][0] >= sum(reaches[a]) for a, b, _, _ in windows)


def disjoint_test(builder: GuardBuilder, windows: Sequence[Window], paths: Sequence[str], *, are_tensors: bool) -> str:
    """Return `are_disjoint` as an expression."""
    template, reach = _OF_TENSOR if are_tensors else _OF_ARRAY, builder.name(reach_of)
    ends = [template.format(i, paths[i], reach) for i in sorted({index for window in windows for index in window[:2]})]
    pairs = [f"(start{a} >= end{b} or start{b} >= end{a})" for a, b, _, _ in windows]
    return f"({' and '.join([*ends, *pairs]) or 'True'})"
