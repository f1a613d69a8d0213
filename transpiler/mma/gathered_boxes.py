"""Finds the gathers that are made of boxes, and builds the first element of each box from scalars alone.

    t = 64 * j + arange(64)[:, None]                          rows  0 to 15 start at (table[4 * j], 0, 0)
    gather(cache, (table[t // 16], t % 16, columns))    =>    rows 16 to 31 start at (table[4 * j + 1], 0, 0), ...

A box is an aligned run of the tile's rows. Within it, one index counts the rows, that of the contiguous axis counts the
columns, and the other indices and the mask are constant. All of this is proven, since nothing checks it at run time.
An element is described by the bits of its position in the tile, as in `ops/views.py`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.hw.smem import ATOM_ROWS
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.control import For
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.layout.registers import Bit, Bits, Layout, bit_count
from kt.transpiler.ops import arrays, padding_values
from kt.transpiler.ops.arithmetic import ADD, FLOORDIV, MOD, MUL, SUB, add
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.constants import constant, constant_of
from kt.transpiler.ops.divisibility import factor_of_result, known_factor
from kt.transpiler.ops.elementwise import Elementwise, known_number
from kt.transpiler.ops.factories import Iota
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.logic import AND, LESS, SHIFT_LEFT, SHIFT_RIGHT, where
from kt.transpiler.ops.memory import Load, first_element
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.ops.subarrays import FROM_END
from kt.transpiler.ops.views import View, positions, through_views, underlying
from kt.transpiler.schedule import GatheredBoxes

_MAX_BOXES = 16  # each is a statement of the producer
_ZERO_FACTOR = 1 << 30


@dataclass(frozen=True)
class _Progression:
    """Within each box, a tile is its first element plus the step of each bit that is set. Integers wrap."""

    factor: int  # a power of two that divides the first element
    steps: Mapping[Bit, int]  # none is zero

    @property
    def span(self) -> float:
        """How far above the first element the others lie."""
        return sum(step if step > 0 else math.inf for step in self.steps.values())

    def plus(self, other: _Progression) -> _Progression:
        steps = {bit: self.steps.get(bit, 0) + other.steps.get(bit, 0) for bit in (*self.steps, *other.steps)}
        return _Progression(min(self.factor, other.factor), {bit: step for bit, step in steps.items() if step})

    def times(self, number: int) -> _Progression:
        factor = min(self.factor * known_factor(number), _ZERO_FACTOR)
        return _Progression(factor, {bit: step * number for bit, step in self.steps.items() if number})


class BoxFinder:
    def __init__(self, body: Block) -> None:
        self._bounds = functools.cache(lambda: Bounds(body))
        self._counters: dict[Value, int] = {}  # the factor of each
        for op in body.walk():
            if isinstance(op, For):
                self._counters[op.counter] = min(known_factor(bound, self._counters) for bound in (op.start, op.step))

    def __call__(self, op: Gather, axes: tuple[int, ...]) -> GatheredBoxes | None:
        """The largest boxes, given the tile's axes along the rows and the columns."""
        places, rows = positions(op.shape), op.shape[axes[0]]
        runs = [1 << bits for bits in range(bit_count(rows) - 1, bit_count(ATOM_ROWS) - 1, -1)]
        for run in [rows, *(run for run in runs if rows % run == 0 and rows // run <= _MAX_BOXES)]:
            down, across = places.axes[axes[0]][: bit_count(run)], places.axes[axes[1]]
            steps, indexing = self._steps(op, down, across)
            if steps.count({}) == len(steps) - 2 and _counting(down) in steps[: len(op.indices)]:
                array_axes = steps.index(_counting(down)), steps.index(_counting(across))
                return GatheredBoxes(run, array_axes, indexing)
        return None

    def of_vectors(self, op: Gather, axis: int) -> frozenset[Op] | None:
        """The operations on tiles that make the indices, if each 16 bytes along `axis` are one aligned vector."""
        steps, indexing = self._steps(op, (), positions(op.shape).axes[axis][: bit_count(op.pattern.longest)])
        return indexing if steps.count({}) == len(steps) - 1 and op.array.spec.whole_vectors else None

    def span_of(self, op: Gather, axis: int) -> int:
        """How many elements of such a gather lie side by side in memory: a whole row, or else a vector."""
        across = positions(op.shape).axes[axis]
        steps, _ = self._steps(op, (), across)
        is_signed = op.indices[op.array.spec.unit_axis or 0].dtype.limits[0] < 0  # so it cannot wrap into the array
        return 1 << len(across) if is_signed and steps.count({}) == len(steps) - 1 else op.pattern.longest

    def _steps(self, op: Gather, down: Bits, across: Bits) -> tuple[list[Mapping[Bit, int]], frozenset[Op]]:
        """The steps of each index and of the mask, or none unless the contiguous axis counts `across` from a vector."""
        analysis, places, spec = (
            _Analysis({*down, *across}, self._counters, self._bounds),
            positions(op.shape),
            op.array.spec,
        )
        found = [analysis.of(value, places) for value in (*op.indices, *filter(None, [op.mask]))]
        columns = found[spec.unit_axis or 0]
        is_aligned = columns and columns.steps == _counting(across) and columns.factor >= arrays.widest_run(spec)
        return [each.steps for each in found if each] if is_aligned and all(found) else [], frozenset(analysis.ops)


def _counting(bits: Bits) -> dict[Bit, int]:
    return {bit: 1 << k for k, bit in enumerate(bits)}


class _Analysis:
    def __init__(self, within: set[Bit], counters: Mapping[Value, int], bounds: Callable[[], Bounds]) -> None:
        self._within, self._counters, self._bounds = within, counters, bounds
        self.ops: set[Op] = set()  # that make the tiles
        self.of = functools.cache(self._describe)

    def _describe(self, value: Value, at: Layout) -> _Progression | None:
        if not value.is_distributed:
            return _Progression(known_factor(underlying(value), self._counters), {})
        op = value.op
        self.ops.update(filter(None, [op]))
        if isinstance(op, View):
            return self.of(op.source, op.source_layout(at))
        if isinstance(op, Iota):
            steps = _counting(at.axes[0])
            factor = min((step for bit, step in steps.items() if bit not in self._within), default=_ZERO_FACTOR)
            return _Progression(factor, {bit: step for bit, step in steps.items() if bit in self._within})
        if isinstance(op, Load):
            return _Progression(1, {}) if self._within.isdisjoint(at.flat) else None
        if not isinstance(op, Elementwise | Gather):
            return None
        operands = op.inputs if isinstance(op, Elementwise) else op.addressing
        inputs = [each for each in (self.of(operand, at) for operand in operands) if each]
        if len(inputs) < len(operands):
            return None
        if not any(each.steps for each in inputs):
            factors = [each.factor for each in inputs]
            return _Progression(factor_of_result(op, factors) if isinstance(op, Elementwise) else 1, {})
        if isinstance(op, Elementwise) and op.function is LESS and not inputs[1].steps:
            is_uncut = op.inputs[0].dtype.is_integer and inputs[0].span < min(each.factor for each in inputs)
            return _Progression(1, {}) if is_uncut else None  # the bound then lies between two boxes
        is_wide = value.dtype.is_integer and value.dtype.bitwidth >= 32
        return self._apply(op, *inputs) if isinstance(op, Elementwise) and is_wide else None

    def _apply(
        self, op: Elementwise, x: _Progression, y: _Progression | None = None, *_: object
    ) -> _Progression | None:
        function, numbers = op.function, [known_number(underlying(value)) for value in op.inputs]
        if function is CAST:  # a wider integer does not wrap where this one does
            return x if op.dtype.bitwidth <= op.inputs[0].dtype.bitwidth or x.span < x.factor else None
        if function is FROM_END:
            return x if self._bounds()(op.inputs[0]).low >= 0 else None
        if function in (ADD, SUB) and y:
            return x.plus(y if function is ADD else y.times(-1))
        x, number = (y, numbers[0]) if function in (MUL, AND) and y and y.steps else (x, numbers[-1])
        if not isinstance(number, int):
            return None
        if function in (SHIFT_LEFT, SHIFT_RIGHT) and 0 <= number < 31:
            function, number = MUL if function is SHIFT_LEFT else FLOORDIV, 1 << number
        elif function is AND and number & (number + 1) == 0:
            function, number = MOD, number + 1
        if function is MUL:
            return x.times(number)
        # A box then lies between two multiples of the divisor.
        if function in (FLOORDIV, MOD) and number > 0 and x.span < (factor := math.gcd(x.factor, number)):
            return _Progression(factor, x.steps) if function is MOD else _Progression(1, {})
        return None


def first_elements(op: Gather, axes: tuple[int, ...], boxes: GatheredBoxes) -> list[tuple[Value, ...]]:
    """Build the indices of each box's first element. A box that the mask leaves out starts before the array."""
    places, found = positions(op.shape), []
    for row in range(0, op.shape[axes[0]], boxes.rows):
        element = _Element({bit for k, bit in enumerate(places.axes[axes[0]]) if row >> k & 1})
        indices = [element.of(index, places) for index in op.indices]
        if op.mask:
            indices[boxes.axes[0]] = where(element.of(op.mask, places), indices[boxes.axes[0]], -boxes.rows)
        found.append(tuple(indices))
    return found


class _Element:
    """Builds one element of some tiles, as a scalar. Its position has the given bits set."""

    def __init__(self, bits: set[Bit]) -> None:
        self._bits, self._made = bits, dict[tuple[Value, tuple[int, ...]], Value]()

    def of(self, value: Value, at: Layout) -> Value:
        value, at = through_views(value, at) if value.is_distributed else (value, at)
        if not value.is_distributed:
            return reshaped(value, ())
        place = tuple(sum(step for bit, step in _counting(bits).items() if bit in self._bits) for bits in at.axes)
        if (value, place) not in self._made:
            made = self._made[value, place] = self._make(value, at, place)
            if isinstance(value.op, Load | Gather):
                made.name = value.name
        return self._made[value, place]

    def _make(self, value: Value, at: Layout, place: tuple[int, ...]) -> Value:
        op = value.op
        if isinstance(op, Iota):
            return constant(place[0], value.dtype)
        if isinstance(op, Load):
            starts = first_element(op.array, op.index, op.shape)
            indices = tuple(add(start, k) if k else start for start, k in zip(starts, place, strict=True))
            return build(Gather(op.array, indices, (), None, padding_values.of_mode(op.padding, value.dtype)))
        if isinstance(op, Gather):
            indices = tuple(self.of(index, at) for index in op.indices)
            return build(Gather(op.array, indices, (), op.mask and self.of(op.mask, at), op.padding))
        assert isinstance(op, Elementwise)
        inputs = tuple(self.of(each, at) for each in op.inputs)
        divisor = constant_of(inputs[-1]) if op.function is MOD and op.dtype.is_integer else None
        if divisor and known_factor(inputs[0]) % divisor == 0:
            return constant(0, op.dtype)
        if op.function is ADD and op.dtype.is_integer and 0 in (numbers := list(map(constant_of, inputs))):
            return inputs[1 - numbers.index(0)]
        return build(replace(op, inputs=inputs))
