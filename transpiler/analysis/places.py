"""The places at which the parted lanes of a warp meet, numbered so that they can tell how they stand to each other.

                            order   mirrored   first
    if a:   A                 0        1         0
    else:   B                 1        0         1
    if b:   C                 2        2         2
    (rejoin)                  3        3         0
    sync()

`order` counts the first arm of an `if` first, and `mirrored` the second. So a lane can get from one place to another
only if both numbers grow: from A to C, but not to B. An arm that jumps away comes, in `order`, where it jumps to.
`first` is where the place's own branch starts: lanes from there on are bound to come, while those at A may skip C.

Besides the operations, the places are those where a lane could otherwise keep the rest waiting: before anything else
that may wait, and at the end of a loop's iteration.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from kt.transpiler.analysis.effects import may_acquire
from kt.transpiler.analysis.warp_uniformity import WarpUniformity
from kt.transpiler.ir.control import For, If, Jump, Loop, Region, To, While, enclosing, ending, escapes, jumps_to
from kt.transpiler.ir.core import Block, Op
from kt.transpiler.simt.meetings import At
from kt.transpiler.simt.warps import Collective, Kind, WarpOp

_Branch = tuple[Block, ...]  # the blocks round a place that some lanes may skip, outermost first


@dataclass(eq=False)
class Place:
    doing: At
    before: list[Op]  # the meeting stands before each of these
    branch: _Branch
    likeness: Hashable = None
    served: list[WarpOp] = field(default_factory=list)  # a run of operations that the same lanes do
    order: int = 0
    mirrored: int = 0
    first: int = 0
    last: int = -1  # for a poll, the end of the branch that holds both it and an earlier like one

    def leads_to(self, other: Place) -> bool:
        return self.order < other.order and self.mirrored < other.mirrored

    def excludes(self, other: Place) -> bool:
        return not (self is other or self.leads_to(other) or other.leads_to(self))

    def shared_branch(self, other: Place) -> _Branch:
        pairs = zip(self.branch, other.branch, strict=False)
        return tuple(mine for mine, theirs in pairs if mine is theirs)


@dataclass
class _Orders:
    plain: list[Place] = field(default_factory=list)
    mirrored: list[Place] = field(default_factory=list)

    def add(self, place: Place) -> Place:
        self.extend([place], [place])
        return place

    def extend(self, plain: Iterable[Place], mirrored: Iterable[Place]) -> None:
        self.plain += plain
        self.mirrored += mirrored


class Places:
    def __init__(self, body: Block, uniformity: WarpUniformity, parted: list[WarpOp], waiting: Iterable[Op]) -> None:
        """`waiting` are the other operations that may wait for lanes of the warp."""
        self._uniformity, self._paths, self._parted = uniformity, enclosing(body), set(parted)
        self._spins = self._find_spins(body)
        self._with_parted, self._with_waiting = self._and_around(parted), self._and_around([*waiting, *self._spins])
        self._homes, self._branches = body.homes(), defaultdict[Hashable, set[Block | None]](set)
        for op in parted:
            self._branches[op.likeness].add(self._innermost_branch(op))
        self._jumping: defaultdict[tuple[Region | None, To], list[Place]] = defaultdict(list)  # by where they jump to
        self._ends: dict[_Branch, Place] = {}
        self.iteration_ends: dict[Place, Loop] = {}

        orders = _Orders()
        self._visit_branch(body, (), orders)
        self.all = orders.plain + self._jumping[None, To.END]
        self._number(orders.mirrored)
        self.operations = [place for place in self.all if place.served]
        self._find_firsts()
        idle = {*self._ends.values()} - self._find_lasts() | self._needless_spins()
        self.all = [place for place in self.all if place not in idle]

    def _and_around(self, ops: Iterable[Op]) -> set[Op]:
        return {each for op in ops for each in (op, *self._paths[op])}

    def _find_spins(self, body: Block) -> set[Op]:
        """The loops that may go on until an atomic finds what another lane has written."""
        users = body.users()
        reads = [op for op in body.walk() if may_acquire(op) and any(users[result] for result in op.results)]
        loops = {op for read in reads for op in self._paths[read] if isinstance(op, Loop)}
        return {op for op in loops if isinstance(op, While) or len(jumps_to(op)) > 1 or escapes(op)}

    def _is_branch(self, region: Op) -> bool:
        """Whether some of the lanes that come to a region may never enter a block of it."""
        if isinstance(region, If | For):
            steering = [region.condition] if isinstance(region, If) else [region.start, region.stop, region.step]
            return any(value in self._uniformity.varying for value in steering)
        return isinstance(region, While) and region.body.ops[0] in self._uniformity.divergent

    def _innermost_branch(self, op: Op) -> Block | None:
        steps = reversed(list(itertools.pairwise((*self._paths[op], op))))
        return next((self._homes[inner] for region, inner in steps if self._is_branch(region)), None)

    @property
    def are_taken_in_turn(self) -> bool:
        """Whether the lanes that have not exited are always at the same place."""
        return len(self.all) == 1 or not any(map(self._parts, self._with_parted))

    def _parts(self, op: Op) -> bool:
        """Whether some lanes may come out of it while others are at an operation inside."""
        if not isinstance(op, Region) or op not in self._with_parted:
            return False
        return self._is_branch(op) or (not isinstance(op, If) and len(jumps_to(op)) > 1)

    def _visit_branch(self, block: Block, branch: _Branch, orders: _Orders) -> None:
        if self._visit(block, branch, orders, is_apart=False) and (jump := ending(block)):
            self._ends[branch] = orders.add(Place(At.REJOIN, [jump], branch))

    def _visit(self, block: Block, branch: _Branch, orders: _Orders, *, is_apart: bool) -> bool:
        """Return whether lanes may get to the end of the block while others are at an earlier place of the branch."""
        run: Place | None = None
        for op in block.ops:
            if is_apart and op in self._with_waiting and op not in self._with_parted:
                orders.add(Place(At.REJOIN, [op], branch))
                is_apart = False
            if isinstance(op, WarpOp) and op in self._parted:
                run = self._serve(op, run, branch, orders)
            elif op in self._spins and op not in self._with_parted:
                orders.add(Place(At.SPIN, [op], branch))
            elif isinstance(op, Region):
                visit = self._visit_if if isinstance(op, If) else self._visit_body
                is_apart = visit(op, branch, orders, is_apart=is_apart) or self._parts(op)
            run = None if isinstance(op, Region) else run
        return is_apart

    def _serve(self, op: WarpOp, run: Place | None, branch: _Branch, orders: _Orders) -> Place | None:
        """An operation shares the meeting of the one before it, if neither has a like one in another branch."""
        doing = At.SYNC if not isinstance(op, Collective) else At.SHUFFLE if op.kind is Kind.SHUFFLE else At.POLL
        is_alone = op.mask is None and len(self._branches[op.likeness]) == 1
        place = run if run and is_alone else orders.add(Place(doing, [op], branch, op.likeness))
        place.served.append(op)
        if place.doing is At.SHUFFLE:
            place.doing = doing
        return place if is_alone else None

    def _visit_if(self, op: Region, branch: _Branch, orders: _Orders, *, is_apart: bool) -> bool:
        if not self._is_branch(op):
            first, second = (self._visit(arm, branch, orders, is_apart=is_apart) for arm in op.blocks())
            return first or second
        staying: list[Place] = []
        for arm in op.blocks():
            self._visit_branch(arm, (*branch, arm), inner := _Orders())
            if goal := self._goal(op, arm):
                self._jumping[goal] += inner.plain
                orders.mirrored += inner.mirrored
            else:
                orders.plain += inner.plain
                staying[:0] = inner.mirrored
        orders.mirrored += staying
        return is_apart

    def _goal(self, op: Region, arm: Block) -> tuple[Region | None, To] | None:
        """The nearest of the points that an arm jumps to, unless a lane can go on from it to what follows the `if`."""
        around = (None, *self._paths[op], op)
        jumps = [each for each in arm.walk() if isinstance(each, Jump) and each.target in around]
        nearest = max(jumps, key=lambda jump: (around.index(jump.target), jump.to is To.NEXT), default=None)
        return None if nearest is None or nearest.target is op else (nearest.target, nearest.to)

    def _visit_body(self, op: Region, branch: _Branch, orders: _Orders, *, is_apart: bool) -> bool:
        (body,) = op.blocks()
        if self._is_branch(op):
            self._visit_branch(body, (*branch, body), orders)
        else:
            is_apart |= self._visit(body, branch, orders, is_apart=is_apart)
        orders.plain += self._jumping[op, To.NEXT]
        if isinstance(op, Loop) and op in self._with_parted:
            repeats: list[Op] = [jump for jump in jumps_to(op) if jump.to is To.NEXT]
            if len(repeats) > 1 or (repeats and any(map(self._parts, body.walk()))):
                self.iteration_ends[orders.add(Place(At.REJOIN, repeats, branch))] = op
        orders.plain += self._jumping[op, To.END]
        return is_apart

    def _number(self, mirrored: list[Place]) -> None:
        for number, (place, counterpart) in enumerate(zip(self.all, mirrored, strict=True)):
            place.order = counterpart.mirrored = number

    def _find_firsts(self) -> None:
        starts: dict[Hashable, int] = {}
        for place in self.all:
            branches = (place.branch[:depth] for depth in range(len(place.branch) + 1))
            for key in (*branches, *self._paths[place.before[0]]):
                starts.setdefault(key, place.order)
            place.first = starts[self.iteration_ends.get(place, place.branch)]

    def _find_lasts(self) -> set[Place]:
        """Return the ends of branches at which the lanes that skip two like polls must show themselves."""
        needed = set()
        for place in (each for each in self.operations if each.doing is At.POLL):
            like = (each for each in self.operations if each.likeness == place.likeness)
            shared = [place.shared_branch(each) for each in like if each.order < place.first and each.leads_to(place)]
            if shared:
                branch = min(shared, key=len)
                place.last = max(each.order for each in self.all if each.branch[: len(branch)] == branch)
                needed |= {self._ends[branch]} if branch in self._ends else set()
        return needed

    def _needless_spins(self) -> set[Place]:
        """A lane stands back before it spins only if it is done with operations, and another branch may not be."""
        needless, kept = set(), list[Place]()
        for place in (each for each in self.all if each.doing is At.SPIN):
            repeats = any(isinstance(op, Loop) and op in self._with_parted for op in self._paths[place.before[0]])
            is_done = not repeats and not any(map(place.leads_to, self.operations))
            if is_done and any(map(place.excludes, self.operations)) and not any(each.leads_to(place) for each in kept):
                kept.append(place)
            else:
                needless.add(place)
        return needless
