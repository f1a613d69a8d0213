"""Scans, and reductions by the user's own function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kt._core.dtypes import DType, float32
from kt._core.errors import TileTypeError
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.layout.registers import is_power_of_two
from kt.transpiler.ops import arguments, rules
from kt.transpiler.ops.arithmetic import ADD, MUL
from kt.transpiler.ops.casts import CAST, apply, cast, implicit_cast, is_narrow_float, resized
from kt.transpiler.ops.combiners import Reduction, Scan
from kt.transpiler.ops.constants import constant, held_as
from kt.transpiler.ops.elementwise import Function, known_number
from kt.transpiler.ops.enums import DIRECTED
from kt.transpiler.ops.factories import coordinate
from kt.transpiler.ops.logic import less
from kt.transpiler.ops.promotion import as_terms
from kt.transpiler.ops.reduce import reduced_shape, reduction_operand
from kt.transpiler.ops.registry import builtin, takes_function
from kt.transpiler.ops.selections import selected
from kt.transpiler.ops.shapes import broadcast, common_shape, reshaped
from kt.transpiler.ops.tracing import trace


def with_padding(value: Value, axes: Sequence[int], filler: Value) -> Value:
    """`value`, with `filler` in place of the garbage that lies past the end of `axes`."""
    sizing = value.sizing
    for axis in axes:
        if not is_power_of_two(value.shape[axis]):
            value = selected(less(coordinate(value.shape, axis), value.shape[axis]), value, filler)
    return resized(value, value.dtype, sizing)


def _scan(
    tiles: Sequence[Value], axis: int, function: Callable[..., Any], identities: Sequence[Value], reverse: Any
) -> Sequence[Value]:
    backward, dtypes = arguments.flag(reverse, "`reverse`"), [tile.dtype for tile in tiles]
    traced = trace("combine", function, dtypes, dtypes)
    if tiles[0].shape[axis] == 1:
        return tiles
    if backward:  # going forward, the padding comes after every element
        tiles = [with_padding(tile, [axis], identity) for tile, identity in zip(tiles, identities, strict=True)]
    starts = tuple(identities)
    return builder().add(Scan(tuple(tiles), (axis,), traced, traced.captured, starts, backward, fillers=starts)).results


def _cumulative(name: str, function: Function, identity: float, x: Any, axis: Any, *options: Any) -> Value:
    reverse, mode, flush_to_zero = options
    value = reduction_operand(x, name)
    rounding = rules.rounding_of(mode, value.dtype, DIRECTED, f"`{name}`")
    flush = rules.flush_of(flush_to_zero, value.dtype, value.sizing)
    value = value if rounding else as_terms(value)
    wide = cast(value, float32) if is_narrow_float(value.dtype) else value

    def combine(a: Value, b: Value) -> Value:
        return apply(function, wide.dtype, a, b, rounding=rounding, flush=flush)

    (result,) = _scan(
        [wide], arguments.axis(axis, len(value.shape)), combine, [constant(identity, wide.dtype)], reverse
    )
    return result if wide is value else apply(CAST, value.dtype, result, rounding=rounding)


@builtin
def cumsum(
    x: Any, /, axis: Any = 0, *, reverse: Any = False, rounding_mode: Any = None, flush_to_zero: Any = False
) -> Any:
    """Return the running sums of `x` along `axis`, each including its own element; from the end if `reverse`.

    Dtypes are as for `sum`.
    """
    return _cumulative("cumsum", ADD, -0.0, x, axis, reverse, rounding_mode, flush_to_zero)


@builtin
def cumprod(
    x: Any, /, axis: Any = 0, *, reverse: Any = False, rounding_mode: Any = None, flush_to_zero: Any = False
) -> Any:
    """Return the running products of `x` along `axis`; from the end if `reverse`. Dtypes are as for `cumsum`."""
    return _cumulative("cumprod", MUL, 1, x, axis, reverse, rounding_mode, flush_to_zero)


def _identity(item: Any, dtype: DType) -> Value:
    """A constant of any dtype will do if `dtype` holds the same number, as a bool holds 0."""
    start = arguments.scalar(item, "each identity")
    number = known_number(start)
    if number is not None and held_as(number, dtype) == number:
        return cast(start, dtype)
    return implicit_cast(start, dtype, "each identity")


def _operands(x: Any, identity: Any) -> tuple[list[Value], list[Value]]:
    items, starts = (each if isinstance(each, tuple) else (each,) for each in (x, identity))
    if not items or len(items) != len(starts):
        raise TileTypeError(f"`identity` needs an item for each of the {len(items)} tiles, but it has {len(starts)}")
    tiles = [arguments.tile(item, "each tile to combine") for item in items]
    shape = common_shape(*tiles)
    return [broadcast(tile, shape) for tile in tiles], list(map(_identity, starts, (tile.dtype for tile in tiles)))


@takes_function("func")
@builtin
def scan(x: Any, /, axis: Any, func: Any, identity: Any, *, reverse: Any = False) -> Any:
    """Return the inclusive scan of a tile, or of a tuple of N tiles that broadcast together, by `func`.

    `func` takes N scalars for the earlier elements, then N for the later ones, and returns their combination. It must
    be associative, and may branch. `identity` is the value, or the N values, that it leaves the other side alone with.
    With `reverse`, the elements at the end count as the earlier ones.
    """
    tiles, identities = _operands(x, identity)
    results = _scan(tiles, arguments.axis(axis, len(tiles[0].shape)), func, identities, reverse)
    return tuple(results) if isinstance(x, tuple) else results[0]


@takes_function("func")
@builtin
def reduce(x: Any, /, axis: Any, func: Any, identity: Any, *, keepdims: Any = False) -> Any:
    """Return the reduction of a tile, or of a tuple of tiles, along `axis`. `func` and `identity` are as for `scan`."""
    tiles, identities = _operands(x, identity)
    axes, dtypes = (arguments.axis(axis, len(tiles[0].shape)),), [tile.dtype for tile in tiles]
    shape, traced = reduced_shape(tiles[0].shape, axes, keepdims), trace("combine", func, dtypes, dtypes)
    if tiles[0].shape[axes[0]] > 1:
        padded = tuple(with_padding(tile, axes, each) for tile, each in zip(tiles, identities, strict=True))
        reduction = Reduction(padded, axes, traced, traced.captured, commutes=False, fillers=tuple(identities))
        tiles = builder().add(reduction).results
    results = tuple(reshaped(tile, shape) for tile in tiles)
    return results if isinstance(x, tuple) else results[0]
