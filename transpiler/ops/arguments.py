"""Checks of the arguments that operations get, with errors in the user's terms."""

from __future__ import annotations

import enum
import math
from typing import Any, TypeVar

from kt._core.abi import exports_dlpack
from kt._core.dtypes import DType, as_dtype, int4, uint4
from kt._core.errors import Location, TileTypeError, TileValueError
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import Number, as_extent, plain
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.types import ArrayType, Shape, TileType
from kt.transpiler.ops.composites import Composite, Dict, List, Opaque
from kt.transpiler.ops.constants import constant, default_dtype, numpy_dtype, own_dtype, unsized_float
from kt.transpiler.ops.elementwise import known_number

E = TypeVar("E", bound=enum.Enum)

MAX_TILE_ELEMENTS = 1 << 18  # 256 registers in each of 1,024 threads

Operand = Value | Number  # a tile or a scalar, or a loose constant


def describe(item: object) -> str:
    """Say what a value is, as the end of a sentence."""
    if isinstance(item, Value):
        if isinstance(item.type, ArrayType):
            kind = f"a {item.dtype} {'pointer' if item.spec.is_pointer else f'array of rank {item.spec.rank}'}"
        elif isinstance(item.type, TileType):
            shown = TileType(item.shown_dtype, item.shape)
            kind = f"a {shown} tile" if item.shape else f"a run-time {shown}"
        else:
            kind = f"a {item.type}"
        kind = kind.replace("a int", "an int")
        return f"`{item.name}`, {kind}" if item.name else kind
    if isinstance(item, Composite | Opaque):
        return item.description
    if isinstance(item, tuple):
        return f"a {'list' if isinstance(item, List) else 'tuple'} of {len(item)}"
    if isinstance(item, Dict):
        return f"a dict of {len(item)}"
    if item is None or isinstance(item, int | float | str | DType | enum.Enum):
        return f"`{plain(item)!r}`" if not isinstance(item, enum.Enum) else f"`{item}`"
    return f"a Python `{type(item).__name__}`"


def origins(*items: object) -> list[tuple[Location, str]]:
    """Notes that say where the named tiles among `items` were made."""
    values = [item for item in items if isinstance(item, Value) and item.name and item.op]
    return [(value.op.location, f"`{value.name}` was made here as {value.type}") for value in values if value.op]


def is_tile(item: object) -> bool:
    return isinstance(item, Value) and isinstance(item.type, TileType)


def operand(item: Any, what: str) -> Operand:
    """Check for a tile, a scalar or a number."""
    if isinstance(item, int | float):
        own_dtype(item)
        return item
    if isinstance(item, Value) and is_tile(item):
        return item
    help = None
    if isinstance(item, Value):
        help = "read a tile of it first, with kt.load or kt.gather"
        if builder().kernel.options.block:
            help = "a thread computes with single elements, so subscript it or loop over it"
    elif exports_dlpack(item) or hasattr(type(item), "__cuda_array_interface__"):
        help = "subscript the array, or pass it to the kernel as an argument"
    raise TileTypeError(f"{what} must be a tile or a number, but it is {describe(item)}", help=help)


def tile(item: Any, what: str) -> Value:
    """Check for a tile or a scalar. A loose constant takes its own dtype."""
    checked = operand(item, what)
    if isinstance(checked, Value):
        return checked
    kept, default = numpy_dtype(checked), default_dtype(checked)
    value = constant(checked, kept or own_dtype(checked), loose=kept is None)
    if kept and kept.bitwidth > default.bitwidth:
        value.sizing = Sizing(narrow=default)
    return value


def scalar(item: Any, what: str) -> Operand:
    checked = operand(item, what)
    if shape_of(checked):
        help = "`.item()` makes a scalar of it" if math.prod(shape_of(checked)) == 1 else None
        raise TileTypeError(f"{what} must be a scalar, but it is {describe(item)}", help=help)
    return checked


def integer_scalar(item: Any, what: str) -> Operand:
    checked = scalar(item, what)
    if not dtype_of(checked).is_integer:
        raise TileTypeError(f"{what} must be an integer, but it is {describe(item)}")
    return checked


def array(item: Any, what: str) -> Value:
    if not (isinstance(item, Value) and isinstance(item.type, ArrayType)):
        raise TileTypeError(f"{what} must be an array argument of the kernel, but it is {describe(item)}")
    return item


