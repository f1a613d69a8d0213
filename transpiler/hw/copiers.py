"""The copiers: the last two warps of the producer's warpgroup, which gather what TMA cannot into the same stages.

They copy by `cp.async`, and arrive at the stage's barrier as their copies land. So the consumers wait for such a stage
as for any other, and the copiers run on into the next tile as the producer does.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from kt._core.target import WARPGROUP
from kt.transpiler.hw.pipeline import COPIERS, PipelineOp
from kt.transpiler.ir.kernel import Group
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.registers import REGISTER, THREAD, Bit, Layout, bit_count
from kt.transpiler.ops.views import positions

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

COPIER_GROUP = Group(COPIERS, first=WARPGROUP - COPIERS, barrier=2)
COPIER_REGISTERS = 88  # for a few indices of each of a thread's rows, and the addresses of several copies
_LANE_BITS_ALONG_ROW = 2


def copiers_layout(shape: Shape, axes: tuple[int, ...], run: int) -> Layout:
    """Four lanes share 64 bytes of a row, so that a thread has few rows to find.

    The next four lanes are four rows further down, where the swizzle sends them to the other banks.
    """
    places = positions(shape)
    rows, columns = (places.axes[axis] for axis in axes)
    within, along = columns[: bit_count(run)], columns[bit_count(run) :]
    of_threads = (*along[:_LANE_BITS_ALONG_ROW], *rows[2:3], *rows[:2], *rows[3:], *along[_LANE_BITS_ALONG_ROW:])
    sources = {place: Bit(THREAD, k) for k, place in enumerate(of_threads[: bit_count(COPIERS)])}
    of_registers = (place for place in itertools.chain(within, along, rows) if place not in sources)
    sources |= {place: Bit(REGISTER, k) for k, place in enumerate(of_registers)}
    return Layout.from_flat(shape, [sources[place] for place in places.flat])


class CopierAcquire(PipelineOp):
    """Wait until the next stage's last tiles have been used."""

    def emit(self, out: Emitter) -> None:
        self.pipeline.filling = out.names.local("next_stage")
        out.statement(f"auto& {self.pipeline.filling} = {self.call('next_empty')}")


class CopierCommit(PipelineOp):
    """Arrive at the stage's barrier once this thread's copies have landed."""

    def emit(self, out: Emitter) -> None:
        out.statement(self.call("copier_commit"))


class CopierTail(PipelineOp):
    def emit(self, out: Emitter) -> None:
        out.statement(self.call("copier_tail"))
