"""Which part of a kernel its producer runs, and which of those values differ between the two blocks of a cluster."""

from __future__ import annotations

from collections.abc import Iterator

from kt.transpiler.analysis.dependence import Dependences, Node
from kt.transpiler.hw.mailbox import Send
from kt.transpiler.hw.peer import StayPairedIf
from kt.transpiler.hw.persistent import ForEachBlock
from kt.transpiler.hw.pipeline import ConsumerRelease, ConsumerWait, CopyTile, Pipeline, ProducerAcquire
from kt.transpiler.ir.control import For, If, Jump, Loop, enclosing, escapes
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ops.arithmetic import ADD, MUL, SUB
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.grid import BlockIndex
from kt.transpiler.ops.pointer_arithmetic import Advance
from kt.transpiler.ops.pointer_views import COUNT_BELOW

_PLACING = (ADD, SUB, MUL, CAST, COUNT_BELOW)


def is_producers(op: Op) -> bool:
    return isinstance(op, ProducerAcquire | CopyTile) and op.is_tma


def involves_producer(op: Op) -> bool:
    return any(is_producers(each) or isinstance(each, Send | StayPairedIf) for each in op.walk())


def producer_slice(body: Block) -> set[Node]:
    """The TMA copies and all that they need, with the control flow round them."""
    roots = (op for op in body.walk() if not op.blocks() and involves_producer(op))
    return Dependences(body).slice(roots, lambda op: isinstance(op, Send))


def reads_block_x(op: Op) -> bool:
    return isinstance(op, BlockIndex) and op.axis == 0


def is_control(op: Op) -> bool:
    """Whether it decides which loads the producer makes. Any other operation only computes values."""
    return isinstance(op, Jump) or (bool(op.blocks()) and (involves_producer(op) or escapes(op)))


def decided_by(op: Op) -> tuple[Value, ...]:
    if isinstance(op, ForEachBlock):
        return ()  # the two blocks of a pair always draw equally often
    return (op.condition,) if isinstance(op, If) else (op.start, op.stop, op.step) if isinstance(op, For) else ()


class PeerAnalysis:
    """Holds while both blocks take the same path."""

    def __init__(self, body: Block) -> None:
        self.needed, self.paths = producer_slice(body), enclosing(body)
        self.varying: set[Value] = set()
        self.decisions: dict[Op, None] = {}  # at which their paths may part
        known = -1
        while known < len(self.varying):
            known = len(self.varying)
            self._visit(body)
        copies = (op for op in self.paths if isinstance(op, CopyTile) and op.is_tma)
        operands = (op for op in copies if not op.pipeline.slots[op.slot].is_side_load)
        repeated = (op for op in operands if any(isinstance(each, Loop) for each in self.paths[op]))
        held = {pipeline for block in body.walk_blocks() for pipeline in self._held_at_decisions(block)}
        self.shared_copies = [
            op for op in repeated if op.pipeline not in held and not any(map(self._is_own_index, self.place_of(op)))
        ]

    def place_of(self, copy: CopyTile) -> tuple[Value, ...]:
        """Values that are the same in two blocks only if their tiles are. An address is traced to where it differs."""
        if copy.counting.pitch is None:
            return copy.place
        return tuple(dict.fromkeys(root for value in copy.place for root in self._roots(value)))

    def _roots(self, value: Value) -> list[Value]:
        if value not in self.varying:
            return []
        op = value.op
        inputs = [each for each in op.operands() if each in self.varying] if op else []
        follows_one = isinstance(op, Elementwise) and op.function in _PLACING and len(set(inputs)) == 1
        if follows_one or isinstance(op, Advance):
            return [root for each in inputs for root in self._roots(each)]
        return [value]

    def _is_own_index(self, value: Value) -> bool:
        if value.op is None:
            return any(isinstance(op, ForEachBlock) and op.counter is value for op in self.paths)
        return reads_block_x(value.op)

    def _held_at_decisions(self, block: Block) -> Iterator[Pipeline]:
        """A stage that is filled for both blocks must be released in both, so they cannot part in between."""
        held: set[Pipeline] = set()
        is_in_flight = any(isinstance(op, ConsumerRelease) and op.previous for op in block.ops)
        for op in block.ops * (1 + is_in_flight):
            if isinstance(op, ConsumerWait):
                held.add(op.pipeline)
            elif isinstance(op, ConsumerRelease) and not op.previous:
                held.discard(op.pipeline)
            elif held and any(each in self.decisions for each in op.walk()):
                yield from held

    def _visit(self, block: Block) -> None:
        for op in (op for op in block.ops if op in self.needed):
            if is_control(op):
                self._visit_control(op)
                continue
            ops = (each for each in op.walk() if each in self.needed)
            if any(reads_block_x(x) or isinstance(x, Send) or self.varying.intersection(x.operands()) for x in ops):
                self.varying.update(value for value in op.results if value in self.needed)

    def _visit_control(self, op: Op) -> None:
        flows = list(op.merges())
        if isinstance(op, For):
            flows += [(op.counter, op.start), *zip(op.carried, op.results, strict=True)]
        self.varying.update(to for to, source in flows if source in self.varying and to in self.needed)
        if self.varying.intersection(decided_by(op)):
            self.decisions[op] = None
        for block in op.blocks():
            self._visit(block)
