"""Checks the protocols of asynchronous work along every path through a kernel. A failure is a bug in a pass.

| Rule | Otherwise |
|---|---|
| An accumulator is taken from a wait only once its MMA is done | Threads read registers that are still changing |
| No operand is rewritten or released while an MMA reads it | The MMA reads the next tile |
| A stage is used only between its wait and its release, and is released once | The producer overwrites it, or hangs |
| Threads that have read a stage fence before they release it | TMA overtakes their reads |
| No TMA store is under way at a release, and nothing at all at an exit | Other blocks read stale data |
| The roles go through the same stages and mailboxes under the same control flow | One waits for ever |

It follows the set of states that can reach each operation, and goes round each loop until that set holds still. A
state keeps nothing of work that is over, or the set would double at each branch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from kt.transpiler.analysis.effects import has_side_effect, may_release, unfenced_after
from kt.transpiler.hw.mailbox import MailboxOp, Receive, Send
from kt.transpiler.hw.mma import Wgmma, WgmmaWait
from kt.transpiler.hw.peer import StayPairedIf
from kt.transpiler.hw.pipeline import (
    ConsumerRelease,
    ConsumerWait,
    CopyKind,
    DeclarePipeline,
    Pipeline,
    PipelineOp,
    ProducerAcquire,
    ProducerTail,
    pipelines_of,
)
from kt.transpiler.hw.smem import PackedType, StoreToSmem
from kt.transpiler.hw.tma_store import TmaStore, TmaStoreWait
from kt.transpiler.ir.control import For, Jump, Loop, Region, To, WarpSpecialize, escapes
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.verifier import require


class _Mma(NamedTuple):
    result: Value | None  # None once a later MMA has taken over its accumulator
    operands: frozenset[tuple[Hashable, int]]  # what it reads, and how often that has been filled since


class _Stage(NamedTuple):
    pipeline: Pipeline
    age: int  # how many of the pipeline's stages have been waited for since
    wait: Op | None  # whose results are its tiles, until that runs again


class _State(NamedTuple):
    mmas: tuple[_Mma, ...] = ()  # in flight, the oldest first
    held: frozenset[_Stage] = frozenset()
    unfenced: frozenset[Hashable] = frozenset()
    declared: frozenset[Pipeline] = frozenset()  # until their tails
    is_storing: bool = False  # a TMA store or sum may still be reading shared memory
    is_writing: bool = False  # or may not have reached its array


def verify_asynchrony(kernel: KernelIR) -> None:
    if kernel.mma_reports:
        _Verifier(kernel).visit(kernel.body, {_State()})


class _Verifier:
    def __init__(self, kernel: KernelIR) -> None:
        self._places = kernel.smem.places if kernel.smem else {}
        self._max_in_flight = 2 * sum(isinstance(op, Wgmma) for op in kernel.body.walk())
        self._filled_by_tma = frozenset(pipelines_of(kernel, CopyKind.TMA))
        self._paired = {op.pipeline for op in kernel.body.walk() if isinstance(op, DeclarePipeline) and op.peer}
        self._arriving: defaultdict[tuple[Op, To], set[_State]] = defaultdict(set)

    def visit(self, block: Block, states: set[_State]) -> None:
        for op in block.ops:
            states = {self._step(op, state) for state in states}
            if isinstance(op, Region):
                states = self._visit_region(op, states)
            elif isinstance(op, Jump) and op.target and not isinstance(op.target, WarpSpecialize):
                self._arriving[op.target, op.to] |= {_merged(op, state, op.merges()) for state in states}
            elif isinstance(op, Jump):
                is_idle = all(
                    not (s.mmas or s.is_storing or s.held) and s.declared <= self._filled_by_tma for s in states
                )
                require(op, is_idle, "nothing is in flight or held when a thread exits")

    def _visit_region(self, op: Region, states: set[_State]) -> set[_State]:
        if isinstance(op, WarpSpecialize):
            _check_roles(op)
        if isinstance(op, Loop):
            states = {_merged(op, state, zip(op.carried, op.initial, strict=True)) for state in states}
        seen: set[_State] = set()
        while fresh := (states | self._arriving[op, To.NEXT]) - seen:
            seen |= fresh
            for block in op.blocks():
                self.visit(block, fresh)
        ran_out = (
            {_merged(op, s, zip(op.results, op.carried, strict=True)) for s in seen} if isinstance(op, For) else ()
        )
        return self._arriving[op, To.END].union(ran_out)

    def _step(self, op: Op, state: _State) -> _State:
        for tile in op.operands():
            if isinstance(tile.op, ConsumerWait):
                require(op, any(stage.wait is tile.op for stage in state.held), "no stage is used after its release")
        require(op, not (state.is_writing and may_release(op)), "no TMA store is under way at a release")
        state = state._replace(unfenced=unfenced_after(op, state.unfenced) & self._filled_by_tma)
        for result in op.results:
            if isinstance(result.type, PackedType) or isinstance(op, StoreToSmem):
                depth = 2 if isinstance(op, StoreToSmem) and op.turn else 1
                state = _refilled(op, state, self._storage(result), depth)
        match op:
            case Wgmma():
                require(op, op.is_async, "every wgmma has been given its wait")
                mmas = [each._replace(result=None) if each.result is op.acc else each for each in state.mmas]
                require(
                    op, all(each.result is not op.result for each in mmas), "no accumulator is overwritten in flight"
                )
                require(op, len(mmas) < self._max_in_flight, "no MMA stays in flight for more than an iteration")
                operands = frozenset((self._storage(value), 0) for value in (op.a, op.b))
                return state._replace(mmas=(*mmas, _Mma(op.result, operands)))
            case WgmmaWait():
                mmas = list(state.mmas[max(0, len(state.mmas) - op.pending) :])
                require(op, all(each.result not in op.accumulators for each in mmas), "a wait covers what it gives")
                return state._replace(mmas=tuple(mmas))
            case StayPairedIf():
                require(
                    op,
                    all(s.pipeline not in self._paired for s in state.held),
                    "no shared stage is held where blocks part",
                )
            case TmaStore():
                return state._replace(is_storing=True, is_writing=True)
            case TmaStoreWait():
                return state._replace(is_storing=False, is_writing=state.is_writing and not op.until_written)
            case PipelineOp():
                return _pipeline_step(op, state)
        return state

    def _storage(self, operand: Value) -> Hashable:
        """What an operand lies in: a pipeline, a place in shared memory, or its own registers."""
        if isinstance(operand.op, StoreToSmem):
            return self._places.get(operand.op.buffer, operand.op.buffer)
        return operand.op.pipeline if isinstance(operand.op, ConsumerWait) else operand


def _pipeline_step(op: PipelineOp, state: _State) -> _State:
    pipeline = op.pipeline
    if isinstance(op, DeclarePipeline):
        return state._replace(declared=state.declared | {pipeline})
    require(op, pipeline in state.declared, "a pipeline is declared before it is used")
    require(op, pipeline.stages >= pipeline.held, "a pipeline has the stages that its consumers hold")
    own = {stage for stage in state.held if stage.pipeline is pipeline}
    match op:
        case ProducerTail():
            state = _refilled(op, state, pipeline, 1)
            return state._replace(declared=state.declared - {pipeline}, held=state.held - own)
        case ConsumerWait():
            kept = {_Stage(pipeline, age + 1, None if wait is op else wait) for _, age, wait in own}
            expired = {stage for stage in kept if stage.age >= pipeline.held}
            require(op, not (op.is_tma and expired), "a stage is released before its memory is needed again")
            held = state.held - own | kept - expired | {_Stage(pipeline, 0, op)}
            return _refilled(op, state, pipeline, pipeline.held)._replace(held=held)
        case ConsumerRelease():
            released = {stage for stage in own if stage.age == op.previous}
            is_read = any((pipeline, int(op.previous)) in each.operands for each in state.mmas)
            require(op, bool(released) or op.if_held, "a stage is released once")
            require(op, not is_read, "no stage is released while an MMA reads it")
            require(op, pipeline not in state.unfenced, "threads fence their reads of a stage before they release it")
            return state._replace(held=state.held - released)
    return state


def _refilled(op: Op, state: _State, storage: Hashable, depth: int) -> _State:
    """Note that the next of the `depth` parts of some storage is written."""
    mmas = [_Mma(r, frozenset((each, age + (each is storage)) for each, age in operands)) for r, operands in state.mmas]
    is_read = any(each is storage and age >= depth for mma in mmas for each, age in mma.operands)
    require(op, not is_read, "no operand is rewritten while an MMA reads it")
    return state._replace(mmas=tuple(mmas))


def _merged(op: Op, state: _State, merges: Iterable[tuple[Value, Value]]) -> _State:
    destinations = {source: destination for destination, source in merges if source is not destination}
    for destination in destinations.values():
        state = _refilled(op, state, destination, 1) if isinstance(destination.type, PackedType) else state
    mmas = (
        each._replace(result=destinations[each.result]) if each.result in destinations else each for each in state.mmas
    )
    return state._replace(mmas=tuple(mmas))


def _check_roles(op: WarpSpecialize) -> None:
    first, *others = (_meetings(role) for role in op.roles if not role.is_aside)
    require(op, all(each == first for each in others), "the roles acquire equally often")
    for inner in (inner for role in op.roles if role.is_single_thread for inner in role.walk()):
        is_own = isinstance(inner, PipelineOp | MailboxOp | StayPairedIf) or not has_side_effect(inner)
        require(inner, is_own and not any(v.is_distributed for v in inner.results), "the producer only starts loads")


def _meetings(block: Block) -> list[object]:
    """The points at which a role meets the others, with the control flow that decides how often."""
    found: list[object] = []
    for op in block.ops:
        if isinstance(op, ProducerAcquire | ConsumerWait) and op.is_tma:
            found.append(op.pipeline)
        elif isinstance(op, Send | Receive):
            found.append(op.mailbox)
        elif isinstance(op, StayPairedIf):
            found.append(op.condition.origin)
        elif isinstance(op, Jump) and not (op.target and block in op.target.blocks()):
            found.append((type(op.target), op.to))
        elif op.blocks():
            inner = list(map(_meetings, op.blocks()))
            if escapes(op) or any(map(_has_meeting, op.walk())):
                control = [v.origin for v in op.operands() if not (isinstance(op, Loop) and v in op.initial)]
                found.append((type(op), (op.start.origin, op.stop.origin) if isinstance(op, For) else control, inner))
    return found


def _has_meeting(op: Op) -> bool:
    return isinstance(op, Send | Receive | StayPairedIf) or (
        isinstance(op, ProducerAcquire | ConsumerWait) and op.is_tma
    )
