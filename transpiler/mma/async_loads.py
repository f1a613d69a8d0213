"""Which loads a background copy can bring: TMA, started by a producer, or else `cp.async` some iterations ahead."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from kt._core.abi import VECTOR_BYTES
from kt.transpiler.analysis.dependence import Dependences, Node, inputs_of
from kt.transpiler.analysis.effects import EffectAnalysis, may_trap
from kt.transpiler.hw.mma import MmaInstruction
from kt.transpiler.hw.pipeline import CopyKind
from kt.transpiler.hw.smem import ATOM_ROWS, SWIZZLES, StoreToSmem
from kt.transpiler.ir.control import Call, For, If, Jump, Loop, Region, enclosing, escapes
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType
from kt.transpiler.mma.gathered_boxes import BoxFinder
from kt.transpiler.mma.tma_corners import has_tensor_map
from kt.transpiler.mma.tma_rounding import ROUND, load_behind
from kt.transpiler.ops.elementwise import applies
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.mma import Mma
from kt.transpiler.ops.views import Permute, Reshape, View
from kt.transpiler.passes.loop_utils import runs_every_iteration
from kt.transpiler.schedule import AsyncLoad, Handover

TMA_BOX_LIMIT = 256
_MAX_SIDE_BYTES = 4096

_REPEATABLE = Expression | Load | Gather | Region | Jump  # by any thread, with no help from the others


def row_suits_pipeline(row_bytes: int) -> bool:
    return row_bytes >= SWIZZLES[-1] and row_bytes % VECTOR_BYTES == 0


def row_axis(long_axis: int) -> int:
    """The axis that counts as the other one of a tile that is a single row or column."""
    return long_axis - 1 if long_axis else 1


def tma_box_rows(rows: int, halved: bool = False) -> int | None:
    """The rows of the largest boxes that make up a tile. With `halved` there are two, if those are whole atoms."""
    whole = [rows] if rows <= TMA_BOX_LIMIT else []
    parts = [n for n in range(TMA_BOX_LIMIT, 0, -ATOM_ROWS) if rows % n == 0 and n < rows]
    halves = [rows // 2] * (halved and rows // 2 in parts and rows % 2 == 0)
    return next(iter(halves + whole + parts), None)


class AsyncLoads:
    def __init__(self, kernel: KernelIR, *, with_tma: bool) -> None:
        self._kernel, self._with_tma = kernel, with_tma
        self._paths, self._users = enclosing(kernel.body), kernel.body.users()
        self._positions = {op: position for position, op in enumerate(kernel.body.walk())}
        self._dependences, self._effects = Dependences(kernel.body), EffectAnalysis(kernel)
        loops = {self._loop_of(op) for op in self._paths if isinstance(op, Mma | MmaInstruction)}
        self._mma_loops = loops.difference(*(self._paths[loop] for loop in loops if loop))  # the innermost ones
        self._find_boxes = BoxFinder(kernel.body)
        self._iteration = functools.cache(_IterationDependences)
        self._is_consumers = functools.cache(self._only_consumers_can_run)
        # `select_mmas` asks while it changes the kernel, so the answers are found now.
        self._found = {op: self._find(op) for op in self._positions}

    def _find(self, op: Op) -> AsyncLoad | None:
        if not isinstance(op, Load | Gather) or not op.pads_with_zeros:
            return None
        shape, spec, pattern = op.result.shape, op.array.spec, op.pattern
        long_axes = _long_axes(op)
        if isinstance(op, Load) and long_axes == [pattern.axis] and len(shape) > 1 and self._is_operand(op.result):
            long_axes.append(row_axis(long_axes[0]))
        if len(long_axes) != 2 or pattern.axis is None or pattern.longest * spec.dtype.itemsize < VECTOR_BYTES:
            return None
        row_bytes = shape[pattern.axis] * spec.dtype.itemsize
        if not row_suits_pipeline(row_bytes):
            return None
        axes, loop = (sum(long_axes) - pattern.axis, pattern.axis), self._loop_of(op)
        # TMA would fill the rest of a box from the next tile.
        if row_bytes % SWIZZLES[-1] == 0 and (load := self._by_tma(op, axes)):
            rounded = (tile for user in self._users[op.result] for tile in user.results if applies(tile, ROUND))
            return replace(load, tile=next(rounded, op.result))
        return AsyncLoad(op, axes, CopyKind.CP_ASYNC, loop, op.result) if self._can_prefetch(op) else None

    def _is_operand(self, tile: Value) -> bool:
        """Whether an MMA takes the tile as it is."""
        return any(
            self._is_operand(op.result)
            if isinstance(op, Permute | Reshape)
            else isinstance(op, StoreToSmem) or (isinstance(op, Mma) and tile is not op.acc)
            for op in self._users[tile]
        )

    def of(self, tile: Value) -> AsyncLoad | None:
        """The load that brings a tile just as it is."""
        op = load_behind(tile)
        load = self._found.get(op) if op else None
        return load if load and load.tile is tile else None

    def behind(self, operand: Value, mma: Op) -> list[AsyncLoad]:
        """The loads of the MMA's own loop that an operand is computed from, element by element."""
        found, seen, pending = [], set(), [operand]
        loop = self._loop_of(mma)
        while pending and loop:
            value = pending.pop()
            if value in seen or not value.is_distributed or value.op is None or self._loop_of(value.op) is not loop:
                continue
            seen.add(value)
            if isinstance(value.op, Expression):
                pending += value.op.operands()
            elif load := self._found.get(value.op):
                found.append(load)
            elif isinstance(value.op, Gather):  # a look-up in a table
                pending += value.op.addressing
        return found

    def on_the_side(self, op: Op) -> AsyncLoad | None:
        """A load of a vector or a small matrix in a loop of MMAs, if TMA can bring it as one box."""
        if not isinstance(op, Load) or not op.pads_with_zeros or self._loop_of(op) not in self._mma_loops:
            return None
        tile, columns = op.result.tile, op.pattern.axis
        if columns is None or tile.shape[columns] * tile.dtype.itemsize % VECTOR_BYTES:
            return None
        axes = (*(axis for axis in _long_axes(op) if axis != columns), columns)
        is_small = max(tile.shape) <= TMA_BOX_LIMIT and tile.size * tile.dtype.itemsize <= _MAX_SIDE_BYTES
        return self._by_tma(op, axes) if is_small and len(axes) <= 2 else None

    def needed_by(self, loads: Iterable[Op]) -> set[Node]:
        """Some loads, and all that places them."""
        return self._dependences.slice(loads)

    def _loop_of(self, op: Op) -> Op | None:
        return next((each for each in reversed(self._paths.get(op, ())) if isinstance(each, Loop)), None)

    # TMA

    def _by_tma(self, op: Load | Gather, axes: tuple[int, ...]) -> AsyncLoad | None:
        if not (self._with_tma and op.allow_tma):
            return None
        load = AsyncLoad(op, axes, CopyKind.TMA, self._loop_of(op), op.result)
        rows, own = load.matrix[0], set[Op]([op])
        if isinstance(op, Gather):
            if not (boxes := self._find_boxes(op, axes)) or not self._can_repeat_at(op, boxes.indexing):
                return None
            load, rows, axes, own = replace(load, boxes=boxes), boxes.rows, boxes.axes, own | boxes.indexing
        if not (tma_box_rows(rows) and has_tensor_map(self._kernel, op.array, axes, may_clip=isinstance(op, Load))):
            return None
        handovers = self._handovers(op, own)
        return None if handovers is None else replace(load, handovers=handovers)

    def by_copiers(self, load: AsyncLoad) -> AsyncLoad | None:
        """A gather for the producer's stages, if other threads than the consumers can find its indices alone."""
        if not isinstance(load.op, Gather):
            return None
        indexing = self._find_boxes.of_vectors(load.op, load.axes[-1])
        if any(isinstance(op, Load | Gather) and len(_long_axes(op)) > 1 for op in indexing or ()):
            return None
        if not indexing or not self._can_repeat_at(load.op, indexing):
            return None
        if self._handovers(load.op, {load.op, *indexing}) != ():
            return None
        return replace(load, copy_kind=CopyKind.TMA, span=self._find_boxes.span_of(load.op, load.axes[-1]))

    def _can_repeat_at(self, load: Op, ops: Iterable[Op]) -> bool:
        """Whether they would give the same where the producer starts a load."""
        before = self._effects.before(load)
        return all(not self._effects.may_be_overwritten(op) and self._effects.can_move(op, before) for op in ops)

    def _handovers(self, load: Op, own: Container[Op]) -> tuple[Handover, ...] | None:
        """Where the producer must wait for the consumers, or None if it would wait in every iteration of MMAs.

        It does the load's `own` operations in its own way.
        """

        def is_given(op: Op) -> bool:
            return op not in own and self._is_consumers(op)

        needed = self._dependences.slice([load], is_given)
        values = [n for n in needed if isinstance(n, Value) and n.op and is_given(n.op)]
        found = [Handover(value.op, value) for value in sorted(values, key=hash) if value.op]
        if not self._effects.can_move(load, self._effects.before(load)):
            found += map(Handover, self._last_obstacles(self._kernel.body, load))
        is_rare = all(self._mma_loops.isdisjoint(self._paths[each.after]) for each in found)
        return tuple(found) if is_rare and all(isinstance(value.type, TileType) for value in values) else None

    def _only_consumers_can_run(self, op: Op) -> bool:
        """The producer is one thread, and the consumers do not wait for the scalars that it reads."""
        if isinstance(op, Call):
            return any(self._is_consumers(inner) for inner in op.body.walk() if inner.results)
        if isinstance(op, Region | Jump):
            return False
        if not isinstance(op, _REPEATABLE) or any(value.is_distributed for value in (*op.operands(), *op.results)):
            return True
        return self._effects.may_be_overwritten(op) or not self._effects.can_move(op, self._effects.before(op))

    def _last_obstacles(self, block: Block, load: Op) -> Iterator[Op]:
        """On each path to the load, the last operation that it may not run ahead of."""
        outermost = next((each for each in self._paths[load] if isinstance(each, Loop)), load)
        last: Op | None = None
        for op in block.ops:
            if op is load or op in self._paths[load] or escapes(op):
                yield from [last] if last else ()
                last = None
                for inner in op.blocks():
                    yield from self._last_obstacles(inner, load)
            elif self._positions[op] < self._positions[load] or outermost in self._paths[op]:
                last = last if self._effects.can_move(load, self._effects.of([op])) else op

    # cp.async

    def _can_prefetch(self, op: Load | Gather) -> bool:
        """Whether a later iteration's address, and any condition round the load, follow from the loop's counter."""
        loop = self._loop_of(op)
        if not (isinstance(loop, For) and loop in self._mma_loops):
            return False
        if not all(isinstance(each, If) for each in self._paths[op][len(self._paths[loop]) + 1 :]):
            return False
        needed = self._iteration(loop.body).slice([op])
        ops = [n for n in needed if isinstance(n, Op)]
        if not needed.isdisjoint(loop.carried) or not all(isinstance(n, _REPEATABLE) for n in ops):
            return False
        # For an iteration that never comes, a search might not end, and an address might be wild.
        if any(isinstance(n, Loop) for n in ops) or (any(map(may_trap, ops)) and not runs_every_iteration(loop)):
            return False
        if any(n is not op and isinstance(n, Load | Gather) and len(_long_axes(n)) == 2 for n in ops):
            return False  # that one may get a pipeline too, which has its tile only when its iteration comes
        return all(self._effects.can_move(n, self._effects.of([loop])) for n in ops if not n.blocks())


def before_first_use(load: Op, ops: list[Op]) -> list[Op]:
    """Those of a block's `ops` that come before the first that needs the elements of a load's tile."""
    tiles = {load.result}
    for place, op in enumerate(ops):
        if not tiles.isdisjoint(inputs_of(op)):
            if not isinstance(op, View):
                return ops[:place]
            tiles.add(op.result)
    return ops[:-1]


def _long_axes(op: Load | Gather) -> list[int]:
    return [axis for axis, extent in enumerate(op.result.shape) if extent > 1]


class _IterationDependences(Dependences):
    def _add(self, op: Op) -> None:
        if not (isinstance(op, Jump) and op.target is None):
            super()._add(op)


def slice_of_iteration(body: Block, roots: list[Op]) -> set[Node]:
    """What `roots` need within one iteration of a loop, supposing that nothing ends the iteration before them."""
    return _IterationDependences(body).slice(roots)
