"""The types of run-time values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.abi import ArraySpec
from kt._core.dtypes import DType

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

Shape = tuple[int, ...]


class Type:
    """Families of operations add their own types, such as views of shared memory."""

    def to_cpp(self, out: Emitter) -> str:
        """The C++ type of a family's own type."""
        raise NotImplementedError


@dataclass(frozen=True)
class TileType(Type):
    """A scalar is a tile of rank 0. The extents are logical: a layout covers the next power of two."""

    dtype: DType
    shape: Shape = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" if self.shape else str(self.dtype)


class PendingType(TileType):
    """An accumulator that an asynchronous MMA may still be writing. Only a wait or another MMA accepts it."""

    def __str__(self) -> str:
        return f"pending {super().__str__()}"


@dataclass(frozen=True)
class StridedType(Type):
    """A value that carries its start, its extents and its strides."""

    spec: ArraySpec


@dataclass(frozen=True)
class ArrayType(StridedType):
    """An array in global memory, or a view of one."""

    arguments: frozenset[int]  # the kernel arguments whose memory this may be
    is_foreign: bool = False  # it may also be memory that belongs to no argument
    is_unchecked: bool = False  # an index within its extents may lie outside any memory

    def join(self, other: ArrayType) -> ArrayType | None:
        """Return the type that promises only what both do, or None if the dtypes or ranks differ."""
        if self == other:
            return self
        spec = joined_spec(self.spec, other.spec)
        is_foreign, is_unchecked = self.is_foreign or other.is_foreign, self.is_unchecked or other.is_unchecked
        return ArrayType(spec, self.arguments | other.arguments, is_foreign, is_unchecked) if spec else None

    def __str__(self) -> str:
        if self.spec.is_pointer:
            return f"pointer<{self.spec.dtype}>"
        return f"array<{self.spec.dtype}, rank {self.spec.rank}>"


def joined_spec(a: ArraySpec, b: ArraySpec) -> ArraySpec | None:
    """The facts that hold for both arrays, or None if their dtypes or ranks differ."""
    if (a.dtype, a.rank, a.is_pointer) != (b.dtype, b.rank, b.is_pointer):
        return None
    same_axis = a.unit_axis == b.unit_axis
    extents = tuple(m if m == n else None for m, n in zip(a.extents, b.extents, strict=False))
    return ArraySpec(
        a.dtype,
        a.rank,
        a.unit_axis if same_axis else None,
        aligned=same_axis and a.aligned and b.aligned,
        whole_vectors=same_axis and a.whole_vectors and b.whole_vectors,
        wide=a.wide or b.wide,
        index64=a.index64 or b.index64,
        read_only=a.read_only or b.read_only,
        extents=extents if any(n is not None for n in extents) else (),
        is_pointer=a.is_pointer,
    )
