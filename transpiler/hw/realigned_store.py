"""Stores in vectors to an array whose rows are not aligned. `kt/realigned_store.cuh` says how."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.abi import VECTOR_BYTES
from kt.transpiler import cpp
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import Effects, Kind, passes_through
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import SCRATCH, Pool, Request
from kt.transpiler.layout.registers import REGISTER, bit_count
from kt.transpiler.ops import arrays
from kt.transpiler.ops.constants import spell_size
from kt.transpiler.ops.memory import tile_index

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


BAND_UNIT = 16  # rows


def band_request(array: Value, tile: Value, rows: int) -> Request:
    """A row takes its own vectors, and two more for its shift."""
    assert array.spec.unit_axis is not None
    vectors = -(-tile.shape[array.spec.unit_axis] * tile.dtype.itemsize // VECTOR_BYTES)
    return Request(SCRATCH, rows * (vectors + 2) * VECTOR_BYTES, pool=Pool.TEMPORARY)


@dataclass(eq=False)
class RealignedStore(Op):
    array: Value
    index: tuple[Value, ...]
    tile: Value
    row_axis: int
    band: int | None = None  # the rows that go through at a time; by default, as many as the scratch memory holds

    def effects(self) -> Effects:
        return *passes_through(SCRATCH), *arrays.accesses(self.array, Kind.WRITE)

    @property
    def rows(self) -> int:
        return self.tile.shape[self.row_axis]

    @property
    def _together(self) -> int:
        layout = self.tile.assigned_layout
        high = (bit for bit in layout.axes[self.row_axis][bit_count(BAND_UNIT) :] if bit.source == REGISTER)
        return min((1 << bit.number for bit in high), default=layout.registers)

    def _band(self, kernel: KernelIR) -> int:
        units = kernel.scratch_bytes // band_request(self.array, self.tile, BAND_UNIT).size_bytes
        return self.band or BAND_UNIT * max(1, min(units, -(-self.rows // BAND_UNIT)))

    def shared_memory(self, kernel: KernelIR) -> Request:
        return band_request(self.array, self.tile, self._band(kernel))

    def name_for(self, operand: Value) -> str | None:
        return f"{self.array.name or 'part'}_tile" if operand is self.tile else None

    def emit(self, out: Emitter) -> None:
        assert self.array.spec.unit_axis is not None
        out.include("realigned_store")
        out.cooperate()
        tile, axes = out.registers(self.tile), (self.row_axis, self.array.spec.unit_axis)
        buffer = out.shared_array(self, f"{tile}_buffer", self.tile.dtype)
        template = [out.layout(self.tile.assigned_layout), cpp.labelled("RowAxis", self.row_axis)]
        template += [spell_size(out, self.tile.shape[axis]) for axis in axes]
        template += [cpp.labelled("Band", self._band(out.kernel)), cpp.labelled("Together", self._together)]
        inputs = out.group, out.scalar(self.array), tile_index(out, self.index), tile, buffer
        out.comment("The array's rows may start anywhere, so shared memory shifts each to where vectors can move it.")
        out.statement(cpp.call("kt::store_realigned", *inputs, template=template))
