"""Arrays whose shape is compiled in: in a block's shared memory, in another block's, or of one thread alone."""

from __future__ import annotations

import enum
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, as_element_dtype, int32
from kt._core.errors import TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import ThreadOp, Value
from kt.transpiler.ir.effects import Effects, Resource
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Buffer, Request
from kt.transpiler.ir.types import Shape, Type
from kt.transpiler.ops import arguments
from kt.transpiler.ops.constants import spell_number
from kt.transpiler.ops.registry import attribute, builtin, special
from kt.transpiler.simt.indices import block_shape

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_MAX_LOCAL_BYTES = 512 * 1024  # CUDA's limit for one thread
_DYNAMIC_HELP = (
    "for dynamic shared memory, pass the number of elements as an argument `n`, and write `simt.shared(n, dtype)`. "
    "For arrays that all share the same bytes, write `simt.dynamic_shared(dtype)` and give the hint `shared_bytes=`"
)


class Space(enum.Enum):
    SHARED = "shared"
    CLUSTER = "cluster"  # the shared memory of some block of the cluster
    LOCAL = "local"


@dataclass(frozen=True)
class BufferType(Type):
    """In the C++, a pointer to the first row."""

    dtype: DType
    shape: Shape
    space: Space

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def resource(self) -> Hashable:
        """A variable can hold any array of its type, so all those count as one."""
        return self if self.space is Space.SHARED else Resource.LOCAL

    def brackets(self, out: Emitter) -> str:
        return "".join(f"[{spell_number(out, extent, int32)}]" for extent in self.shape)

    def to_cpp(self, out: Emitter) -> str:
        out.include("subscript")
        return f"kt::RowPointer<{out.type(self.dtype)}{self.brackets(out)}>"

    def __str__(self) -> str:
        return f"{self.space.value} {self.dtype}{[*map(int, self.shape)]} array"


def buffer_type(item: Any) -> BufferType | None:
    return item.type if isinstance(item, Value) and isinstance(item.type, BufferType) else None


@dataclass(eq=False)
class Allocate(ThreadOp):
    type: BufferType
    buffer: Buffer = field(default_factory=Buffer)
    alignment: int = 0  # of a local array, in bytes, if a view needs more than its elements have

    def effects(self) -> Effects:
        return ()

    def shared_memory(self, kernel: KernelIR) -> Request | None:
        return Request(self.buffer, self.type.size_bytes) if self.is_shared else None

    @property
    def is_shared(self) -> bool:
        return self.type.space is Space.SHARED

    def result_types(self) -> Sequence[Type]:
        return [self.type]

    def emit(self, out: Emitter) -> None:
        element, brackets = out.type(self.type.dtype), self.type.brackets(out)
        if self.is_shared:
            place = out.shared_member(self, self.result.name or "buffer", element, brackets)
            out.define(self.result, place, "buffer")
        else:
            aligned = f"alignas({self.alignment}) " * bool(self.alignment)
            out.statement(f"{aligned}{element} {out.name(self.result, 'buffer')}{brackets} = {cpp.braces(())}")


def element_dtype(dtype: Any) -> DType:
    return as_element_dtype(dtype) or arguments.dtype(dtype)


def _type(function: str, shape: Any, dtype: Any, space: Space) -> BufferType:
    block_shape(function)
    items = shape if isinstance(shape, tuple) else (shape,)
    numbers = [arguments.extent(each, "each extent of `shape`") for each in items]
    if min(numbers, default=0) < 1:
        raise TileValueError(
            f"`shape` needs one or more positive extents, but it is {tuple(numbers)}",
            help=_DYNAMIC_HELP if numbers == [0] and space is Space.SHARED else None,
        )
    type = BufferType(element_dtype(dtype), tuple(numbers), space)
    if type.size_bytes > _MAX_LOCAL_BYTES:
        raise TileValueError(f"a {type} takes {type.size_bytes:,} bytes, which no GPU has", help="make it smaller")
    return type


@builtin
def shared(shape: Any, dtype: Any) -> Any:
    """Return an array in the block's shared memory, whose elements start undetermined.

    `shape` is constant, or is computed from integer arguments and their extents. Each launch then works out its size.
    """
    return build(Allocate(_type("shared", shape, dtype, Space.SHARED)))


@builtin
def local(shape: Any, dtype: Any) -> Any:
    """Return an array of zeros that belongs to this thread. It stays in registers if its loops can be unrolled."""
    return build(Allocate(_type("local", shape, dtype, Space.LOCAL)))


def type_of(array: Value) -> BufferType:
    assert isinstance(array.type, BufferType), array.type
    return array.type


@attribute(BufferType, "shape")
def _shape(array: Value) -> Shape:
    return type_of(array).shape


@attribute(BufferType, "ndim")
def _ndim(array: Value) -> int:
    return len(type_of(array).shape)


@attribute(BufferType, "size")
def _size(array: Value) -> int:
    return math.prod(type_of(array).shape)


@attribute(BufferType, "dtype")
def _dtype(array: Value) -> DType:
    return type_of(array).dtype


@special(BufferType, "__len__")
def _length(array: Value) -> int:
    return type_of(array).shape[0]
