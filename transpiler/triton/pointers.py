"""Tensors of pointers. A scalar one is a value of the IR, and any other is such a pointer and a tile of offsets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kt._core.dtypes import DType, int32, int64, uint64
from kt._core.errors import TileTypeError
from kt.transpiler import language
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.types import Shape, TileType
from kt.transpiler.ops import pointer_arithmetic
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.composites import Composite
from kt.transpiler.ops.constants import constant, constant_of
from kt.transpiler.ops.pointer_arithmetic import advanced, pointer_at, reinterpreted
from kt.transpiler.ops.pointers import AddressOf
from kt.transpiler.ops.shapes import broadcast
from kt.transpiler.ops.views import underlying
from kt.transpiler.triton import operators
from kt.transpiler.triton.numbers import converted, tensor, together


@dataclass(frozen=True)
class Pointers(Composite):
    base: Value
    offsets: Value  # in elements: int32 or int64. It is a scalar only on the way to an access

    @property
    def description(self) -> str:
        return f"a {TileType(self.base.dtype, self.offsets.shape)} tile of pointers"


def is_pointer(item: Any) -> bool:
    return isinstance(item, Pointers) or pointer_arithmetic.is_pointer(item)


def is_tensor(item: Any) -> bool:
    return is_tile(item) or is_pointer(item)


def as_pointers(item: Any, what: str = "`pointer`") -> Pointers:
    if not is_pointer(item):
        raise TileTypeError(f"{what} must be a pointer, but it is {describe(item)}")
    return item if isinstance(item, Pointers) else Pointers(item, constant(0, int32))


def _simplest(base: Value, offsets: Value) -> Pointers | Value:
    return Pointers(base, offsets) if offsets.shape else advanced(base, offsets)


def shape_of(item: Any) -> Shape:
    return as_pointers(item).offsets.shape if is_pointer(item) else tensor(item).shape


def rearranged(item: Any, function: Callable[[Value], Value]) -> Any:
    """Apply a function that only moves or repeats elements, to numbers or to pointers."""
    if not is_pointer(item):
        return tensor(function(tensor(item)))
    pointers = as_pointers(item)
    return _simplest(pointers.base, function(pointers.offsets))


def moved(item: Any, distance: Any) -> Pointers | Value:
    """`item + distance`. Each distance is widened before it is added, so that only its own arithmetic can wrap."""
    step = tensor(distance, "the offset of a pointer")
    if step.dtype.is_float:
        raise TileTypeError(f"the offset of a pointer must be an integer, but it is {describe(distance)}")
    step = converted(step, int32 if step.dtype is int32 or step.dtype.bitwidth < 32 else int64)
    if not isinstance(item, Pointers):
        return _simplest(item, step)
    if not step.shape:
        return Pointers(advanced(item.base, step), item.offsets)
    if constant_of(underlying(item.offsets)) == 0:
        return Pointers(item.base, broadcast(step, language.add(converted(item.offsets, step.dtype), step).shape))
    return Pointers(item.base, operators.add(converted(item.offsets, int64), converted(step, int64)))


def address_of(item: Any) -> Value:
    pointers = as_pointers(item)
    start = tensor(language.bitcast(build(AddressOf(pointers.base)), uint64))
    if not isinstance(item, Pointers):
        return start
    return operators.add(start, operators.mul(converted(pointers.offsets, uint64), pointers.base.dtype.itemsize))


def at_address(address: Any, dtype: DType) -> Pointers | Value:
    """A tile of addresses counts in elements from address zero."""
    bits = converted(address, uint64)
    if not bits.shape:
        return pointer_at(bits, dtype)
    return Pointers(pointer_at(constant(0, uint64), dtype), converted(operators.quotient(bits, dtype.itemsize), int64))


def pointing_to(item: Any, dtype: DType) -> Pointers | Value:
    """The same addresses, as pointers to another dtype."""
    if not isinstance(item, Pointers):
        return reinterpreted(item, dtype)
    before, after = item.base.dtype.itemsize, dtype.itemsize
    if before >= after:
        offsets = operators.mul(converted(item.offsets, int64), before // after) if before > after else item.offsets
        return Pointers(reinterpreted(item.base, dtype), offsets)
    # The base itself need not be a multiple of the wider element, so it goes back to one that is.
    spare = converted(operators.quotient(operators.remainder(address_of(item.base), after), before), int64)
    offsets = operators.quotient(operators.add(item.offsets, spare), after // before)
    return Pointers(reinterpreted(advanced(item.base, operators.sub(0, spare)), dtype), offsets)


def mixed(x: Any, y: Any, function: Callable[[Value, Value], Value]) -> Pointers | Value:
    """Apply a function that only picks or moves elements, to two tensors of numbers or two of pointers."""
    if not (is_pointer(x) or is_pointer(y)):
        return tensor(function(*together(x, y)))
    a, b = (as_pointers(each, "what is put together with a pointer") for each in (x, y))
    if a.base.dtype is not b.base.dtype:
        raise TileTypeError(f"pointers to {a.base.dtype} and to {b.base.dtype} cannot be in one tensor")
    if a.base is b.base:
        return _simplest(a.base, tensor(function(*together(a.offsets, b.offsets))))
    return at_address(function(address_of(x), address_of(y)), a.base.dtype)


def operate(name: str, *operands: Any) -> Any:
    """Apply an operator of which some operand is a pointer."""
    match name, list(map(is_pointer, operands)):
        case "Add", [True, False]:
            return moved(*operands)
        case "Add", [False, True]:
            return moved(*reversed(operands))
        case "Subtract", [True, False]:
            distance = operands[1]
            return moved(operands[0], operators.sub(0, distance) if isinstance(distance, Value) else -distance)
    raise TileTypeError(
        f"this operator does not apply to {' and '.join(map(describe, operands))}",
        help="a pointer can only be moved by an integer; `.to(tl.int64)` gives its address",
    )
