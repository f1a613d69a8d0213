"""Pads with zeros an MMA that is too shallow for the tensor cores, so that it can share an accumulator with theirs.

acc = mma(a[64, 8], b[8, 64], acc)    =>    acc = mma(cat(a, zeros)[64, 16], cat(b, zeros)[16, 64], acc)
"""

from __future__ import annotations

from kt.transpiler.ir.builder import building
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.fragments import step_depth
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.mma.legality import suits_tensor_cores
from kt.transpiler.ops.factories import zeros
from kt.transpiler.ops.mma import Mma
from kt.transpiler.ops.slicing import cat


def pad_shallow_mmas(kernel: KernelIR) -> None:
    mmas = [op for op in kernel.body.walk() if isinstance(op, Mma)]
    if not any(suits_tensor_cores(kernel, op, op.a.shape[-1]) for op in mmas):
        return
    for op in mmas:
        k, least = op.a.shape[-1], step_depth(op.a.dtype.itemsize)
        if next_power_of_2(k) < least and suits_tensor_cores(kernel, op, least):
            with building(kernel, op) as ops:
                op.a = cat((op.a, zeros((*op.a.shape[:-1], least - k), op.a.dtype)), -1)
                op.b = cat((op.b, zeros((*op.b.shape[:-2], least - k, op.b.shape[-1]), op.b.dtype)), -2)
            kernel.body.replace(op, [*ops, op])
