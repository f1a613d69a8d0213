"""Totals that start from a literal, as after `total = 0`. They keep 32 bits, however narrow their terms are."""

from __future__ import annotations

from typing import Any

from kt._dtypes import DType
from kt.transpiler.frontend.slots import Slot
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.casts import resized
from kt.transpiler.ops.composites import are_alike, parts_of, rebuilt
from kt.transpiler.ops.promotion import total_dtype


def widened(start: Any, pattern: Any) -> Any:
    """The pattern of a variable that a loop carries, with a total's slot wherever a literal has met narrow terms."""
    if are_alike(start, pattern):
        return rebuilt(pattern, list(map(widened, parts_of(start) or (), parts_of(pattern) or ())))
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


def started(start: Any, after: Any) -> Any:
    """`start`, with a total in place of each literal that has become a narrow value in `after`."""
    if are_alike(start, after):
        return rebuilt(start, list(map(started, parts_of(start) or (), parts_of(after) or ())))
    is_number = isinstance(after, Value) and isinstance(after.type, TileType)
    wide = _wide_dtype(start, after.dtype) if is_number else None
    return start if wide is None else resized(start, wide, Sizing(narrow=after.dtype, is_total=True))


def _wide_dtype(start: Any, terms: DType) -> DType | None:
    if not isinstance(start, int | float) or (isinstance(start, float) and not terms.is_float):
        return None
    return None if terms.restricted or terms.is_bool or total_dtype(terms) is terms else total_dtype(terms)
