"""Reads one byte of a word from shared memory, where that has all the fields that a thread takes. Assumes layouts.

    words = load_from_smem(stage)                   bytes = load_bytes(stage)
    w = field(words, shift, width=4)        =>      w = field(bytes, shift & 7, width=4)

Four lanes share a word of 4-bit weights in an MMA's operand. The load then picks each lane's byte at no cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import int32, uint8
from kt.transpiler import cpp
from kt.transpiler.analysis.formula_values import Table, tabulate
from kt.transpiler.analysis.formulas import find_formulas
from kt.transpiler.hw.smem import LoadFromSmem, vector_run
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout.registers import THREAD, Bit, Layout, bit_count
from kt.transpiler.ops.casts import apply, cast
from kt.transpiler.ops.fields import BYTE_BITS, FieldCast
from kt.transpiler.ops.logic import AND
from kt.transpiler.ops.views import View, through_views
from kt.transpiler.passes.dead_code import remove_dead_code

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class LoadBytes(LoadFromSmem):
    """Read a tile in shared memory as the bytes of its rows."""

    def result_types(self) -> Sequence[Type]:
        return [TileType(uint8, self.shape)]

    def emit(self, out: Emitter) -> None:
        out.include("shared_bytes")
        source, template = out.registers(self.source), [out.layout(self.result.assigned_layout)]
        out.define(self.result, cpp.call("kt::load_bytes_from_smem", out.group, source, template=template), "bytes")


@dataclass(eq=False)
class Select(View):
    """Bit k of a position in the source is bit `places[k]` of the position in the result."""

    source: Value
    shape: Shape
    places: tuple[int, ...]

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.source.dtype, self.shape)]

    def source_layout(self, layout: Layout) -> Layout:
        return Layout.from_flat(self.source.shape, [layout.flat[place] for place in self.places], layout.kind)


def read_bytes(kernel: KernelIR) -> None:
    casts = [op for op in kernel.body.walk() if isinstance(op, FieldCast) and op.result.is_distributed]
    if not casts:
        return
    users, formulas = kernel.body.users(), find_formulas(kernel.body)
    for op in casts:
        (word, shift), layout = op.inputs, op.result.layout
        if layout and _is_only_read(word, users) and shift.is_distributed:
            _read_bytes_for(kernel, op, layout, tabulate(shift, layout, formulas))
    remove_dead_code(kernel)


def _is_only_read(word: Value, users: dict[Value, list[Op]]) -> bool:
    """Whether it shows words that are read from shared memory one at a time, for nothing else."""
    if len(users[word]) != 1:
        return False
    if isinstance(word.op, View):
        return _is_only_read(word.op.source, users)
    return isinstance(word.op, LoadFromSmem) and vector_run(word.assigned_layout, word.dtype) == 1


def _byte_bits(shifts: Table, itemsize: int) -> list[Bit]:
    """For each bit of the byte's number in its word, the bit of the thread's number that equals it, if there is one."""
    threads = sorted({bit for ones in shifts for bit in ones if bit.source == THREAD})
    return [
        bit
        for place in range(bit_count(itemsize))
        for bit in threads
        if all(shift // BYTE_BITS >> place & 1 == (bit in ones) for ones, shift in shifts.items())
    ]


def _read_bytes_for(kernel: KernelIR, op: FieldCast, layout: Layout, shifts: Table) -> None:
    word, at = through_views(op.inputs[0], layout)
    read, itemsize = word.op, word.dtype.itemsize
    assert isinstance(read, LoadFromSmem)
    byte = _byte_bits(shifts, itemsize)
    if not byte or len({*byte} - {*at.flat}) != bit_count(itemsize):
        return
    if any(shift % BYTE_BITS + op.width > BYTE_BITS for shift in shifts.values()):
        return
    load = LoadBytes(read.source, (*read.shape[:-1], read.shape[-1] * itemsize)).at(read)
    load.result.layout = Layout.from_flat(load.shape, (*byte, *word.assigned_layout.flat), at.kind)
    load.result.name = word.name
    with building(kernel, op) as ops:
        shown = build(Select(load.result, layout.shape, tuple(map(layout.flat.index, (*byte, *at.flat)))))
        shown.layout = layout
        op.inputs = (shown, apply(AND, int32, op.inputs[1], cast(BYTE_BITS - 1, int32)))
    kernel.body.insert_before({read: [load], op: ops})
