"""Lets operands that are never needed at the same time lie in the same shared memory. Assumes waits.

    a = stage(x); s = wgmma(a, ...); wait             a = stage(x, place 0); ...
    b = stage(y); t = wgmma(b, ...); wait      =>     b = stage(y, place 0); ...

It costs barriers, so it is done only for a kernel that would not fit otherwise. `insert_barriers` guards a place as it
does any buffer. Pipelines that cp.async fills all share one place: each serves a loop with no other inside, and is
drained at every way out of that.
"""

from __future__ import annotations

from dataclasses import dataclass

from kt.transpiler.hw.pipeline import CopyKind, pipelines_of
from kt.transpiler.hw.smem import StoreToSmem
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Block, Op
from kt.transpiler.ir.kernel import KernelIR


@dataclass
class _Place:
    name: str
    size_bytes: int = 0
    busy_until: int = -1  # the position of the last operation that may read it


def overlay_operands(kernel: KernelIR) -> None:
    if not kernel.thrift:
        return
    for pipeline in pipelines_of(kernel, CopyKind.CP_ASYNC):
        pipeline.place = "pipelines"
    places: list[_Place] = []
    for stage, (start, end) in _lifetimes(kernel.body).items():
        free = [place for place in places if place.busy_until < start]
        if not free:
            free = [_Place(f"operands {len(places)}")]
            places += free
        place = min(free, key=lambda each: (max(0, stage.size_bytes - each.size_bytes), each.size_bytes))
        place.size_bytes, place.busy_until = max(place.size_bytes, stage.size_bytes), end
        stage.place = place.name


def _lifetimes(body: Block) -> dict[StoreToSmem, tuple[int, int]]:
    """The positions between which each staged operand is needed. A loop that only uses one needs it to its end."""
    paths, users = enclosing(body), body.users()
    positions = {op: position for position, op in enumerate(body.walk())}
    ends: dict[Op, int] = {outer: position for op, position in positions.items() for outer in (*paths[op], op)}

    def last_need(stage: StoreToSmem, user: Op) -> int:
        return ends[next((each for each in paths[user][len(paths[stage]) :] if isinstance(each, Loop)), user)]

    stages = [op for op in positions if isinstance(op, StoreToSmem)]
    return {op: (positions[op], max(last_need(op, user) for user in users[op.result])) for op in stages}
