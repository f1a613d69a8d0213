"""Which loads can go through a ring, and by which engine."""

from __future__ import annotations

from dataclasses import dataclass

from kt._abi import VECTOR_BYTES
from kt.transpiler.analysis.dependence import Dependences, feeding, inputs_of
from kt.transpiler.ir.control import For, Jump, Loop, Region, enclosing, escapes
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load
from kt.transpiler.products.instructions import Product
from kt.transpiler.products.rings import Engine
from kt.transpiler.products.shared import ATOM_ROWS, SWIZZLES

TMA_BOX_LIMIT = 256


@dataclass(frozen=True)
class Source:
    """A load whose tile is a matrix with contiguous rows."""

    op: Load | Gather
    axes: tuple[int, int]  # of the tile, along the rows and the columns
    engine: Engine

    @property
    def matrix(self) -> tuple[int, int]:
        shape = self.op.result.shape
        return shape[self.axes[0]], shape[self.axes[1]]


def tma_box_rows(rows: int, halved: bool = False) -> int | None:
    """The rows of the largest boxes that make up a tile. With `halved` there are two at least, if there can be."""
    whole = [rows] if rows <= TMA_BOX_LIMIT else []
    parts = [n for n in range(TMA_BOX_LIMIT, 0, -ATOM_ROWS) if rows % n == 0 and n < rows]
    return next(iter(parts + whole if halved else whole + parts), None)


class Sources:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._with_tma = kernel.has_wgmma and kernel.options.block is None  # a declared block has no producer
        self._paths = enclosing(kernel.body)
        self._dependences = Dependences(kernel.body)
        self._written = kernel.written()
        self._is_isolated = kernel.signature.disjoint and not any(op.orders_memory for op in kernel.body.walk())
        self._loops_with_products = {self._loop_of(op) for op in kernel.body.walk() if isinstance(op, Product)}

    def find(self, op: Op | None) -> Source | None:
        if not isinstance(op, Load | Gather) or not op.pads_with_zeros or not self._is_constant(op):
            return None
        shape, spec, pattern = op.result.shape, op.array.spec, op.pattern
        long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
        if len(long_axes) != 2 or pattern.axis is None or pattern.longest * spec.dtype.itemsize < VECTOR_BYTES:
            return None
        if shape[pattern.axis] * spec.dtype.itemsize % SWIZZLES[-1]:
            return None
        axes = (sum(long_axes) - pattern.axis, pattern.axis)
        if isinstance(op, Load) and self._suits_tma(op, shape[axes[0]]):
            return Source(op, axes, Engine.TMA)
        return Source(op, axes, Engine.CP_ASYNC) if self._can_run_ahead(op) else None

    def behind(self, operand: Value, product: Product) -> list[Source]:
        """The loads of the product's own loop that an operand is computed from, element by element."""
        found, seen, pending = [], set(), [operand]
        loop = self._loop_of(product)
        while pending and loop:
            value = pending.pop()
            if value in seen or not value.is_spread or value.op is None or self._loop_of(value.op) is not loop:
                continue
            seen.add(value)
            if isinstance(value.op, Expression):
                pending += value.op.operands()
            elif source := self.find(value.op):
                found.append(source)
        return found

    def _loop_of(self, op: Op) -> Op | None:
        return next((each for each in reversed(self._paths.get(op, ())) if isinstance(each, Loop)), None)

    def _is_constant(self, op: Op) -> bool:
        """Whether nothing writes what it reads, so that it can run at any time."""
        accesses = list(op.accesses())
        return not accesses or (self._is_isolated and self._written.isdisjoint(a.memory for a in accesses))

    def _is_repeatable(self, op: Op) -> bool:
        is_pure = isinstance(op, Expression | Region | Jump) and not op.has_effect
        return is_pure or (isinstance(op, Load | Gather) and self._is_constant(op))

    def _suits_tma(self, op: Load, rows: int) -> bool:
        """The producer is one thread, so all that decides whether and where it loads must be scalar."""
        is_parameter = op.array in self._kernel.parameters
        if not (self._with_tma and op.allow_tma and is_parameter and op.array.spec.tensor_map and tma_box_rows(rows)):
            return False
        needed = self._dependences.slice([op]) - {op}
        return all(self._is_repeatable(n) if isinstance(n, Op) else not n.is_spread for n in needed)

    def _can_run_ahead(self, op: Load | Gather) -> bool:
        """Whether its address on a later trip follows from the loop's counter."""
        loop = self._paths[op][-1] if self._paths[op] else None
        if not (self._kernel.target.has_async_copy and isinstance(loop, For)) or loop not in self._loops_with_products:
            return False
        if any(inner is not loop and inner in self._loops_with_products for inner in loop.walk()):
            return False
        makers = feeding(op.operands(), loop.body.ops)
        inputs = {value for each in (*makers, op) for value in inputs_of(each)}
        repeatable = all(self._is_repeatable(inner) for each in makers for inner in each.walk())
        return repeatable and inputs.isdisjoint(loop.carried) and not any(map(escapes, makers))
