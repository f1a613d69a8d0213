"""Gives each warp operation that only some lanes may reach the mask of those that do.

if i < n:                       if i < n:
    s = warp_sum(v)       =>        s = warp_sum(v, mask=meet(0))
sync()                          meet(1)
                                sync()

A GPU does not say which lanes have taken a branch, and lanes at two different calls would take each other for partners.
So the lanes find out at `kt::meet`, where those that are furthest behind in the program go first. The lanes that pass
an operation by must then come to some later meeting, or exit, before they wait for the others in any other way.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from kt._dtypes import bool_, int32, uint32
from kt.transpiler.analysis.warp_uniformity import WarpUniformity
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import If, Loop, Region, To, enclosing, jumps_to
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.printing import assert_
from kt.transpiler.passes.convergence import needs_the_block
from kt.transpiler.simt.warps import Collective, Kind, SyncWarp, WarpOp

_IN_BOTH_ARMS = (
    "the lanes of a warp reach this operation in two arms of an `if`. Move it after the `if`, or give each arm a mask"
)


def insert_meetings(kernel: Kernel) -> None:
    ops = [op for op in kernel.body.walk() if isinstance(op, WarpOp) and op.waits and op.mask is None]
    if ops and kernel.options.block:
        uniformity = WarpUniformity(kernel.body, kernel.options.block)
        if parted := [op for op in ops if op in uniformity.divergent]:
            _Meetings(kernel, uniformity, parted).insert()


class _Meetings:
    """A meeting stands before an operation, at the start of each trip of a loop, or after a region."""

    def __init__(self, kernel: Kernel, uniformity: WarpUniformity, parted: list[WarpOp]) -> None:
        self._kernel, self._uniformity, self._parted = kernel, uniformity, dict.fromkeys(parted)
        self._paths = enclosing(kernel.body)
        around = dict.fromkeys(region for op in parted for region in self._paths[op] if isinstance(region, Region))
        self._loops = {op for op in around if isinstance(op, Loop) and self._may_mix_trips(op)}
        self._rejoins = {op for op in around if self._must_rejoin(op)}
        self._partners: dict[Op, Op] = {}  # of an operation or a loop in a later arm: its like in the first
        for block in kernel.body.walk_blocks():
            self._pair_arms(block)
        self._paired = {*self._partners, *self._partners.values()}
        self._places: dict[tuple[Op, bool], int] = {}  # by an operation, and whether the place is after it
        self._number(kernel.body)

    def _may_mix_trips(self, loop: Loop) -> bool:
        """Whether a lane could skip an operation on one trip, and on the next find others still there."""
        inside = [op for op in loop.walk() if op in self._parted]
        return sum(jump.to is To.NEXT for jump in jumps_to(loop)) > 1 or not set(inside) <= set(loop.body.ops)

    def _must_rejoin(self, region: Region) -> bool:
        """Whether lanes leave a region apart, and may then wait for each other at something that is no meeting."""
        jumps, divergent = jumps_to(region), self._uniformity.divergent
        if region is self._kernel.body.block_of(region).ops[-1] or (isinstance(region, If) and len(jumps) < 2):
            return False
        if isinstance(region, If):
            parts = region.condition in self._uniformity.varying
        else:
            parts = isinstance(region, Loop) or jumps != region.blocks()[0].ops[-1:]
        if not (parts and any(jump in divergent for jump in jumps)):
            return False
        ops = list(self._kernel.body.walk())
        outermost = next((each for each in self._paths[region] if isinstance(each, Loop)), None)
        later = ops[ops.index(outermost) :] if outermost else ops[ops.index(region) + len(list(region.walk())) :]
        return any(
            op not in self._parted and (op.waits if isinstance(op, WarpOp) else needs_the_block(op)) for op in later
        )

    def _pair_arms(self, block: Block) -> None:
        """As in CUDA, like operations in the two arms of an `if` meet. After an early exit, the rest is an arm."""
        for place, op in enumerate(block.ops):
            if isinstance(op, If) and op.condition in self._uniformity.varying:
                first, second = (list(self._meeting_in(arm.ops)) for arm in op.blocks())
                if len(jumps_to(op)) == 1:
                    first, second = first + second, list(self._meeting_in(block.ops[place + 1 :]))
                for a, b in itertools.takewhile(lambda pair: self._are_alike(*pair), zip(first, second, strict=False)):
                    self._partners.setdefault(b, self._partners.get(a, a))

    def _are_alike(self, a: Op, b: Op) -> bool:
        """Two loops share their places only if they share all of them, or a next trip could come before one."""
        if isinstance(a, Loop) and isinstance(b, Loop):
            first, second = (list(self._meeting_in(loop.body.ops)) for loop in (a, b))
            has_others = any(not self._rejoins.isdisjoint(loop.body.walk()) for loop in (a, b))
            return len(first) == len(second) and not has_others and all(map(self._are_alike, first, second))
        if isinstance(a, Collective) and isinstance(b, Collective):
            return a.function == b.function and a.inputs[0].dtype.bitwidth == b.inputs[0].dtype.bitwidth
        return isinstance(a, SyncWarp) and isinstance(b, SyncWarp)

    def _meeting_in(self, ops: list[Op]) -> Iterator[Op]:
        return (op for op in Block([], ops).walk() if op in self._parted or op in self._loops)

    def _number(self, block: Block) -> None:
        """The start of a loop's next trip comes after all of its body."""
        previous: Op | None = None  # no lane can have left since this operation's meeting
        for op in block.ops:
            for inner in op.blocks():
                self._number(inner)
            if op in self._loops or (op in self._parted and (previous is None or op in self._paired)):
                self._places[op, False] = len(self._places)
            if op in self._rejoins:
                self._places[op, True] = len(self._places)
            if op in self._parted or isinstance(op, Region):
                previous = None if isinstance(op, Region) or op in self._paired else op

    def insert(self) -> None:
        for block in list(self._kernel.body.walk_blocks()):
            ops, lanes = list[Op](), None
            for op in block.ops:
                with building(self._kernel, op) as before:
                    if isinstance(op, WarpOp) and op in self._parted:
                        op.mask = lanes = self._meet_at(op) if (op, False) in self._places else lanes
                        op.has_met = True
                ops += [*before, op]
                if isinstance(op, Loop) and op in self._loops:
                    op.body.ops[:0] = self._waiting(op, self._partners.get(op, op), after=False)
                ops += self._waiting(op, op, after=True) if op in self._rejoins else []
            block.ops = ops

    def _meet_at(self, op: WarpOp) -> Value:
        place = self._places[self._partners.get(op, op), False]
        lanes = _meet(place) if len(self._places) > 1 else build(Collective("live_lanes", Kind.MEETING, (), uint32))
        lanes.name = "lanes"
        if op in self._paired and isinstance(op, Collective) and op.kind is not Kind.SHUFFLE:
            # It could mean the lanes of one arm or those of both.
            arm = constant(self._places[op, False], int32)
            assert_(build(Collective("match_all", Kind.AGREED, (arm,), bool_, mask=lanes, has_met=True)), _IN_BOTH_ARMS)
        return lanes

    def _waiting(self, origin: Op, key: Op, *, after: bool) -> list[Op]:
        with building(self._kernel, origin) as ops:
            _meet(self._places[key, after])
        return ops


def _meet(place: int) -> Value:
    return build(Collective("meet", Kind.MEETING, (constant(place, int32),), uint32))
