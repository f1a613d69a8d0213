"""Register layouts: which element of a tile each register of each thread holds.

Here 8 threads hold a 4 x 8 tile, 4 registers each. An entry reads `thread.register`:

         col 0    1    2    3    4    5    6    7
    row 0  0.0  0.1  1.0  1.1  2.0  2.1  3.0  3.1
    row 1  4.0  4.1  5.0  5.1  6.0  6.1  7.0  7.1
    row 2  0.2  0.3  1.2  1.3  2.2  2.3  3.2  3.3
    row 3  4.2  4.3  5.2  5.3  6.2  6.3  7.2  7.3

In binary, each bit of a coordinate is one bit of the thread's number (t) or of the register's (i). Lowest first:

    row = (t2, i1)        in C++: i / 2 * 2 + thread / 4
    col = (i0, t0, t1)    in C++: thread % 4 * 2 + i % 2

That list of bits is the layout. It is a linear layout (arXiv 2505.23819) whose matrix only permutes bits, and it
describes coalesced rows and tensor-core fragments alike. A transpose swaps the two lists, a reshape regroups their
bits, and a reduction drops a list, so none of them moves data. Threads that differ only in a bit that no axis
mentions hold copies of the same elements. An axis has enough bits for the next power of two; the registers past its
extent hold garbage.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

REGISTER = "i"
THREAD = "thread"
LANE_BITS = 5


class Bit(NamedTuple):
    source: str  # REGISTER or THREAD; inside a formula, one of its coordinates
    number: int

    def __str__(self) -> str:
        return f"{self.source[0]}{self.number}"


Bits = tuple[Bit, ...]


def bit_count(extent: int) -> int:
    """The bits that a coordinate below `extent` needs."""
    return (extent - 1).bit_length()


def next_power_of_2(extent: int) -> int:
    """An extent with its padding."""
    return 1 << bit_count(extent)


def is_power_of_two(number: int) -> bool:
    return number > 0 and number & (number - 1) == 0


def register_bits(*numbers: int) -> Bits:
    return tuple(Bit(REGISTER, number) for number in numbers)


def thread_bits(*numbers: int) -> Bits:
    return tuple(Bit(THREAD, number) for number in numbers)


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    axes: tuple[Bits, ...]  # for each axis, where the bits of its coordinate come from, lowest first
    kind: str = field(default="Blocked", compare=False)  # the start of its name in the C++

    def __post_init__(self) -> None:
        if [len(bits) for bits in self.axes] != [bit_count(extent) for extent in self.shape]:
            raise ValueError(f"{self} does not cover the shape {self.shape}")
        if len(set(self.flat)) != len(self.flat):
            raise ValueError(f"{self} uses a bit twice")

    @staticmethod
    def whole(shape: tuple[int, ...] = ()) -> Layout:
        """The layout of a tile of one element, which every thread holds."""
        return Layout(shape, ((),) * len(shape))

    @staticmethod
    def from_flat(shape: tuple[int, ...], flat: Sequence[Bit], kind: str = "Blocked") -> Layout:
        axes, start = [], 0
        for extent in reversed(shape):
            axes.append(tuple(flat[start : start + bit_count(extent)]))
            start += bit_count(extent)
        return Layout(shape, tuple(reversed(axes)), kind)

    @functools.cached_property
    def flat(self) -> Bits:
        """The bits of an element's row-major position, lowest first."""
        return tuple(bit for bits in reversed(self.axes) for bit in bits)

    @functools.cached_property
    def registers(self) -> int:
        return 1 << sum(bit.source == REGISTER for bit in self.flat)

    @property
    def is_padded(self) -> bool:
        return not all(map(is_power_of_two, self.shape))

    def thread_mask(self, axes: Iterable[int] | None = None) -> int:
        """The bits of a thread's number that choose its elements along `axes`, or along any axis."""
        bits = self.flat if axes is None else [bit for axis in axes for bit in self.axes[axis]]
        return sum(1 << bit.number for bit in bits if bit.source == THREAD)

    def copies_mask(self, threads: int) -> int:
        """The bits of a thread's number that make no difference to what it holds."""
        return (threads - 1) & ~self.thread_mask()

    def run(self, axis: int) -> int:
        """How many consecutive registers hold consecutive elements of `axis`, never straddling its end."""
        count = 0
        for bit in self.axes[axis]:
            if bit != Bit(REGISTER, count) or self.shape[axis] % (2 << count):
                break
            count += 1
        return 1 << count

    def warp_span(self, axis: int) -> int:
        """How many consecutive elements of `axis` a warp holds."""
        in_warp = [bit.source == REGISTER or bit.number < LANE_BITS for bit in self.axes[axis]]
        return 1 << [*in_warp, False].index(False)

    def permuted(self, order: Sequence[int]) -> Layout:
        return Layout(tuple(self.shape[k] for k in order), tuple(self.axes[k] for k in order), self.kind)

    def reshaped(self, shape: tuple[int, ...]) -> Layout:
        return Layout.from_flat(shape, self.flat, self.kind)

    def projected(self, shape: tuple[int, ...]) -> Layout:
        """Which element of a tile of `shape` lies under each of this one's, when it is broadcast."""
        axes = self.axes[len(self.axes) - len(shape) :]
        return Layout(shape, tuple(b if n > 1 else () for b, n in zip(axes, shape, strict=True)), self.kind)

    def compacted(self) -> Layout:
        """Renumber the registers to close the gaps that `projected` leaves."""
        used = sorted(bit for bit in self.flat if bit.source == REGISTER)
        renumbered = {bit: Bit(REGISTER, number) for number, bit in enumerate(used)}
        return Layout.from_flat(self.shape, [renumbered.get(bit, bit) for bit in self.flat], self.kind)

    def serves(self, wanted: Layout) -> bool:
        """Whether every thread already holds the elements that `wanted` gives it, in whatever registers."""
        return all(
            mine.source == REGISTER and theirs.source == REGISTER or mine == theirs
            for mine, theirs in zip(self.flat, wanted.flat, strict=True)
        )

    def register_of(self, wanted: Layout) -> Bits:
        """The bits of the register that holds the element at `wanted`, which this layout must serve."""
        pairs = zip(self.flat, wanted.flat, strict=True)
        return tuple(theirs for mine, theirs in sorted(pairs) if mine.source == REGISTER)

    def coordinates(self, thread: int, register: int) -> tuple[int, ...]:
        """Which element a register of a thread holds."""
        numbers = {THREAD: thread, REGISTER: register}
        return tuple(sum((numbers[b.source] >> b.number & 1) << k for k, b in enumerate(bits)) for bits in self.axes)

    def __str__(self) -> str:
        return "{" + " | ".join(" ".join(map(str, bits)) or "-" for bits in self.axes) + "}"
