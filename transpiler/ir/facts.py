"""What analyses can know about integers: their bounds, and how they change along a tile."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kt._core.dtypes import DType


@dataclass(frozen=True)
class Interval:
    """Both ends are included."""

    low: int
    high: int

    @staticmethod
    def of(dtype: DType) -> Interval:
        return Interval(*dtype.limits)

    @staticmethod
    def around(numbers: Iterable[int]) -> Interval:
        numbers = list(numbers)
        return Interval(min(numbers), max(numbers))

    def fits(self, dtype: DType) -> bool:
        low, high = dtype.limits
        return low <= self.low and self.high <= high

    def corners(self, other: Interval, function: Callable[[int, int], int]) -> Interval:
        """The bounds of a function that is monotonic in each argument."""
        return Interval.around(function(a, b) for a in (self.low, self.high) for b in (other.low, other.high))

    def __and__(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class Strides:
    """By how much a tile of integers grows when one bit of an element's row-major position goes from 0 to 1.

    `5 + 2 * arange(8)` has the strides (2, 4, 8), lowest bit first. A stride of 0 means that the tile is constant along
    that bit, and None that nothing is known. Steps that are not `proven` hold for most elements only, as after
    `% n` or `minimum(..., n)`: they can choose a layout, but code that relies on them must check them.
    """

    bits: tuple[int | None, ...]
    proven: bool = True

    def map(self, function: Callable[[int], int | None], proven: bool = True) -> Strides:
        return Strides(tuple(None if step is None else function(step) for step in self.bits), self.proven and proven)

    def combine(self, other: Strides, function: Callable[[int, int], int | None], proven: bool = True) -> Strides:
        pairs = zip(self.bits, other.bits, strict=True)
        bits = tuple(None if a is None or b is None else function(a, b) for a, b in pairs)
        return Strides(bits, self.proven and other.proven and proven)

    @property
    def is_constant(self) -> bool:
        return all(step == 0 for step in self.bits)
