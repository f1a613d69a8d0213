"""In checked mode, reports a value that leaves the kernel, or decides its path, and depends on the default padding.

    t = load(x, ...)                t = load(x, ...); t_depends = not present
    u = acc + t            =>       u = acc + t; u_depends = t_depends
    store(y, u)                     check(not u_depends, where inside y); store(y, u)

It runs once reductions skip the absent elements, so what they skip is seen to have no effect. No flag follows a tile
to a thread's own code, by a shared array or `from_tile`: there such elements become NaN or the greatest integer.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable

from kt._core.dtypes import bool_, uint64
from kt.transpiler.analysis.effects import has_side_effect
from kt.transpiler.analysis.uniformity import steering_of
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import Call, Jump, Loop, Region, passed
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import arrays
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.logic import bitwise_not, less, where
from kt.transpiler.ops.memory import Store
from kt.transpiler.ops.printing import Print, PrintTile
from kt.transpiler.ops.shapes import broadcast
from kt.transpiler.padding.dependence import anywhere, both, depends, either, of_places
from kt.transpiler.padding.loads import inside_array, pads_by_default
from kt.transpiler.padding.masks import is_present
from kt.transpiler.padding.rooms import Rooms
from kt.transpiler.simt.checks import CheckTile, Test, check
from kt.transpiler.simt.tiles import FromTile, StoreShared


def report_padding(kernel: KernelIR) -> None:
    if origins := _find_origins(kernel.body):
        _Reporter(kernel, origins).run()


def _find_origins(body: Block) -> dict[Value, frozenset[str]]:
    """The tiles and scalars that padding may reach, with the names of the arrays whose padding it is."""
    origins = {
        op.result: frozenset([op.operands()[0].name or "an array"])
        for op in body.walk()
        if pads_by_default(op) and op.result.is_distributed  # one element outside its array is a fault of its own
    }
    changed = bool(origins)
    while changed:
        changed = False
        for op in itertools.filterfalse(_is_recursive, body.walk()):
            computed = ((result, value) for result in op.results for value in op.operands())
            for result, source in passed(op) if isinstance(op, Region | Jump | FromTile) else computed:
                known = origins.get(result, frozenset())
                if isinstance(result.type, TileType) and not known.issuperset(origins.get(source, ())):
                    origins[result], changed = known | origins[source], True
    return origins


def _is_recursive(op: Op) -> bool:
    """The levels of such a call share one signature, with no room for flags. So its arguments are tested."""
    return isinstance(op, Call) and bool(op.recursions())


class _Reporter:
    def __init__(self, kernel: KernelIR, origins: dict[Value, frozenset[str]]) -> None:
        self._kernel, self._origins, self._rooms = kernel, origins, Rooms()
        self._flags: dict[Value, Value] = {}

    def run(self) -> None:
        regions = [op for op in self._kernel.body.walk() if isinstance(op, Region)]
        parameters = {block: self._slots(block.parameters) for op in regions for block in op.blocks()}
        results = {op: self._slots(op.results) for op in regions}
        self._visit(self._kernel.body)
        for block, slots in parameters.items():
            block.parameters += slots
        for op, slots in results.items():
            op.set_results([*op.results, *slots])

    def _slots(self, values: list[Value]) -> list[Value]:
        reached = [value for value in values if value in self._origins]
        self._flags.update({v: Value(TileType(bool_, v.shape), f"{v.name or 'value'}_has_padding") for v in reached})
        return [self._flags[value] for value in reached]

    def _visit(self, block: Block) -> None:
        ops: list[Op] = []
        with self._rooms.scope():
            for op in block.ops:
                with building(self._kernel, op) as before:
                    self._test(op)
                for nested in op.blocks():
                    self._visit(nested)
                with building(self._kernel, op) as after:
                    self._follow(op)
                ops += [*before, op, *after]
        block.ops = ops

    def _follow(self, op: Op) -> None:
        reached = [] if isinstance(op, Region) else [result for result in op.results if result in self._origins]
        if not reached:
            return
        flags = [depends(op, self._flags)] if any(value in self._flags for value in op.operands()) else []
        if pads_by_default(op):
            flags.append(bitwise_not(is_present(inside_array(op, self._rooms), op.result.shape, self._rooms)))
        self._flags.update((result, broadcast(either(flags), result.shape)) for result in reached)

    def _hand_on(self, pairs: Iterable[tuple[Value, Value]]) -> tuple[Value, ...]:
        return tuple(
            broadcast(either([self._flags.get(source)]), to.shape) for to, source in pairs if to in self._flags
        )

    def _test(self, op: Op) -> None:
        if isinstance(op, Region | Jump):
            self._test_control(op)
            return
        reached = [value for value in op.operands() if value in self._flags]
        if not reached or isinstance(op, Print | PrintTile):
            return
        if isinstance(op, CheckTile):  # a divisor of zero in the padding is no fault, unless the quotient is used
            op.mask = broadcast(both(bitwise_not(either(map(self._flags.get, reached))), op.mask), op.shape)
        elif isinstance(op, StoreShared | FromTile) and op.tile in reached:
            poison = math.nan if op.tile.dtype.is_float else op.tile.dtype.limits[1]
            op.tile = where(self._flags[op.tile], cast(poison, op.tile.dtype), op.tile)
        elif isinstance(op, Store):
            inside = is_present(inside_array(op, self._rooms), op.tile.shape, self._rooms)
            written = both(either([self._flags.get(op.tile)]), inside)
            self._report(either([written, *map(self._flags.get, op.index)]), reached)
        elif isinstance(op, Indexed) and has_side_effect(op):
            values = [self._flags[value] for value in reached if value not in (*op.indices, op.mask)]
            self._report(either([of_places(op, self._flags), both(either(values), _is_accessed(op))]), reached)
        elif has_side_effect(op) or not all(isinstance(result.type, TileType) for result in op.results):
            self._report(either(anywhere(self._flags[value]) for value in reached), reached)

    def _test_control(self, op: Region | Jump) -> None:
        tested = op.operands() if _is_recursive(op) else steering_of(op)
        if reached := [value for value in tested if value in self._flags]:
            self._report(either(map(self._flags.get, reached)), reached)
        if isinstance(op, Jump):
            op.values += self._hand_on(op.merges())
        elif isinstance(op, Loop):
            op.initial += self._hand_on(zip(op.carried, op.initial, strict=True))
        elif isinstance(op, Call):
            op.arguments += self._hand_on(passed(op))

    def _report(self, flag: Value, values: Iterable[Value]) -> None:
        names = sorted(frozenset().union(*(self._origins[value] for value in values)))
        check(Test("padding", " or ".join(f"`{name}`" for name in names)), None, [bitwise_not(flag)])


def _is_accessed(op: Indexed) -> Value | None:
    tests = [less(cast(i, uint64), cast(arrays.extent(op.array, axis), uint64)) for axis, i in enumerate(op.indices)]
    return functools.reduce(lambda mask, test: both(test, mask), tests, op.mask)
