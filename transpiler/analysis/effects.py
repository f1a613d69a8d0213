"""The one reader of operations' effects: what may alias, move, or run where the program would not run it.

Passes ask the questions here and in `races.py`, and never look at an effect themselves. So a new operation that
declares its effects is safe in every pass, and a rule of the memory model stands in one place.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable

from kt._core.errors import TileInternalError
from kt.transpiler.ir.control import Jump, Loop, Region, enclosing
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import SHARED_PROXY_FENCE, Agent, Effect, Kind, Queue, Resource
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.printer import op_name
from kt.transpiler.ir.smem import SCRATCH, Buffer
from kt.transpiler.ir.types import ArrayType

_ORDERINGS = (Kind.ACQUIRE, Kind.RELEASE)
_ALL_MEMORY = (Resource.GRID, Resource.OUTSIDERS)

Summary = frozenset[Effect]  # of several operations


def is_global(resource: Hashable) -> bool:
    return isinstance(resource, int) or resource is Resource.UNKNOWN


def has_side_effect(op: Op) -> bool:
    """Whether it does anything but give its results. What is nested in it does not count."""
    if not op.results and not isinstance(op, Region | Jump):
        return True
    return any(
        e.kind in _ORDERINGS or (e.kind is Kind.WRITE and not isinstance(e.resource, Buffer)) for e in op.effects()
    )


def must_stay(op: Op) -> bool:
    """Whether it must run even if nothing uses its results."""
    return has_side_effect(op) or any(effect.kind is Kind.MAY_NOT_END for effect in op.effects())


def may_trap(op: Op) -> bool:
    """Whether it may fault or not end, on operands that the program would not give it."""
    return any(effect.kind in (Kind.MAY_TRAP, Kind.MAY_NOT_END) for effect in op.effects())


def may_stop(op: Op) -> bool:
    """Whether a test or an endless loop in it may keep the program from what follows."""
    effects = [effect for each in op.walk() if may_trap(each) for effect in each.effects()]
    return any(effect.kind is Kind.MAY_NOT_END or effect.resource is Resource.HOST for effect in effects)


def prints(op: Op) -> bool:
    """Whether the host hears of it even when nothing fails."""
    return not may_trap(op) and any(effect.resource is Resource.HOST for effect in op.effects())


def is_barrier(op: Op) -> bool:
    return any(effect.kind is Kind.BARRIER for effect in op.effects())


def waits_for_lanes(op: Op) -> bool:
    return any(effect.resource is Resource.LANES for effect in op.effects())


def _is_array_access(effect: Effect) -> bool:
    """Whether it reads or writes an array that other threads can reach."""
    is_private = effect.resource in (Resource.LOCAL, Resource.HOST, Resource.LANES)
    return effect.kind in (Kind.READ, Kind.WRITE) and not is_private and not isinstance(effect.resource, Buffer)


def writes_for_others(op: Op) -> bool:
    """Whether it writes a global or a shared array."""
    return any(effect.kind is Kind.WRITE and _is_array_access(effect) for effect in op.effects())


def depends_on_block(op: Op) -> bool:
    """Whether memory may give it other results in another block, for the same operands and with no race."""
    return any(_is_array_access(e) and (e.kind is Kind.WRITE or not is_global(e.resource)) for e in op.effects())


def can_speculate(op: Op) -> bool:
    """Whether it can run where the program would not run it, as for a later iteration or for another block."""
    return not any(map(may_trap, op.walk()))


def _orders(effects: Iterable[Effect], kind: Kind) -> bool:
    return any(effect.kind is kind and effect.resource in _ALL_MEMORY for effect in effects)


def may_acquire(what: Op | Summary) -> bool:
    """Whether later accesses may count on other blocks' writes."""
    return _orders(what.effects() if isinstance(what, Op) else what, Kind.ACQUIRE)


def may_release(what: Op | Summary) -> bool:
    """Whether other blocks may count on the earlier accesses being done."""
    return _orders(what.effects() if isinstance(what, Op) else what, Kind.RELEASE)


