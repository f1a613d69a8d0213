"""Pointers: arrays of rank 1 that have no extent, and whose start moves.

A pointer's own type never says that it is aligned, so pointers merge freely. Each access is told by `as_known`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kt._core.abi import VECTOR_BYTES, ArraySpec
from kt._core.dtypes import DType, int64
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.types import ArrayType, TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.arrays import Derived, Generalise
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.divisibility import known_factor

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def is_pointer(item: object) -> bool:
    return isinstance(item, Value) and isinstance(item.type, ArrayType) and item.spec.is_pointer


def pointer_type(dtype: DType, arguments: frozenset[int], *, is_foreign: bool = False) -> ArrayType:
    spec = ArraySpec(dtype, 1, 0, aligned=False, whole_vectors=False, wide=True, index64=True, is_pointer=True)
    return ArrayType(spec, arguments, is_foreign, is_unchecked=True)


@dataclass(eq=False)
class Advance(Derived, Expression):
    array: Value
    distance: Value  # in elements: a signed scalar

    def result_types(self) -> Sequence[Type]:
        assert isinstance(type := self.array.type, ArrayType)
        return [pointer_type(self.array.dtype, type.arguments, is_foreign=type.is_foreign)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.binary(out.scalar(self.array), "+", out.scalar(self.distance))

    def name_hint(self) -> str:
        return f"{self.array.name or 'pointer'}_moved"


@dataclass(eq=False)
class PointerAt(Expression):
    address: Value
    type: ArrayType

    def result_types(self) -> Sequence[Type]:
        return [self.type]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.call(f"{out.value_type(self.result)}::at", out.scalar(self.address))

    def name_hint(self) -> str:
        return "pointer"


@dataclass(eq=False)
class AlignedPointer(Derived, Expression):
    """The pointer, under a type that says that it is a multiple of 16 bytes."""

    is_trivial = keeps_elements = True

    array: Value

    def result_types(self) -> Sequence[Type]:
        assert isinstance(type := self.array.type, ArrayType)
        return [replace(type, spec=replace(type.spec, aligned=True, whole_vectors=True))]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return out.scalar(self.array)


@dataclass(eq=False)
class Position(Expression):
    """In checked mode, the index of a pointer's element in the array that it came from."""

    is_trivial = True

    array: Value

    def result_types(self) -> Sequence[Type]:
        return [TileType(int64)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return cpp.member(out.scalar(self.array), "position")


def advanced(pointer: Value, distance: Value) -> Value:
    while isinstance(pointer.op, AlignedPointer):
        pointer = pointer.op.array
    return pointer if constant_of(distance) == 0 else build(Advance(pointer, distance))


def pointer_at(address: Value, dtype: DType) -> Value:
    """The pointer that a uint64 holds. It may point into any of the kernel's pointer arguments."""
    specs = enumerate(builder().kernel.signature.arguments)
    arguments = frozenset(index for index, spec in specs if isinstance(spec, ArraySpec) and spec.is_pointer)
    return build(PointerAt(address, pointer_type(dtype, arguments, is_foreign=True)))


def reinterpreted(pointer: Value, dtype: DType) -> Value:
    assert isinstance(type := pointer.type, ArrayType)
    other = pointer_type(dtype, type.arguments, is_foreign=type.is_foreign)
    return pointer if dtype is pointer.dtype else build(Generalise(pointer, other))


def promised_aligned(pointer: Value) -> Value:
    assert isinstance(pointer.type, ArrayType)
    same = build(Generalise(pointer, pointer.type))
    same.factor = VECTOR_BYTES
    return same


def known_alignment(pointer: Value) -> int:
    """A power of two that divides the address, in bytes."""
    match op := pointer.op:
        case Advance():
            own = min(known_alignment(op.array), known_factor(op.distance) * pointer.dtype.itemsize)
        case Generalise() | AlignedPointer():
            own = known_alignment(op.array)
        case PointerAt():
            own = known_factor(op.address)
        case _:
            own = 1
    return max(own, pointer.factor)


def as_known(pointer: Value) -> Value:
    """The pointer as an access should take it: under a type that has what is known of its alignment."""
    is_news = not pointer.spec.aligned and known_alignment(pointer) >= VECTOR_BYTES
    return build(AlignedPointer(pointer)) if is_news else pointer
