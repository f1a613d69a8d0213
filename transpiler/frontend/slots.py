"""The dtype and the shape in which the numbers and tiles of several paths are handed on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kt._dtypes import DType
from kt._errors import TileError
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Block, Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ir.sizing import SIZED, UNSIZED, Sizing
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import Operand
from kt.transpiler.ops.casts import can_store
from kt.transpiler.ops.constants import constant_of, numpy_dtype, own_dtype
from kt.transpiler.ops.promotion import common, widened


@dataclass(frozen=True)
class Slot:
    type: Type
    sizing: Sizing = SIZED

    def new_value(self, name: str | None = None) -> Value:
        value = Value(self.type, name)
        value.sizing = self.sizing
        return value


def slot_for(items: Sequence[Operand], *, is_carried: bool) -> Slot | None:
    """Sized values must agree, and the rest adapt to them. If `is_carried`, the first item is a loop's first value."""
    if any(map(numpy_dtype, items)):
        return _slot(list(map(_as_numpy, items)), is_carried) or _slot(list(map(plain, items)), is_carried)
    return _slot(items, is_carried)


def _as_numpy(item: Operand) -> Operand:
    """One of NumPy's scalars as the constant that it would become, which is in no block."""
    if isinstance(item, Value) or numpy_dtype(item) is None:
        return item
    with builder().inside(Block()):
        return arguments.tile(item, "the constant")


def _slot(items: Sequence[Operand], is_carried: bool) -> Slot | None:
    values = [item for item in items if isinstance(item, Value)]
    shapes = {value.shape for value in values if value.shape or constant_of(value) is None}
    fixed = [value for value in values if not (value.sizing.is_unsized or value.dtype.is_bool)]
    start = fixed[0] if is_carried and fixed and fixed[0] is items[0] and fixed[0].sizing == SIZED else None
    others = [item for item in items if not any(item is each for each in fixed)]
    joined = _agreed(fixed, start) if fixed else _as_value(others[0])
    kinds = {value.dtype.kind for value in values if value.shape}  # only a scalar turns from an integer into a float
    if len(shapes) > 1 or len(kinds) > 1 or joined is None:
        return None
    try:
        for item in others:
            joined = _with(joined, item)
    except TileError:
        return None
    if start and joined.sizing.narrow is start.dtype:
        joined = start
    are_truths = all(value.dtype.is_bool or value.sizing.is_truth for value in values)
    is_truth = are_truths and any(value.sizing.is_truth for value in values)
    return Slot(TileType(joined.dtype, next(iter(shapes), ())), replace(joined.sizing, is_truth=is_truth))


def _as_value(item: Operand) -> Value:
    if isinstance(item, Value):
        return Slot(TileType(item.dtype), item.sizing).new_value()
    return Slot(TileType(own_dtype(item)), UNSIZED).new_value()


def _with(joined: Value, item: Operand) -> Value:
    if isinstance(item, Value) and item.dtype.is_bool and joined.dtype.is_bool:
        return joined if item.sizing.is_unsized else _as_value(item)
    meeting = common(joined, item)
    if meeting.rounded:  # as `kt.where` does, it rounds a constant or an integer
        return joined
    is_total = meeting.sizing.is_total or meeting.sizing.narrow is joined.shown_dtype  # a join computes nothing
    return Slot(TileType(meeting.dtype), replace(meeting.sizing, is_total=is_total)).new_value()


def _agreed(values: Sequence[Value], start: Value | None) -> Value | None:
    """Sized values have one dtype, but for those that were widened from it. A loop that starts in it stays in it."""
    claims: list[DType] = [each for value in values for each in (value.dtype, value.sizing.narrow) if each]
    agreed = [dtype for dtype in claims if all(_may_be(value, dtype) for value in values)]
    if not agreed:
        return None
    if start:
        return _as_value(start) if start.dtype in agreed else None
    widest = max((value.dtype for value in values), key=lambda dtype: dtype.bitwidth)
    if any(not can_store(value, widest) for value in values):
        return None
    is_total = all(value.sizing.is_total for value in values if value.sizing.narrow)
    meeting = widened(widest, min(agreed, key=lambda dtype: dtype.bitwidth), is_total=is_total)
    return Slot(TileType(widest), meeting.sizing).new_value()


def _may_be(value: Value, dtype: DType) -> bool:
    return value.dtype is dtype or (
        value.sizing.narrow is not None and value.dtype.kind == dtype.kind and can_store(value, dtype)
    )
