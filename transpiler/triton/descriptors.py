"""Tensor descriptors. As with block pointers, each access is one through pointers, so no map is made on the GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kt._core.abi import VECTOR_BYTES
from kt._core.dtypes import DType
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import Shape, TileType
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.composites import FIXED, Composite
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.memory import counting_from
from kt.transpiler.ops.registry import host_builtin
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.triton import dtypes, memory
from kt.transpiler.triton.block_pointers import Parent, block_indices, block_of, integers
from kt.transpiler.triton.control import multiple_of
from kt.transpiler.triton.names import NAMES, provides
from kt.transpiler.triton.numbers import tensor


def _atomic(name: str) -> Callable[..., None]:
    def update(self: Descriptor, offsets: Any, value: Any) -> None:
        places, mask = self.places(offsets)
        memory.UPDATES[name](places, block_of(value, self.block_shape), mask, "relaxed")

    update.__name__ = f"atomic_{name}"
    return host_builtin(update)


@dataclass(frozen=True)
class Descriptor(Composite):
    parent: Parent
    block_shape: Shape = field(metadata=FIXED)
    padding: str = field(metadata=FIXED)

    @property
    def description(self) -> str:
        return f"a descriptor of {TileType(self.dtype, self.block_shape)} blocks"

    @property
    def dtype(self) -> DType:
        return self.parent.base.dtype

    @property
    def block_type(self) -> dtypes.BlockType:
        return dtypes.BlockType(self.dtype, self.block_shape)

    @property
    def shape(self) -> tuple[Value, ...]:
        return self.parent.shape

    @property
    def strides(self) -> tuple[Value, ...]:
        return self.parent.strides

    def places(self, offsets: Any) -> tuple[Any, Value | None]:
        rank = len(self.block_shape)
        return self.parent.places(block_indices(integers(offsets, rank, "`offsets`"), self.block_shape), range(rank))

    def _places_of_rows(self, x_offsets: Any, y_offset: Any) -> tuple[Any, Value | None]:
        rows = tensor(x_offsets, "the rows")
        if self.block_shape[:-1] != (1,) or len(rows.shape) != 1 or not rows.dtype.is_integer:
            raise TileTypeError(
                f"`gather` and `scatter` need blocks of one row and a vector of integers, but got {self.description} "
                f"and {describe(rows)}"
            )
        columns = counting_from(integers(y_offset, 1, "the column")[0], self.block_shape, 1)
        return self.parent.places([reshaped(rows, (*rows.shape, 1)), tensor(columns)], range(2))

    @host_builtin
    def load(self, offsets: Any) -> Any:
        return memory.load(*self.places(offsets), self.parent.padding(self.padding))

    @host_builtin
    def store(self, offsets: Any, value: Any) -> None:
        places, mask = self.places(offsets)
        memory.store(places, block_of(value, self.block_shape), mask)

    @host_builtin
    def gather(self, x_offsets: Any, y_offset: Any) -> Any:
        return memory.load(*self._places_of_rows(x_offsets, y_offset), self.parent.padding(self.padding))

    @host_builtin
    def scatter(self, value: Any, x_offsets: Any, y_offset: Any) -> None:
        places, mask = self._places_of_rows(x_offsets, y_offset)
        memory.store(places, value, mask)

    atomic_add, atomic_min, atomic_max = map(_atomic, ("add", "min", "max"))
    atomic_and, atomic_or, atomic_xor = map(_atomic, ("and", "or", "xor"))


@provides()
def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: Any = "zero"
) -> Descriptor:
    """The base and the strides are promised to be multiples of 16 bytes, which checked mode tests."""
    block = arguments.shape(block_shape, "`block_shape`")
    parent = Parent.of(base, shape, strides, len(block))
    parent.padding(padding_option)
    if constant_of(parent.strides[-1]) != 1:
        raise TileValueError(f"a descriptor's last stride must be the constant 1, but it is {describe(strides[-1])}")
    run = VECTOR_BYTES // base.dtype.itemsize
    steps = tuple(multiple_of(each, run) if constant_of(each) is None else each for each in parent.strides)
    return Descriptor(replace(parent, base=multiple_of(base, VECTOR_BYTES), strides=steps), block, padding_option)


def _descriptor(item: Any) -> Descriptor:
    if not isinstance(item, Descriptor):
        raise TileTypeError(f"`desc` must be a tensor descriptor, but it is {describe(item)}")
    return item


@provides()
def load_tensor_descriptor(desc: Any, offsets: Any) -> Any:
    return _descriptor(desc).load(offsets)


@provides()
def store_tensor_descriptor(desc: Any, offsets: Any, value: Any) -> None:
    _descriptor(desc).store(offsets, value)


NAMES.update(tensor_descriptor=Descriptor, tensor_descriptor_base=Descriptor)
