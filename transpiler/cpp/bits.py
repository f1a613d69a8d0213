"""Spells a number that is made of other numbers' bits, with each run of bits merged into `/`, `%` and `*`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kt.transpiler import cpp
from kt.transpiler.layout.registers import Bit

Sources = Mapping[str, tuple[cpp.Expr, int]]  # the expression for each source of bits, and how many bits it has


def spell_bits(bits: Sequence[Bit | None], sources: Sources) -> cpp.Expr:
    """`bits` is lowest first, with None for a bit that is always 0."""
    runs: list[tuple[Bit, int, int]] = []  # first bit, its place in the result, length
    for place, bit in enumerate(bits):
        if bit is None:
            continue
        first, start, length = runs[-1] if runs else (bit, -1, -1)
        if runs and place == start + length and bit == Bit(first.source, first.number + length):
            runs[-1] = (first, start, length + 1)
        else:
            runs.append((bit, place, 1))
    return cpp.chain("+", (_spell_run(*run, sources) for run in reversed(runs)), "0")


def _spell_run(first: Bit, place: int, length: int, sources: Sources) -> cpp.Expr:
    term, width = sources[first.source]
    if first.number:
        term = cpp.binary(term, "/", cpp.number(1 << first.number))
    if first.number + length < width:
        term = cpp.binary(term, "%", cpp.number(1 << length))
    return cpp.binary(term, "*", cpp.number(1 << place)) if place else term


def axis_names(rank: int) -> list[str]:
    """What generated code calls the coordinates of a tile."""
    return ["plane", "row", "col"][3 - rank :] if rank <= 3 else [f"axis{k}" for k in range(rank)]
