"""A picture of which thread holds which element of a tile."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from kt._core.target import WARP
from kt.transpiler.layout.registers import REGISTER, THREAD, Layout

_MAX_ROWS, _MAX_COLUMNS = 24, 64
_HUE_STEP = 137  # the golden angle, which keeps any few warps' colours apart


@dataclass(frozen=True)
class Run:
    """Neighbours in one row of the picture that one thread holds."""

    row: int
    column: int
    length: int
    thread: int
    register: int  # of the first
    element: tuple[int, ...]

    @property
    def colour(self) -> str:
        warp, lane = divmod(self.thread, WARP)
        return f"hsl({(210 + warp * _HUE_STEP) % 360} 65% {88 - lane * 3 // 4}%)"


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    rows: int
    columns: int
    runs: list[Run]


def draw(layout: Layout, names: list[str]) -> Picture:
    """The last axis that is longer than 1 runs across. A tile that has only that one is wrapped like text."""
    extents, size = [extent for extent in layout.shape if extent > 1], math.prod(layout.shape)
    pitch = extents[-1] if len(extents) > 1 else min(size, _MAX_COLUMNS)
    rows, columns = min(-(-size // pitch), _MAX_ROWS), min(pitch, _MAX_COLUMNS)
    runs, shown = [], 0
    for row in range(rows):
        cells = [_element(position, layout.shape) for position in range(row * pitch, min(row * pitch + columns, size))]
        column = 0
        for thread, group in itertools.groupby(cells, lambda element: _holder(layout, element, THREAD)):
            first, *others = group
            runs.append(Run(row, column, 1 + len(others), thread, _holder(layout, first, REGISTER), first))
            column += 1 + len(others)
        shown += column
    caption = f"{layout.kind} layout, {layout.registers} element{'s' * (layout.registers > 1)} a thread."
    if shown < size:
        caption += f" The first {shown:,} of {size:,} elements are shown."
    shape = " × ".join(map(str, layout.shape))
    return Picture(f"{shape}: {', '.join(names) or 'temporaries'}", caption, rows, columns, runs)


def _element(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(position // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape))


def _holder(layout: Layout, element: tuple[int, ...], source: str) -> int:
    """Return the lowest thread that holds an element, or its register there."""
    bits = ((at >> k & 1, bit) for at, axis in zip(element, layout.axes, strict=True) for k, bit in enumerate(axis))
    return sum(value << bit.number for value, bit in bits if bit.source == source)
