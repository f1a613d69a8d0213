"""Reads a tile from its stage again, where it would otherwise be converted to a second layout. Assumes layouts.

    rows = load_from_smem(stage)                rows = load_from_smem(stage)
    columns = convert_layout(rows)      =>      columns = load_from_smem(stage)

A conversion stands where its tile is made, so the stage is still held there.
"""

from __future__ import annotations

from kt.transpiler.hw.smem import LoadFromSmem
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.exchange import ConvertLayout
from kt.transpiler.passes.dead_code import remove_dead_code


def reread_stages(kernel: KernelIR) -> None:
    conversions = [op for op in kernel.body.walk() if isinstance(op, ConvertLayout)]
    found = [op for op in conversions if isinstance(op.source.op, LoadFromSmem)]
    for op in found:
        read = op.source.op
        assert isinstance(read, LoadFromSmem)
        kernel.body.replace(op, [LoadFromSmem(read.source, read.shape).in_place_of(op)])
    if found:
        remove_dead_code(kernel)
