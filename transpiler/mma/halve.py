"""Runs an MMA in two halves, each used up before the next starts, where the schedule says so.

                                                     top = acc[:128] + wgmma(a[:128], b) * scale[:128]
    acc = acc + wgmma(a, b) * scale        =>        bottom = acc[128:] + wgmma(a[128:], b) * scale[128:]
                                                     acc = cat(top, bottom)

The two results then share their registers. The halves differ in a register bit, so slicing and joining cost nothing.
"""

from __future__ import annotations

from dataclasses import replace

from kt._core.dtypes import int32
from kt.transpiler.hw.mma import Wgmma
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.fragments import accumulator_layout, warps_along
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.shapes import broadcast, reshaped
from kt.transpiler.ops.slicing import cat
from kt.transpiler.ops.subtiles import Half
from kt.transpiler.ops.views import Broadcast
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.schedule import Halves

_NAMES = (("top", "bottom"), ("left", "right"))


def halve_mmas(kernel: KernelIR) -> None:
    for mma, plan in kernel.schedule.halved.items():
        last = plan.steps[-1]
        with building(kernel, last) as ops:
            halves = _half(kernel, mma, plan, 0), _half(kernel, mma, plan, 1)
            whole = cat(halves, plan.axis)
        first, second = (op for op in ops if isinstance(op, Wgmma))
        second.overwrites = first.result  # or ptxas would keep both, to start the second early
        for half, side in zip(halves, _NAMES[plan.axis], strict=True):
            half.name = f"{last.result.name or 'sum'}_{side}"
        whole.name = last.result.name
        kernel.body.replace(last, ops)
        kernel.body.replace_uses({last.result: whole})
    if kernel.schedule.halved:
        remove_dead_code(kernel)


def _half(kernel: KernelIR, mma: Wgmma, plan: Halves, which: int) -> Value:
    (rows, columns), axis = mma.layout.shape, plan.axis
    middle = next_power_of_2(mma.layout.shape[axis]) // 2
    start, length = (middle, mma.layout.shape[axis] - middle) if which else (0, middle)
    shape, origin = ((rows, length), (0, start)) if axis else ((length, columns), (start, 0))
    layout = accumulator_layout(shape, kernel.group.count, warps_along(mma.layout, 0))
    used = middle if axis else mma.columns
    halves = {mma.result: build(replace(mma, layout=layout, columns=used, origin=origin))}
    for step in plan.steps:
        inputs = tuple(halves.get(value) or _part(value, origin, shape) for value in step.inputs)
        halves[step.result] = build(replace(step, inputs=inputs))
    return halves[plan.steps[-1].result]


def _part(value: Value, origin: tuple[int, int], shape: Shape) -> Value:
    if not value.is_distributed:
        return value
    if isinstance(value.op, Broadcast):
        source = reshaped(value.op.source, (1, 1, *value.op.source.shape)[-2:])
        spans = [(at, n) if extent > 1 else (0, 1) for at, n, extent in zip(origin, shape, source.shape, strict=True)]
        return broadcast(_part(source, (spans[0][0], spans[1][0]), (spans[0][1], spans[1][1])), shape)
    if value.shape == shape:
        return value
    return build(Half(value, tuple(constant(at, int32) for at in origin), (1, 1), shape, True))
