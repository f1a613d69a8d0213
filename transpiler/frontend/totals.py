"""Totals that start from a literal, as after `total = 0`. They keep 32 bits, however narrow their terms are."""

from __future__ import annotations

from itertools import repeat
from typing import Any

from kt._core.dtypes import DType
from kt.transpiler.frontend.slots import Slot
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.arguments import is_tile, tile
from kt.transpiler.ops.casts import resized
from kt.transpiler.ops.composites import are_alike, parts_of, rebuilt
from kt.transpiler.ops.promotion import total_dtype


def carried(start: Any, pattern: Any) -> Any:
    """The pattern of a variable that a loop carries, with a total's slot wherever a literal has met narrow terms."""
    if are_alike(start, pattern):
        return rebuilt(pattern, list(map(carried, parts_of(start) or (), parts_of(pattern) or ())))
    if not (isinstance(pattern, Slot) and isinstance(pattern.type, TileType)):
        return pattern
    terms = pattern.sizing.narrow or pattern.type.dtype
    wide = _wide_dtype(start, terms)
    held = pattern.type.dtype
    if wide is None or wide is held or wide.bitwidth < held.bitwidth:
        return pattern
    return Slot(
        TileType(wide, pattern.type.shape),
        Sizing(narrow=terms, is_total=held is terms or bool(pattern.type.shape)),
    )


def starts_any(start: Any, after: Any) -> bool:
    """Whether some literal of `start` has become a narrow value in `after`."""
    if are_alike(start, after):
        return any(map(starts_any, parts_of(start) or (), parts_of(after) or ()))
    return is_tile(after) and _wide_dtype(start, after.dtype) is not None


def started(start: Any, after: Any, as_total: Any = None) -> Any:
    """`start`, with a total in place of each literal that has become a narrow value in `after`.

    `as_total` is what that made of `after` on a trial. A variable that was narrow even so is a copy, and no total.
    """
    if are_alike(start, after):
        trials = parts_of(as_total) if are_alike(start, as_total) else None
        return rebuilt(start, list(map(started, parts_of(start) or (), parts_of(after) or (), trials or repeat(None))))
    wide = _wide_dtype(start, after.dtype) if is_tile(after) else None
    if wide is None or (is_tile(as_total) and as_total.dtype is after.dtype):
        return start
    return resized(start, wide, Sizing(narrow=after.dtype, is_total=True))


def at_run_time(start: Any) -> Any:
    """`start`, with each integer literal as the unsized value that a run-time loop would carry."""
    if parts := parts_of(start):
        return rebuilt(start, list(map(at_run_time, parts)))
    return tile(start, "the literal") if isinstance(start, int) else start


def _wide_dtype(start: Any, terms: DType) -> DType | None:
    if not isinstance(start, int | float) or (isinstance(start, float) and not terms.is_float):
        return None
    return None if terms.restricted or terms.is_bool or total_dtype(terms) is terms else total_dtype(terms)
