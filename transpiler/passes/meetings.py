"""Gives each warp operation that only some lanes may reach the mask of those that do it together.

if i < n:                       if i < n:
    s = warp_sum(v)       =>        s = warp_sum(v, mask=meet(0))
sync()                          meet(1)
                                sync()

A GPU does not say which lanes have taken a branch, and a full mask would wait for those that have not. So the lanes
find out at `kt::meet`, where each says at which of the places of `analysis/places.py` it is. Which calls meet each
other is decided there, at run time, as it is by the hardware.
"""

from __future__ import annotations

from collections import defaultdict

from kt.transpiler.analysis.places import Place, Places
from kt.transpiler.analysis.warp_uniformity import WarpUniformity
from kt.transpiler.extern.calls import ForeignCall
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import capture_call_arguments
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.logic import not_equal
from kt.transpiler.ops.printing import assert_
from kt.transpiler.passes.convergence import needs_the_block
from kt.transpiler.simt.barriers import Sync
from kt.transpiler.simt.meetings import At, ForgetMeetings, Meeting, MeetingAtPlace, MeetingInOrder, StartMeetings
from kt.transpiler.simt.warps import WarpOp

_TWO_READINGS = (
    "this warp operation could be meant for the lanes that reach it, or to meet a like one that other lanes do at"
    " another time. Move it out of its `if`, so that all lanes do it together"
)
_NOT_ALL_OF_MASK = "the mask of this warp operation names lanes that do not come to it"


def insert_meetings(kernel: KernelIR) -> None:
    ops = [op for op in kernel.body.walk() if isinstance(op, WarpOp) and op.waits]
    if kernel.options.block and any(op.mask is None for op in ops):
        uniformity = WarpUniformity(kernel.body, kernel.options.block)
        parted = [op for op in ops if op in uniformity.divergent]
        if any(op.mask is None for op in parted):
            parted = _needing_meetings(Places(kernel.body, uniformity, parted, ()))
            waiting = set(filter(_may_wait, kernel.body.walk())).difference(parted)
            _Meetings(kernel, uniformity, Places(kernel.body, uniformity, parted, waiting)).insert()


def _may_wait(op: Op) -> bool:
    return op.waits if isinstance(op, WarpOp) else isinstance(op, ForeignCall) or needs_the_block(op)


def _needing_meetings(places: Places) -> list[WarpOp]:
    """An operation with a mask needs one only if some of its lanes could be held up at another meeting."""
    unmasked = [place for place in places.operations if place.served[0].mask is None]

    def is_beside(place: Place, other: Place) -> bool:
        return place.excludes(other) or place.shared_branch(other) not in (place.branch, other.branch)

    entangled = {
        place.likeness
        for place in places.operations
        if place.served[0].mask and (place.served[0].names_all_lanes or any(is_beside(place, p) for p in unmasked))
    }
    return [op for place in places.operations for op in place.served if op.mask is None or op.likeness in entangled]


class _Meetings:
    def __init__(self, kernel: KernelIR, uniformity: WarpUniformity, places: Places) -> None:
        self._kernel, self._uniformity, self._places = kernel, uniformity, places
        likenesses = dict.fromkeys(place.likeness for place in places.operations)
        self._kinds = {likeness: kind for kind, likeness in enumerate(likenesses, 1)}
        self._are_together = places.are_taken_in_turn
        self._past: Value | None = None

    def _has_choices(self) -> bool:
        """Whether it may be wrong to let the earliest lanes go first."""
        places = self._places
        has_like = len(self._kinds) < len(places.operations) and not self._are_together
        has_masks = any(place.served[0].mask for place in places.operations)
        return (
            has_like or has_masks or bool(places.iteration_ends) or any(place.doing is At.SPIN for place in places.all)
        )

    def insert(self) -> None:
        body, before = self._kernel.body, defaultdict[Op, list[Op]](list)
        if self._has_choices():
            with building(self._kernel, body.ops[0]) as ops:
                self._past = build(StartMeetings())
                self._past.name = "meetings"
            before[body.ops[0]] += ops
        forgetting = list(filter(self._settles, body.walk()))
        for place in self._places.all:
            for op in place.before:
                with building(self._kernel, op) as ops:
                    self._meet(place)
                before[op] += ops
        for op in forgetting:
            if self._past:
                before[op].append(ForgetMeetings(self._past).at(op))
        for block in list(body.walk_blocks()):
            block.ops = [each for op in block.ops for each in (*before.get(op, ()), op)]
        capture_call_arguments(body)

    def _settles(self, op: Op) -> bool:
        """Whether even CUDA would let no operation before this one meet one after it."""
        is_unlike = isinstance(op, WarpOp) and op.waits and op.mask is None and op.likeness not in self._kinds
        return (is_unlike or isinstance(op, Sync)) and op not in self._uniformity.divergent

    def _meet(self, place: Place) -> None:
        mask = place.served[0].mask if place.served else None
        if self._past:
            numbers = (self._kinds.get(place.likeness, 0), place.order, place.mirrored, place.first, place.last)
            lanes = build(MeetingAtPlace(self._past, place.doing, numbers, mask))
            if place.served:
                assert_(not_equal(lanes, 0), _NOT_ALL_OF_MASK if mask else _TWO_READINGS)
        else:
            lanes = build(Meeting() if self._are_together else MeetingInOrder(place.order))
        lanes.name = "lanes"
        for op in place.served:
            op.mask, op.has_met = lanes, True