def shape_of(item: Operand) -> Shape:
    return item.shape if isinstance(item, Value) else ()


def dtype_of(item: Operand) -> DType:
    return item.dtype if isinstance(item, Value) else own_dtype(item)


def required_number(item: Any) -> Number | None:
    """The value of an item that has to be a constant, as the extent of a slice with constant bounds can be."""
    from kt.transpiler.ops.slice_extents import assume_whole_slices  # it is made of operations that check arguments

    number = known_number(item)
    return assume_whole_slices(item) if number is None and is_tile(item) else number


def integer(item: Any, what: str) -> int:
    """Check for an integer that is known at compile time."""
    value = required_number(item)
    if isinstance(value, int) and not isinstance(value, bool) and dtype_of(item).is_integer:
        return int(value)
    help = "annotate the parameter that it comes from as `kt.Constant[int]`" if is_tile(item) else None
    raise TileTypeError(f"{what} must be a constant integer, but it is {describe(item)}", help=help)


def extent(item: Any, what: str) -> int:
    """Check for a constant integer that is the size of something. It keeps the name that the user gave it."""
    return as_extent(integer(item, what), item)


def flag(item: Any, what: str) -> bool:
    value = required_number(item)
    if not isinstance(value, int):
        raise TileTypeError(f"{what} must be a constant bool, but it is {describe(item)}")
    return bool(value)


def dtype(item: Any, what: str = "`dtype`") -> DType:
    found = unsized_float() if item is float else as_dtype(item)
    if found is None:
        raise TileTypeError(f"{what} must be a dtype that kt has, such as kt.float32, but it is {describe(item)}")
    return found


def option(item: Any, kind: type[E], what: str) -> E:
    if not isinstance(item, kind):
        raise TileTypeError(f"{what} must be a member of kt.{kind.__name__}, but it is {describe(item)}")
    return item


def shape(item: Any, what: str = "`shape`") -> Shape:
    """Check for a tile's shape. A bare integer is a shape of rank 1."""
    extents = tuple(extent(each, f"each extent of {what}") for each in (item if isinstance(item, tuple) else (item,)))
    if any(size < 1 for size in extents):
        raise TileValueError(f"each extent of {what} must be positive, but it is {extents}")
    return within_limit(extents)


def within_limit(extents: Shape) -> Shape:
    covered = math.prod(1 << (extent - 1).bit_length() for extent in extents)
    if covered > MAX_TILE_ELEMENTS:
        raise TileValueError(
            f"a tile of shape {extents} takes room for {covered:,} elements, and the limit is {MAX_TILE_ELEMENTS:,}",
            help="use smaller tiles, and more blocks or a loop",
        )
    return extents


def axis(item: Any, rank: int, what: str = "`axis`") -> int:
    """Check for an axis. A negative one counts from the end."""
    number = integer(item, what)
    if not -rank <= number < rank:
        raise TileValueError(f"{what} is {number}, which is out of range for rank {rank}")
    return number % rank


def permutation(item: Any, rank: int, what: str) -> tuple[int, ...]:
    if not isinstance(item, tuple):
        raise TileTypeError(f"{what} must be a tuple of axes, but it is {describe(item)}")
    axes = tuple(axis(each, rank, f"an axis in {what}") for each in item)
    if sorted(axes) != list(range(rank)):
        raise TileValueError(f"{what} must name each of the {rank} axes once, but it is {axes}")
    return axes


def hints(latency: Any, allow_tma: Any = None) -> bool:
    """Check the hints of a memory access, and return whether it may use TMA."""
    if latency is not None and not 1 <= integer(latency, "`latency`") <= 10:
        raise TileValueError(f"`latency` must be from 1 to 10, but it is {describe(latency)}")
    if latency is not None:
        builder().kernel.latencies[builder().location] = integer(latency, "`latency`")
    return allow_tma is None or flag(allow_tma, "`allow_tma`")


def stored_dtype(element: DType, what: str) -> DType:
    """Check that a dtype has a form in memory."""
    if element in (int4, uint4):
        raise TileTypeError(
            f"{what} cannot have the dtype {element}, which exists only inside a kernel",
            help="pack two values into each uint8, and take them out with `kt.unpack_from_bytes`",
        )
    return element
