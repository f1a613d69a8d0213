"""Take a call apart into the values that a framework traces and a tree spec that holds the rest, and put it together.

    flatten_tree((x, (y, "gelu")), is_tensor, found)
    -> ("items", tuple, (("hole", 0), ("items", tuple, (("hole", 1), ("value", "gelu"))))), and found == [x, y]

PyTorch's Dynamo traces `flatten_tree`, so it keeps to the plainest Python, and a tree spec holds only what Dynamo takes
for a constant.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from kt._arguments.partitions import Partitioned, partition
from kt._core.dtypes import BY_NAME, DType

TreeSpec = tuple[Any, ...]


def flatten_tree(value: Any, is_traced: Callable[[Any], bool], found: list[Any]) -> TreeSpec:
    """Return the tree spec of a value, and add what its holes stand for to `found`."""
    if is_traced(value):
        found.append(value)
        return "hole", len(found) - 1
    if value is None or isinstance(value, (bool, str, enum.Enum, FunctionType)):
        return "value", value
    if isinstance(value, DType):
        return "dtype", value.name
    if isinstance(value, Partitioned):
        return "partition", None, _each((value.array, value.tile_shape), is_traced, found)
    if isinstance(value, (tuple, list)):
        if type(value) not in (tuple, list) and hasattr(value, "_fields"):
            return "call", type(value), _each(value, is_traced, found)
        return "items", list if isinstance(value, list) else tuple, _each(value, is_traced, found)
    if hasattr(value, "__dataclass_fields__") and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return "record", type(value), _each(fields, is_traced, found)
    return "value", value


def _each(values: Sequence[Any], is_traced: Callable[[Any], bool], found: list[Any]) -> tuple[TreeSpec, ...]:
    return tuple([flatten_tree(value, is_traced, found) for value in values])


def unflatten_tree(spec: TreeSpec, values: Sequence[Any]) -> Any:
    """Return what was taken apart, with these values in its holes."""
    form, content = spec[:2]
    if form == "hole":
        return values[content]
    if form == "value":
        return content
    if form == "dtype":
        return BY_NAME[content]
    parts = [unflatten_tree(part, values) for part in spec[2]]
    if form == "items":
        return content(parts)
    if form == "partition":
        return partition(*parts)
    if form == "call":
        return content(*parts)
    record = object.__new__(content)  # its `__post_init__` has run once already
    for field, part in zip(dataclasses.fields(content), parts, strict=True):
        object.__setattr__(record, field.name, part)
    return record
