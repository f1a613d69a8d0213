"""Lets loops that run one after another use the same TMA pipeline, so that each gets all of its stages.

    for j in range(m): k = acquire(keys)              for j in range(m): k = acquire(keys)
    for j in range(m, n): k = acquire(keys2)    =>    for j in range(m, n): k = acquire(keys)

A pipeline is a queue, and both roles go through the kernel in order. So two pipelines can be one if their stages are
alike and neither holds a stage while the other is in use. Assumes that every release has been placed.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile

from kt.transpiler.hw.pipeline import CopyKind, Pipeline, PipelineOp, pipelines_of
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR


@dataclass
class _Span:
    """Where a pipeline is used."""

    pipeline: Pipeline
    first: tuple[Op, ...]  # an operation, after those that it is nested in
    last: tuple[Op, ...]
    loops: list[Loop]  # round its deepest use


def merge_pipelines(kernel: KernelIR) -> None:
    pipelines = pipelines_of(kernel, CopyKind.TMA)
    if len(pipelines) < 2:
        return
    paths, positions = enclosing(kernel.body), {op: position for position, op in enumerate(kernel.body.walk())}
    uses: defaultdict[Pipeline, list[PipelineOp]] = defaultdict(list)
    for op in positions:
        if isinstance(op, PipelineOp):
            uses[op.pipeline].append(op)

    def take_turns(earlier: _Span, later: _Span) -> bool:
        """Whether every statement that uses one pipeline comes before every statement that uses the other."""
        if earlier.loops and earlier.loops[-1:] == later.loops[-1:] and not kernel.thrift:
            return False  # each iteration would wait for its second load
        ends = zip(earlier.first, earlier.last, later.first, later.last, strict=False)
        depth = len(list(takewhile(lambda level: len(set(level)) == 1, ends)))
        return positions[earlier.last[depth]] < positions[later.first[depth]]

    kept: defaultdict[object, list[_Span]] = defaultdict(list)  # by what their stages are like
    for pipeline in pipelines:
        nests = [(*paths[op], op) for op in uses[pipeline]]
        loops = max(([each for each in nest if isinstance(each, Loop)] for nest in nests), key=len)
        span = _Span(pipeline, nests[0], nests[-1], loops)
        alike = kept[pipeline.held, tuple((slot.type, slot.matrix) for slot in pipeline.slots)]
        if earlier := next((each for each in alike if take_turns(each, span)), None):
            earlier.last, earlier.loops = span.last, max(earlier.loops, loops, key=len)
            for op in uses[pipeline]:
                op.pipeline = earlier.pipeline
        else:
            alike.append(span)
