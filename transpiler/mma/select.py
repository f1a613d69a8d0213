"""Turns each `mma` into the instruction that the schedule gives it, with the operands where that reads them.

                                    left = store_to_smem(lhs)        or pack_operand, into registers
acc = mma(lhs, rhs, acc)     =>     right = store_to_smem(rhs)
                                    acc = wgmma(left, right, acc)
"""

from __future__ import annotations

from kt._core.abi import VECTOR_BYTES
from kt.transpiler.hw.mma import MmaInstruction, MmaSync, Wgmma
from kt.transpiler.hw.smem import round_up
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.ir.numbers import spelt_as
from kt.transpiler.layout import fragments
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.mma.async_loads import AsyncLoads
from kt.transpiler.mma.legality import NARROW_COLUMNS
from kt.transpiler.mma.operands import Operands, Route, choose_routes
from kt.transpiler.mma.restate import restate_mmas
from kt.transpiler.ops.mma import Mma, is_zero
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.schedule import MmaPlan

_SCRATCH_BYTES = 16 * 1024  # leaves the more for pipelines
_FMA_RUN = 4


def select_mmas(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if not schedule.threads:
        return
    kernel.has_async_mma = any(plan.atom.is_async for plan in schedule.mmas.values())
    kernel.group, kernel.threads, kernel.scratch_bytes = Group(schedule.threads), schedule.threads, _SCRATCH_BYTES
    loads, operands = AsyncLoads(kernel, with_tma=schedule.may_use_tma), Operands(kernel)
    for op, plan in restate_mmas(kernel).items():
        routes = choose_routes(op, plan, loads)
        instruction = _instruction(op, plan, routes, schedule.threads).in_place_of(op)
        kernel.body.replace(op, [instruction])
        instruction.a, instruction.b = (operands.deliver(instruction, plan.atom, route) for route in routes)
    for loop in kernel.body.walk():
        if isinstance(loop, Loop) and any(isinstance(inner, MmaInstruction) for inner in loop.walk()):
            loop.unroll = False
    remove_dead_code(kernel)


def _instruction(op: Mma, plan: MmaPlan, routes: tuple[Route, Route], threads: int) -> MmaInstruction:
    """Its operands are still the tiles."""
    shape, itemsize = op.acc.shape, op.a.dtype.itemsize
    n, k, transposed = shape[-1], op.a.shape[-1], (routes[0].transposed, routes[1].transposed)
    if plan.atom.uses_tensor_cores:
        layout = fragments.accumulator_layout(shape, threads, plan.row_warps)
        columns, depth = fragments.warp_columns(layout), round_up(k, fragments.step_depth(itemsize))
        if columns == next_power_of_2(n):  # wgmma on integers has only every other width
            columns = min(columns, round_up(n, FRAGMENT_COLUMNS * (2 if op.acc.dtype.is_integer else 1)))
    else:
        run = min(_FMA_RUN, VECTOR_BYTES // itemsize)  # along whichever axis the operand is contiguous, if it is not K
        layout = fragments.fma_layout(shape, threads, run if transposed[0] else 1, 1 if transposed[1] else run)
        columns, depth = next_power_of_2(n), k
    depth = spelt_as(depth, k, op.b.shape[-2])
    acc = None if is_zero(op.acc) else op.acc
    instruction = plan.atom.op(op.a, op.b, acc, op.acc.dtype, layout, transposed, columns, depth)
    if isinstance(instruction, MmaSync):
        instruction.promotes = plan.promotes
    if isinstance(instruction, Wgmma):
        instruction.by_steps = routes[0].packed and columns > NARROW_COLUMNS
        rows, splits_columns = round_up(shape[-2], plan.atom.rows), fragments.warps_along(layout, -1) > 1
        if acc and rows < next_power_of_2(rows) and not (routes[0].packed or splits_columns):
            instruction.rows = rows
    return instruction
