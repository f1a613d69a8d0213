"""How to arrange a tile in shared memory so that one layout writes it and another reads it, without bank conflicts.

Shared memory serves 128 bytes at a time, from 32 banks of 4 bytes. Stored row by row, a column of a 32 x 32 tile of
floats lies wholly in one bank. So the bank is XORed with the row, and a row and a column each meet every bank:

    offset = row * 32 + (col ^ row)           bank of    col 0  1  2  3
                                                   row 0     0  1  2  3
                                                   row 1     1  0  3  2
                                                   row 2     2  3  0  1

In general the low bits of the offset are one side's vector and lanes, which frees that side of conflicts. Each lane
bit of the other side that lands above the banks is then XORed onto a bank bit that its lanes do not move yet.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from kt._core.abi import VECTOR_BYTES
from kt.transpiler.layout.registers import LANE_BITS, REGISTER, THREAD, Bit, Layout, bit_count

_BANK_BYTES = 4
_ROW_BYTES = 128


@dataclass(frozen=True)
class Arrangement:
    """Bits are named by their place in an element's row-major position."""

    shape: tuple[int, ...]
    order: tuple[int, ...]  # the position bit behind each offset bit, lowest first
    swizzle: tuple[tuple[int, int], ...]  # (offset bit, the position bit that is XORed onto it)

    def offset(self, position: int) -> int:
        offset = sum((position >> bit & 1) << k for k, bit in enumerate(self.order))
        return offset ^ sum((position >> bit & 1) << k for k, bit in self.swizzle)

    def run(self, layout: Layout, itemsize: int) -> int:
        """How many consecutive registers of `layout` one access can move."""
        limit = min([bit_count(VECTOR_BYTES // itemsize), len(self.order), *(k for k, _ in self.swizzle)])
        flat = layout.flat
        return 1 << next((k for k in range(limit) if flat[self.order[k]] != Bit(REGISTER, k)), limit)

    def conflicts(self, layout: Layout, itemsize: int) -> int:
        """How many passes shared memory needs for what it could at best serve in one."""
        words = set()
        lanes = _lanes_served_together(layout, self.run(layout, itemsize) * itemsize)
        for choice in range(1 << len(lanes)):
            position = sum((choice >> k & 1) << bit for k, bit in enumerate(lanes))
            words.add(self.offset(position) * itemsize // _BANK_BYTES)
        return max(Counter(word % (_ROW_BYTES // _BANK_BYTES) for word in words).values())


def arrange(source: Layout, destination: Layout, itemsize: int) -> Arrangement:
    """Return the arrangement with the fewest conflicts, and among those with the fewest accesses."""

    def cost(candidate: Arrangement) -> tuple[int, int]:
        sides = (source, destination)
        conflicts = sum(candidate.conflicts(side, itemsize) for side in sides)
        return conflicts, sum(side.registers // candidate.run(side, itemsize) for side in sides)

    candidates = [
        _arrange_for(first, second, vector_bits, itemsize)
        for first, second in ((source, destination), (destination, source))
        for vector_bits in range(bit_count(min(VECTOR_BYTES // itemsize, first.registers)) + 1)
    ]
    return min(candidates, key=cost)


def _lanes_served_together(layout: Layout, access_bytes: int) -> list[int]:
    count = min(LANE_BITS, bit_count(_ROW_BYTES // access_bytes))
    return [layout.flat.index(Bit(THREAD, k)) for k in range(count) if Bit(THREAD, k) in layout.flat]


def _arrange_for(first: Layout, second: Layout, vector_bits: int, itemsize: int) -> Arrangement:
    order = [first.flat.index(Bit(REGISTER, k)) for k in range(vector_bits)]
    order += _lanes_served_together(first, itemsize << vector_bits)
    order += [bit for bit in range(len(first.flat)) if bit not in order]
    row_bits = min(bit_count(_ROW_BYTES // itemsize), len(order))

    run = min(Arrangement(first.shape, tuple(order), ()).run(second, itemsize), 1 << vector_bits)
    lanes = _lanes_served_together(second, run * itemsize)
    lowest = max(vector_bits, bit_count(max(1, _BANK_BYTES // itemsize)))
    free = [k for k in range(lowest, row_bits) if order[k] not in lanes]
    above = [bit for bit in lanes if order.index(bit) >= row_bits]
    return Arrangement(first.shape, tuple(order), tuple(zip(free, above, strict=False)))