def unfenced_after(op: Op, before: frozenset[Hashable]) -> frozenset[Hashable]:
    """The queues whose memory the threads have read since their last proxy fence, given those `before` it."""
    for effect in op.effects():
        if effect is SHARED_PROXY_FENCE:
            before = frozenset()
        elif effect.kind is Kind.READ and effect.agent is Agent.THREADS and isinstance(effect.resource, Queue):
            before |= {effect.resource}
    return before


def touches_global_memory(op: Op) -> bool:
    return any(is_global(effect.resource) for effect in op.effects())


def touches_memory_or_waits(op: Op) -> bool:
    effects = op.effects()
    return any(e.kind is not Kind.MAY_TRAP and e.resource is not Resource.HOST for e in effects) and not op.blocks()


class EffectAnalysis:
    """Answers for a kernel as it stands. A pass that adds or removes effects makes a new one."""

    def __init__(self, kernel: KernelIR) -> None:
        self._kernel = kernel
        self._summaries: dict[Op, Summary] = {}

    # Aliasing and motion

    def may_alias(self, a: Hashable, b: Hashable) -> bool:
        if is_global(a) and is_global(b):
            return a == b or not self._kernel.signature.disjoint
        places = self._kernel.smem.places if self._kernel.smem else {}
        return a == b or (a in places and places[a] is places.get(b))

    def can_move(self, op: Op, across: Summary, *, later: bool = False) -> bool:
        """Whether `op` can run before operations that came before it, or `later` than those that came after it."""
        pairs = ((own, other) if later else (other, own) for own in self.of([op]) for other in across)
        return not any(self._must_precede(*pair) for pair in pairs)

    def moved(
        self, ops: Iterable[Op], across: Summary, mapping: dict[Value, Value], *, later: bool = False
    ) -> list[Op]:
        """Return clones of `ops` for another point in the program. Every pass that moves effects gets them here."""
        across = frozenset(e for e in across if e.resource is not SCRATCH)  # which holds nothing between operations
        for op in (ops := list(ops)):
            if not self.can_move(op, across, later=later):
                raise TileInternalError(f"`{op_name(op)}` would move past something that it depends on", op.location)
        return [op.clone(mapping) for op in ops]

    def _must_precede(self, first: Effect, second: Effect) -> bool:
        if first.kind is Kind.ACQUIRE and first.resource in _ALL_MEMORY:
            return is_global(second.resource) or second.resource in _ALL_MEMORY
        if second.kind is Kind.RELEASE and second.resource in _ALL_MEMORY:
            return is_global(first.resource) or first.resource in _ALL_MEMORY
        if isinstance(first.resource, Queue | None) or first.kind is second.kind is Kind.READ:
            return False
        return self.may_alias(first.resource, second.resource)

    def conflicts(self, op: Op, others: Summary, *, across_blocks: bool = False) -> bool:
        """Whether it matters if a thread does `op` before or after other threads have these effects."""
        return any(Kind.WRITE in kinds for kinds in self._meetings(op, others, across_blocks))

    def reads_from(self, op: Op, others: Summary, *, across_blocks: bool = False) -> bool:
        """Whether `op` may read what other threads write by these effects."""
        return (Kind.READ, Kind.WRITE) in self._meetings(op, others, across_blocks)

    def _meetings(self, op: Op, others: Summary, across_blocks: bool) -> set[tuple[Kind, Kind]]:
        own = [e for e in self._own(op) if _is_array_access(e) and (is_global(e.resource) or not across_blocks)]
        pairs = ((a, b) for a in own for b in others if _is_array_access(b))
        return {(a.kind, b.kind) for a, b in pairs if self.may_alias(a.resource, b.resource)}

    # What operations do

    def of_each(self, ops: Iterable[Op]) -> Summary:
        """The effects of some operations, but not of what is nested in them."""
        return frozenset().union(*map(self._own, ops))

    def of(self, ops: Iterable[Op]) -> Summary:
        """The effects of some operations, and of all that is nested in them."""
        return frozenset().union(*map(self._summary, ops))

    def _summary(self, op: Op) -> Summary:
        if op not in self._summaries:
            self._summaries[op] = self._own(op) | self.of(inner for block in op.blocks() for inner in block.ops)
        return self._summaries[op]

    def _own(self, op: Op) -> Summary:
        return frozenset(e for e in op.effects() if not e.by_result or any(self._users[v] for v in op.results))

    def before(self, op: Op) -> Summary:
        """The effects of all that can run before `op`: what stands earlier, and the whole of any loop round it."""
        outermost = self._outermost(op)
        return self._earlier[outermost] | (Summary() if outermost is op else self._summary(outermost))

    def may_precede(self, op: Op, others: Iterable[Op]) -> bool:
        """Whether `op` can run before any of the `others`."""
        positions = {each: position for position, each in enumerate(self._earlier)}
        return any(positions[self._outermost(op)] <= positions[self._outermost(other)] for other in others)

    def _outermost(self, op: Op) -> Op:
        return next((each for each in self._paths[op] if isinstance(each, Loop)), op)

    @functools.cached_property
    def _earlier(self) -> dict[Op, Summary]:
        found, effects = {}, Summary()
        for op in self._kernel.body.walk():
            found[op] = effects
            if not (own := self._own(op)) <= effects:
                effects |= own
        return found

    def may_follow_a_write(self, op: Op) -> bool:
        return any(effect.kind is Kind.WRITE and is_global(effect.resource) for effect in self.before(op))

    def may_rewrite(self, op: Op) -> bool:
        """Whether anything that can run before `op` writes what it writes."""
        written = [effect.resource for effect in self.of([op]) if effect.kind is Kind.WRITE]
        return any(e.kind is Kind.WRITE and self.may_alias(e.resource, own) for e in self.before(op) for own in written)

    def may_be_overwritten(self, op: Op) -> bool:
        """Whether anything in the kernel writes what `op` reads."""
        read = [effect.resource for effect in self.of([op]) if effect.kind is Kind.READ]
        return any(e.kind is Kind.WRITE and self.may_alias(e.resource, own) for e in self._all for own in read)

    def accessors(self) -> dict[Hashable, list[Op]]:
        """The operations that read or write each global memory."""
        found: dict[Hashable, list[Op]] = {}
        for op in self._kernel.body.walk():
            for resource in dict.fromkeys(e.resource for e in op.effects() if is_global(e.resource)):
                found.setdefault(resource, []).append(op)
        return found

    # The kernel as a whole

    @property
    def orders_blocks(self) -> bool:
        """Whether blocks may wait for each other, and so count on the order in which they start."""
        return may_acquire(self._all) or may_release(self._all) or any(e.kind is Kind.MAY_NOT_END for e in self._all)

    @functools.cached_property
    def written(self) -> set[int]:
        """The arguments that the kernel may write."""
        return {e.resource for e in self._all if e.kind is Kind.WRITE and isinstance(e.resource, int)}

    @property
    def unread(self) -> set[int]:
        """The arguments of which the kernel reads no element. A foreign pointer may lead into any."""
        read = {effect.resource for effect in self._all if effect.kind is Kind.READ}
        return set() if Resource.UNKNOWN in read else set(range(len(self._kernel.signature.arguments))) - read

    def is_constant(self, array: ArrayType) -> bool:
        """Whether nothing writes an array from the kernel's start to its end, as `ld.global.nc` needs.

        NVIDIA's compilers move such loads across waits and fences, and the cache need not notice a write. A kernel that
        waits for another kernel or the host, or tells one to go ahead, cannot promise that of any array: which ones
        change hands is not written anywhere, and one thread may wait on behalf of others whose loads stand earlier.
        """
        is_table = not array.arguments
        return (self._knows_writers or is_table) and not array.is_foreign and array.arguments.isdisjoint(self.written)

    @functools.cached_property
    def _knows_writers(self) -> bool:
        return self._kernel.signature.disjoint and all(e.resource is not Resource.OUTSIDERS for e in self._all)

    @functools.cached_property
    def _all(self) -> Summary:
        return self.of(self._kernel.body.ops)

    @functools.cached_property
    def _users(self) -> dict[Value, list[Op]]:
        return self._kernel.body.users()

    @functools.cached_property
    def _paths(self) -> dict[Op, tuple[Op, ...]]:
        return enclosing(self._kernel.body)
