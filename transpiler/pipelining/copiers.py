"""Gives the copiers their part of a kernel. `hw/copiers.py` says what they are.

                                    copiers:
for k in range(n):                      for k in range(n):
    producer_acquire        =>              copier_acquire; gather(a, rows, k); copier_commit
    gather(a, rows, k)
    copy(b, k)
"""

from __future__ import annotations

import functools

from kt.transpiler.analysis.dependence import Dependences
from kt.transpiler.hw.copiers import COPIER_GROUP, CopierAcquire, CopierCommit, CopierTail
from kt.transpiler.hw.pipeline import CopyGathered, CopyKind, ProducerAcquire
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import Jump, Role
from kt.transpiler.ir.core import Block, Op, Statement, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import padding_values
from kt.transpiler.ops.gather import Gather, Runs, gather
from kt.transpiler.ops.memory import Load, element_indices, first_element
from kt.transpiler.ops.views import View, positions
from kt.transpiler.passes.dead_code import keep_only


def index_apart(kernel: KernelIR, op: Gather) -> None:
    """Give a gather its own copy of each index tile that comes from memory, which can then take any layout."""

    @functools.cache  # a tile that runs along two axes gets a copy for each
    def apart(value: Value, at: Layout) -> Value:
        maker = value.op
        if not value.is_distributed or maker is None:
            return value
        source_at = maker.source_layout(at) if isinstance(maker, View) else at
        mapping = {each: twin for each in maker.operands() if (twin := apart(each, source_at)) is not each}
        if isinstance(maker, Load):
            with building(kernel, maker) as ops:
                places = element_indices(first_element(maker.array, maker.index, maker.shape), maker.shape)
                twin = gather(maker.array, places, padding_value=padding_values.of_mode(maker.padding, value.dtype))
            twin.name = value.name
        elif mapping or isinstance(maker, Gather):
            ops = [maker.clone(mapping)]
            twin = ops[0].result
            if isinstance(ops[0], Gather):
                ops[0].runs = Runs()
        else:
            return value
        kernel.body.replace(maker, [maker, *ops])
        return twin

    op.replace_operands({value: apart(value, positions(op.shape)) for value in op.addressing})


def slice_out_copiers(consumers: Block) -> list[Role]:
    """Move the gathers that fill the producer's stages to a role of their own, if there are any."""
    if not any(map(_is_copiers, consumers.walk())):
        return []
    mapping: dict[Value, Value] = {}
    role = Role(name="copiers", group=COPIER_GROUP, is_aside=True, comment="two warps gather what TMA cannot")
    role.ops = [op.clone(mapping) for op in consumers.ops]
    for block in role.walk_blocks():
        for acquire in [op for op in block.ops if isinstance(op, ProducerAcquire) and op.pipeline.has_copiers]:
            later = block.ops[block.ops.index(acquire) :]
            copies = [op for op in later if isinstance(op, CopyGathered) and op.pipeline is acquire.pipeline]
            last = next(op for op in copies if not any(slot.is_gathered for slot in op.pipeline.slots[op.slot + 1 :]))
            block.replace(acquire, [CopierAcquire(acquire.pipeline).at(acquire)])
            block.replace(last, [last, CopierCommit(acquire.pipeline).at(last)])
    roots = [op for op in role.walk() if isinstance(op, CopierAcquire | CopierCommit) or _is_copiers(op)]
    keep_only(role, Dependences(role).slice(roots))
    without_comments = functools.cache(lambda statement: Statement(statement.location))  # which are about computing
    for op in role.walk():
        op.statement = without_comments(op.statement)
    pipeline = next(op.pipeline for op in roots if isinstance(op, CopierCommit))
    exits = [op for op in role.walk() if isinstance(op, Jump) and op.target is None]
    role.insert_before({op: [CopierTail(pipeline).at(op)] for op in exits})
    for block in consumers.walk_blocks():
        block.ops = [op for op in block.ops if not _is_copiers(op)]
    return [role]


def _is_copiers(op: Op) -> bool:
    return isinstance(op, CopyGathered) and op.pipeline.copy_kind is CopyKind.TMA
