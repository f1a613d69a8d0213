"""Which loads can go through a pipeline, and by which engine."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kt._core.abi import VECTOR_BYTES
from kt.transpiler.analysis.dependence import Dependences, Node
from kt.transpiler.analysis.speculation import is_unchecked
from kt.transpiler.hw.mma import MmaAtom
from kt.transpiler.hw.pipeline import CopyKind
from kt.transpiler.hw.smem import ATOM_ROWS, SWIZZLES
from kt.transpiler.ir.control import For, If, Jump, Loop, Region, enclosing
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR, Thrift
from kt.transpiler.mma.tma_rounding import ROUND, load_behind
from kt.transpiler.ops.atomics import Atomic
from kt.transpiler.ops.elementwise import applies
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load
from kt.transpiler.passes.loop_utils import runs_every_iteration
from kt.transpiler.simt.atomics import ThreadAtomic

TMA_BOX_LIMIT = 256


@dataclass(frozen=True)
class AsyncLoad:
    """A load whose tile is a matrix with contiguous rows."""

    op: Load | Gather
    axes: tuple[int, int]  # of the tile, along the rows and the columns
    engine: CopyKind
    loop: Op | None  # the innermost round it
    tile: Value  # what arrives: the load's result, or that as TMA rounds it

    @property
    def matrix(self) -> tuple[int, int]:
        shape = self.op.result.shape
        return shape[self.axes[0]], shape[self.axes[1]]


def can_use_tma(kernel: KernelIR) -> bool:
    """A thread kernel's block has no room for a producer."""
    return kernel.has_wgmma and kernel.options.block is None and kernel.thrift < Thrift.NO_RINGS


def row_suits_pipeline(row_bytes: int) -> bool:
    return row_bytes >= SWIZZLES[-1] and row_bytes % VECTOR_BYTES == 0


def tma_box_rows(rows: int, halved: bool = False) -> int | None:
    """The rows of the largest boxes that make up a tile. With `halved` there are two at least, if there can be."""
    whole = [rows] if rows <= TMA_BOX_LIMIT else []
    parts = [n for n in range(TMA_BOX_LIMIT, 0, -ATOM_ROWS) if rows % n == 0 and n < rows]
    return next(iter(parts + whole if halved else whole + parts), None)


@dataclass(frozen=True)
class _Hazards:
    """What some operations do that a load may not run ahead of."""

    written: frozenset[int | str] = frozenset()  # global memories
    acquires: bool = False


