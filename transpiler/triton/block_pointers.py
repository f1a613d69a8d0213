"""Block pointers. Each access is one through a tile of pointers, under a mask of the bounds that it checks."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kt._core.dtypes import int32, int64
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import Shape, TileType
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.composites import FIXED, Composite
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.memory import counting_from
from kt.transpiler.ops.pointer_arithmetic import is_pointer
from kt.transpiler.ops.shapes import broadcast
from kt.transpiler.triton import dtypes, memory, operators, pointers
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import converted, tensor

_PADDINGS = {"": 0, "zero": 0, "nan": math.nan}


def integers(items: Any, rank: int, what: str) -> tuple[Value, ...]:
    """Check for an integer scalar for each axis. Each becomes int32 or int64."""
    given = items if isinstance(items, tuple) else (items,)
    if len(given) != rank:
        raise TileTypeError(f"{what} needs an item for each of the block's {rank} axes, but it has {len(given)}")
    values = [tensor(arguments.integer_scalar(item, f"each item of {what}")) for item in given]
    return tuple(converted(each, int32 if each.dtype.limits[1] <= int32.limits[1] else int64) for each in values)


@dataclass(frozen=True)
class Parent(Composite):
    """The tensor that blocks are cut from."""

    base: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]

    @staticmethod
    def of(base: Any, shape: Any, strides: Any, rank: int) -> Parent:
        if not is_pointer(base):
            raise TileTypeError(f"`base` must be one pointer, but it is {describe(base)}")
        return Parent(base, integers(shape, rank, "`shape`"), integers(strides, rank, "`strides`"))

    def places(self, indices: Sequence[Value], checked: Sequence[int]) -> tuple[Any, Value | None]:
        """The pointers to some elements, and which of them lie inside along the `checked` axes."""
        terms = (operators.mul(converted(i, int64), converted(n, int64)) for i, n in zip(indices, self.strides))
        at_least, less = (operators.OPERATORS[name] for name in ("GreaterThanEqual", "LessThan"))
        tests = [test for k in checked for test in (at_least(indices[k], 0), less(indices[k], self.shape[k]))]
        mask = functools.reduce(operators.logical_and, tests) if tests else None
        return pointers.moved(self.base, functools.reduce(operators.add, terms)), mask

    def padding(self, option: Any) -> float:
        if option not in (*_PADDINGS, None):
            raise TileValueError(f'`padding_option` must be "zero" or "nan", but it is {describe(option)}')
        if option == "nan" and not self.base.dtype.is_float:
            raise TileTypeError(f'the padding "nan" needs floats, but the elements are {self.base.dtype}')
        return _PADDINGS[option or ""]


def block_indices(starts: Sequence[Value], shape: Shape) -> list[Value]:
    return [tensor(counting_from(start, shape, axis)) for axis, start in enumerate(starts)]


def block_of(value: Any, shape: Shape) -> Value:
    block = tensor(value, "the value to store")
    if block.shape not in (shape, ()):
        raise TileTypeError(f"the value to store must have the block's shape {shape}, but it is {describe(value)}")
    return broadcast(block, shape)


@dataclass(frozen=True)
class BlockPointer(memory.Block):
    parent: Parent
    offsets: tuple[Value, ...]
    block_shape: Shape = field(metadata=FIXED)

    @property
    def description(self) -> str:
        return f"a pointer to a {TileType(self.parent.base.dtype, self.block_shape)} block"

    @property
    def dtype(self) -> Any:
        return dtypes.dtype_of(self.parent.base)

    @property
    def type(self) -> Any:
        return self.dtype

    def _places(self, boundary_check: Any) -> tuple[Any, Value | None]:
        given = (boundary_check,) if isinstance(boundary_check, int) else boundary_check or ()
        checked = [arguments.axis(axis, len(self.block_shape), "each item of `boundary_check`") for axis in given]
        return self.parent.places(block_indices(self.offsets, self.block_shape), checked)

    def read(self, boundary_check: Any, padding_option: Any) -> Any:
        return memory.load(*self._places(boundary_check), self.parent.padding(padding_option))

    def write(self, value: Any, boundary_check: Any) -> None:
        places, mask = self._places(boundary_check)
        memory.store(places, block_of(value, self.block_shape), mask)

    @provides()
    def advance(self, offsets: Any) -> BlockPointer:
        if not isinstance(self, BlockPointer):
            raise TileTypeError(f"`advance` needs a block pointer, but got {describe(self)}")
        distances = integers(offsets, len(self.block_shape), "`offsets`")
        moved = (a if constant_of(b) == 0 else operators.add(a, b) for a, b in zip(self.offsets, distances))
        return replace(self, offsets=tuple(moved))


@provides()
def make_block_ptr(base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any) -> BlockPointer:
    """The strides say which axis is contiguous, so `order` is not needed."""
    block = arguments.shape(block_shape, "`block_shape`")
    return BlockPointer(Parent.of(base, shape, strides, len(block)), integers(offsets, len(block), "`offsets`"), block)
