"""Reads a scale that changes with each iteration as part of a whole vector, which TMA can bring with the operands.

    s = scales[n, k]        =>        s = load(scales, (n, k // 4), (1, 4))[0, k % 4]

A read of global memory in a loop of `wgmma` holds up the MMAs that follow it, even if it is an iteration ahead.
"""

from __future__ import annotations

from kt._core.abi import VECTOR_BYTES
from kt._core.dtypes import int32
from kt.transpiler.analysis.dependence import Dependences, fed_by
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.hw.mma import Wgmma
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import For
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.mma.tma_corners import has_tensor_map
from kt.transpiler.ops.arithmetic import floordiv
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.enums import PaddingMode
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.logic import bitwise_and
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.ops.subtiles import Section


def widen_scalars(kernel: KernelIR) -> None:
    loops = [op for op in kernel.body.walk() if isinstance(op, For) and any(isinstance(x, Wgmma) for x in op.body.ops)]
    moving = (op for loop in loops for op in fed_by([loop.counter], loop.body.ops))
    reads = [op for op in moving if isinstance(op, Gather) and _can_widen(kernel, op)]
    if reads and kernel.schedule.may_use_tma:
        tiles = (op for op in kernel.body.walk() if isinstance(op, Load | Gather) and op.result.is_distributed)
        placing = Dependences(kernel.body).slice(tiles)  # which the producer must read for itself
        effects = EffectAnalysis(kernel)  # another block might be writing the rest of a vector
        for op in [op for op in reads if op not in placing and not effects.may_be_overwritten(op)]:
            kernel.body.replace(op, _widened(kernel, op))


def _can_widen(kernel: KernelIR, op: Gather) -> bool:
    axis, is_plain = op.array.spec.unit_axis, op.allow_tma and op.pads_with_zeros and op.mask is None
    if op.shape or not is_plain or not op.result.dtype.is_float or any(v.dtype is not int32 for v in op.indices):
        return False
    return axis is not None and has_tensor_map(kernel, op.array, (axis,), may_clip=False)


def _widened(kernel: KernelIR, op: Gather) -> list[Op]:
    axis, count, ones = op.array.spec.unit_axis, VECTOR_BYTES // op.result.dtype.itemsize, (1,) * len(op.indices)
    assert axis is not None
    with building(kernel, op) as ops:
        index = tuple(floordiv(each, count) if k == axis else each for k, each in enumerate(op.indices))
        vector = build(Load(op.array, index, (*ones[:axis], count, *ones[axis + 1 :]), PaddingMode.ZERO))
        starts = tuple(
            bitwise_and(each, count - 1) if k == axis else constant(0, int32) for k, each in enumerate(op.indices)
        )
        element = build(Section(vector, starts, ones, ones, is_aligned=True))
        element.name = op.result.name or f"{op.array.name or 'part'}_item"
        scalar = reshaped(element, ())
    kernel.body.replace_uses({op.result: scalar})
    return ops