class AsyncLoads:
    def __init__(self, kernel: KernelIR, *, with_tma: bool) -> None:
        self._kernel = kernel
        self._with_tma = with_tma
        self._paths = enclosing(kernel.body)
        self._dependences = Dependences(kernel.body)
        self._users = kernel.body.users()
        self._loops_with_products = {self._loop_of(op) for op in kernel.body.walk() if isinstance(op, MmaAtom)}
        self._inside, self._iteration = functools.cache(self._hazards_inside), functools.cache(_IterationDependences)
        self._up_to = dict(self._running_hazards(kernel.body.walk()))
        self._all_writes = _Hazards(next(reversed(self._up_to.values())).written)

    def find(self, op: Op | None) -> AsyncLoad | None:
        if not isinstance(op, Load | Gather) or not op.pads_with_zeros:
            return None
        shape, spec, pattern = op.result.shape, op.array.spec, op.pattern
        long_axes = _long_axes(op)
        if len(long_axes) != 2 or pattern.axis is None or pattern.longest * spec.dtype.itemsize < VECTOR_BYTES:
            return None
        row_bytes = shape[pattern.axis] * spec.dtype.itemsize
        if not row_suits_pipeline(row_bytes):
            return None
        axes = (sum(long_axes) - pattern.axis, pattern.axis)
        is_whole_boxes = row_bytes % SWIZZLES[-1] == 0  # TMA would fill the rest of a box from the next tile
        if isinstance(op, Load) and is_whole_boxes and self._suits_tma(op, shape[axes[0]]):
            rounded = (tile for user in self._users[op.result] for tile in user.results if applies(tile, ROUND))
            return AsyncLoad(op, axes, CopyKind.TMA, self._loop_of(op), next(rounded, op.result))
        return AsyncLoad(op, axes, CopyKind.CP_ASYNC, self._loop_of(op), op.result) if self._can_run_ahead(op) else None

    def of(self, tile: Value) -> AsyncLoad | None:
        """The source that brings a tile just as it is."""
        source = self.find(load_behind(tile))
        return source if source and source.tile is tile else None

    def behind(self, operand: Value, product: MmaAtom) -> list[AsyncLoad]:
        """The loads of the product's own loop that an operand is computed from, element by element."""
        found, seen, pending = [], set(), [operand]
        loop = self._loop_of(product)
        while pending and loop:
            value = pending.pop()
            if value in seen or not value.is_distributed or value.op is None or self._loop_of(value.op) is not loop:
                continue
            seen.add(value)
            if isinstance(value.op, Expression):
                pending += value.op.operands()
            elif source := self.find(value.op):
                found.append(source)
            elif isinstance(value.op, Gather):  # a look-up in a table
                pending += value.op.addressing
        return found

    def _loop_of(self, op: Op) -> Op | None:
        return next((each for each in reversed(self._paths.get(op, ())) if isinstance(each, Loop)), None)

    def _running_hazards(self, ops: Iterable[Op]) -> Iterator[tuple[Op, _Hazards]]:
        """For each operation, its hazards and those of all before it."""
        found = _Hazards()
        for op in ops:
            written = {access.memory for access in op.accesses() if access.writes and access.is_global}
            if written or op.orders_memory:
                found = _Hazards(found.written | written, found.acquires or self._can_acquire(op))
            yield op, found

    def _hazards_inside(self, loop: For) -> _Hazards | None:
        """The hazards of a loop that has products, or None if a loop inside it has them too."""
        if any(inner is not loop and inner in self._loops_with_products for inner in loop.walk()):
            return None
        return list(self._running_hazards(loop.walk()))[-1][1]

    def _can_cross(self, op: Op, hazards: _Hazards) -> bool:
        """Whether `op` only computes or reads, and would give the same if it ran before the operations with these."""
        if not isinstance(op, Load | Gather):
            return isinstance(op, Expression | Region | Jump) and not op.has_effect
        read = {access.memory for access in op.accesses()}
        may_change = read & hazards.written if self._kernel.signature.disjoint and read else hazards.written
        return not may_change and not hazards.acquires

    def _can_acquire(self, op: Op) -> bool:
        """An atomic whose result is not used cannot tell the block that anyone else's writes are done."""
        if isinstance(op, Atomic | ThreadAtomic) and op.results:
            return op.orders_memory and any(self._users[result] for result in op.results)
        return op.orders_memory

    def _suits_tma(self, op: Load, rows: int) -> bool:
        """The producer is one thread that runs ahead of the rest, so all that steers its loads must be scalar."""
        is_parameter = op.array in self._kernel.parameters
        if not (self._with_tma and op.allow_tma and is_parameter and op.array.spec.tensor_map and tma_box_rows(rows)):
            return False
        # All that can run before it: what stands earlier, and the rest of any loop round it.
        last: Op = next((each for each in self._paths[op] if isinstance(each, Loop)), op)
        while nested := [block for block in last.blocks() if block.ops]:
            last = nested[-1].ops[-1]
        earlier = self._up_to[last]
        needed = self._dependences.slice([op]) - {op.result}
        if not all(self._can_cross(n, earlier) if isinstance(n, Op) else not n.is_distributed for n in needed):
            return False
        # The rest wait for its tiles, but not for the scalars that it reads, so it may read those after any write.
        return all(self._can_cross(n, self._all_writes) for n in needed if isinstance(n, Op) and n is not op)

    def _can_run_ahead(self, op: Load | Gather) -> bool:
        """Whether a later iteration's address, and any condition round the load, follow from the loop's counter."""
        loop = self._loop_of(op)
        if not (self._kernel.target.has_async_copy and isinstance(loop, For)) or loop not in self._loops_with_products:
            return False
        if not (inside := self._inside(loop)):
            return False
        if not all(isinstance(each, If) for each in self._paths[op][len(self._paths[loop]) + 1 :]):
            return False
        needed = self._iteration(loop.body).slice([op])
        ops = [n for n in needed if isinstance(n, Op)]
        # For an iteration that never comes, a search might not end, and an address might be wild.
        if any(isinstance(n, Loop) for n in ops) or (any(map(is_unchecked, ops)) and not runs_every_iteration(loop)):
            return False
        if any(n is not op and isinstance(n, Load | Gather) and len(_long_axes(n)) == 2 for n in ops):
            return False  # that one may get a pipeline too, which has its tile only when its iteration comes
        return needed.isdisjoint(loop.carried) and all(self._can_cross(n, inside) for n in ops)


def _long_axes(op: Load | Gather) -> list[int]:
    return [axis for axis, extent in enumerate(op.result.shape) if extent > 1]


class _IterationDependences(Dependences):
    def _add(self, op: Op) -> None:
        if not (isinstance(op, Jump) and op.target is None):
            super()._add(op)


def slice_of_iteration(body: Block, roots: list[Op]) -> set[Node]:
    """What `roots` need within one iteration round a loop, supposing that nothing ends the iteration before them."""
    return _IterationDependences(body).slice(roots)
