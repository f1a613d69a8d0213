"""Chooses the MMAs that run in two halves, because their results do not fit beside the tiles that they are added to."""

from __future__ import annotations

from kt.transpiler.hw.mma import MmaInstruction, Wgmma, accumulator_registers
from kt.transpiler.hw.pipeline import ConsumerWait
from kt.transpiler.hw.smem import SharedType, StoreToSmem
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.fragments import FRAGMENT_ROWS, warp_rows, warps_along
from kt.transpiler.layout.registers import is_power_of_two
from kt.transpiler.mma.legality import MAX_ACCUMULATOR_REGISTERS
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.views import underlying
from kt.transpiler.schedule import Halves


def plan_halves(kernel: KernelIR) -> None:
    users = kernel.body.users() if kernel.has_async_mma else {}
    for op, block in kernel.body.homes().items() if users else ():
        if not isinstance(op, Wgmma) or op.acc:
            continue
        registers = accumulator_registers(op.dtype, (op.layout.shape[0], op.columns), kernel.group.count)
        if 2 * registers > MAX_ACCUMULATOR_REGISTERS and (steps := _steps(op, block, users)):
            # Halves of the rows each read all of the right operand, but the instructions keep their width.
            if isinstance(op.a.type, SharedType) and warp_rows(op.layout) > FRAGMENT_ROWS:
                kernel.schedule.halved[op] = Halves(0, steps)
            elif warps_along(op.layout, -1) == 1 and is_power_of_two(op.columns):
                kernel.schedule.halved[op] = Halves(1, steps)


def _steps(mma: Wgmma, block: Block, users: dict[Value, list[Op]]) -> list[Elementwise]:
    """The arithmetic that alone uses an MMA's result, up to where that meets another tile of its size."""
    steps: list[Elementwise] = []
    value = mma.result
    while len(users[value]) == 1 and isinstance(step := users[value][0], Elementwise) and step in block.ops:
        steps.append(step)
        if any(each is not value and underlying(each).tile.size == value.tile.size for each in step.inputs):
            between = block.ops[block.ops.index(mma) + 1 : block.ops.index(step)]
            keeps_operands = not any(op.blocks() or isinstance(op, _TAKES_MEMORY) for op in between)
            return steps if keeps_operands else []
        value = step.result
    return []


_TAKES_MEMORY = ConsumerWait | StoreToSmem | MmaInstruction
