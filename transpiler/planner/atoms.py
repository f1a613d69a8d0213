"""Chooses each MMA's atom and operand order.

The two operands are not alike. Only the left one can come from registers, and its rows come in whole blocks, of 64 for
`wgmma`, whereas the right one may have as few as 8 columns. So an MMA is computed as the transpose of `b.T @ a.T` if
it has too few rows, if that multiplies less padding, or if it saves writing an operand to shared memory in every
iteration.
"""

from __future__ import annotations

import math
import os
from dataclasses import replace

from kt._core.abi import MmaReport
from kt._core.dtypes import float16, tfloat32
from kt.transpiler.analysis.smem import Lifetimes, Need
from kt.transpiler.hw.atoms import ATOMS, Atom
from kt.transpiler.hw.smem import round_up
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Pool, Request
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.mma.async_loads import AsyncLoads
from kt.transpiler.mma.legality import MAX_ACCUMULATOR_REGISTERS, NARROW_COLUMNS, needs_promotion, obstacle, oriented
from kt.transpiler.mma.operands import choose_routes
from kt.transpiler.mma.producers import suits_producer
from kt.transpiler.mma.tma_rounding import load_behind
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.mma import FLOAT8, Mma, is_zero
from kt.transpiler.ops.views import underlying
from kt.transpiler.planner.memory import MIN_SCRATCH_BYTES, could_fit
from kt.transpiler.planner.threads import Plans, against_hinted_warps, count_row_warps, count_threads, works_by_rows
from kt.transpiler.schedule import MmaPlan, Schedule


def plan_mmas(kernel: KernelIR) -> None:
    schedule = kernel.schedule = Schedule()
    plans = {op: _choose_atom(kernel, op) for op in kernel.body.walk() if isinstance(op, Mma)}
    if not plans:
        return
    if reason := against_hinted_warps(kernel, plans):
        schedule.declined[f"Using {kernel.options.num_worker_warps} warps", None] = reason
        kernel.options, kernel.mma_reports = replace(kernel.options, num_worker_warps=None), []
        plans = {op: _choose_atom(kernel, op) for op in plans}
    schedule.may_use_tma = suits_producer(kernel, {op: plan.atom for op, plan in plans.items()})
    by_rows, loads = works_by_rows(kernel), AsyncLoads(kernel, with_tma=schedule.may_use_tma)
    if schedule.may_use_tma and not _loaded_operands_fit(kernel, plans, loads):
        schedule.may_use_tma, loads = False, AsyncLoads(kernel, with_tma=False)
    # All or none, since MMAs may share their accumulators.
    unswapped = {op: plan for op, plan in plans.items() if not plan.swapped}
    if not by_rows and all(
        _gains_from_swap(kernel, op, plan, loads) or _swap_saves_padding(kernel, op, plan, loads)
        for op, plan in unswapped.items()
    ):
        plans = {op: replace(plan, swapped=True) for op, plan in plans.items()}
    schedule.threads = count_threads(kernel, plans)
    for op, plan in plans.items():
        m, n = map(next_power_of_2, plan.shape_of(op)[-2:])
        row_warps = count_row_warps(plan.atom, m, n, schedule.threads, by_rows)
        computes_left = _is_computed_from_stages(op.b if plan.swapped else op.a, op, plan, loads)
        schedule.mmas[op] = replace(plan, row_warps=row_warps, computes_left=computes_left)


def _choose_atom(kernel: KernelIR, op: Mma) -> MmaPlan:
    """Take the fastest atom that can run an MMA, and report why no faster one can."""
    obstacles = [
        obstacle(kernel, op, atom, *oriented(op, atom)[:2], op.a.shape[-1]) or _lack_of_room(kernel, op, atom)
        for atom in ATOMS
    ]
    atom, reasons = ATOMS[obstacles.index("")], obstacles[: obstacles.index("")]
    place = f"{os.path.basename(op.location.filename)}:{op.location.line}"
    kernel.mma_reports.append(MmaReport(place, atom.name, "; ".join(dict.fromkeys(reasons))))
    if not atom.uses_tensor_cores:
        return MmaPlan(atom)
    wider = float16 if _widens(kernel, op) else None
    return MmaPlan(atom, oriented(op, atom)[2], wider, needs_promotion(kernel, op, atom))


def _widens(kernel: KernelIR, op: Mma) -> bool:
    return op.a.dtype in FLOAT8 and not kernel.target.has_float8_mma


def _lack_of_room(kernel: KernelIR, op: Mma, atom: Atom) -> str:
    """Unlike FMA loops, tensor cores may widen their operands, and they need scratch memory to move their fragments."""
    m, n, swapped = oriented(op, atom)
    depth_bytes, limit = op.a.shape[-1] * op.a.dtype.itemsize, kernel.target.shared_bytes
    if _widens(kernel, op):
        lines = 2 * n
    else:  # a left operand that is computed stays in registers
        lines = n + m * bool(load_behind(underlying(op.b if swapped else op.a)))
    if atom.uses_tensor_cores and (m + n) * depth_bytes <= limit < lines * depth_bytes + MIN_SCRATCH_BYTES:
        return f"with operands this large, the tensor cores need more shared memory than {kernel.target} has"
    return ""


def _loaded_operands_fit(kernel: KernelIR, plans: Plans, loads: AsyncLoads) -> bool:
    """TMA would bring a left operand of tfloat32 into shared memory, where without TMA it stays in registers."""
    if not any(op.a.dtype is tfloat32 for op in plans):
        return True
    users: dict[Value, list[Op]] = {}
    for op, plan in plans.items():
        for route in choose_routes(op, plan, loads):
            if not route.packed or loads.of(underlying(route.operand)):
                users.setdefault(underlying(route.operand), []).append(op)
    lifetimes, needs = Lifetimes(kernel), []
    for tile, mmas in users.items():
        first, size_bytes = tile.op or mmas[0], math.prod(map(next_power_of_2, tile.shape)) * tile.dtype.itemsize
        request = Request(tile, size_bytes, pool=Pool.OPERAND)
        needs.append(Need(request, first, lifetimes.positions[first], lifetimes.last_use(first, mmas)))
    return could_fit(kernel, needs, [], shares=True)


def _gains_from_swap(kernel: KernelIR, op: Mma, plan: MmaPlan, loads: AsyncLoads) -> bool:
    """Whether the right operand would be written to shared memory in every iteration, and the left one costs less."""
    # The warps of a large `mma.sync` split the columns too, so each would compute the same left operand.
    is_narrow = plan.atom.uses_tensor_cores and op.acc.shape[-2] <= NARROW_COLUMNS
    if not (plan.atom.is_async or is_narrow) or len(op.acc.shape) > 2 or not _suits_transpose(kernel, op, plan):
        return False
    left, right = choose_routes(op, plan, loads)
    arrives_as_it_is = loads.of(underlying(op.a)) is not None and not (left.packed or left.turned)
    if _is_computed_from_stages(op.b, op, plan, loads):
        return arrives_as_it_is or op.a.tile.size < op.b.tile.size
    # On the left, a tfloat32 operand is read across K into registers.
    return op.a.dtype is tfloat32 and plan.atom.is_async and right.turned and arrives_as_it_is


def _swap_saves_padding(kernel: KernelIR, op: Mma, plan: MmaPlan, loads: AsyncLoads) -> bool:
    """Rows are multiplied in blocks of 64 and held in powers of two, and `wgmma` reads loaded operands either way."""
    if not plan.atom.is_async or plan.promotes or is_zero(op.acc):  # those two may need to run in halves
        return False
    m, n = op.acc.shape
    rows, columns = next_power_of_2(n), next_power_of_2(m)
    saves = (round_up(n, plan.atom.rows) * m, rows * m) < (round_up(m, plan.atom.rows) * n, columns * n)
    if not saves or obstacle(kernel, op, plan.atom, rows, columns, op.a.shape[-1]):
        return False
    routes = choose_routes(op, plan, loads)
    return all(loads.of(underlying(route.operand)) and not (route.packed or route.turned) for route in routes)


def _is_computed_from_stages(operand: Value, op: Mma, plan: MmaPlan, loads: AsyncLoads) -> bool:
    """Threads can read a pipeline's stage in any layout, so they can compute such an operand where it is wanted."""
    if load_behind(underlying(operand)) and not plan.operand_dtype:
        return False
    staged, seen, pending = {each.op for each in loads.behind(operand, op)}, set(), [operand]
    while pending:
        value = pending.pop()
        if value.is_distributed and value not in seen:
            seen.add(value)
            pending += value.op.operands() if isinstance(value.op, Expression | Gather) else ()
    matrices = [v for v in seen if not isinstance(v.op, Expression) and sum(extent > 1 for extent in v.shape) > 1]
    return bool(staged) and all(value.op in staged or isinstance(value.op, Gather) for value in matrices)


def _suits_transpose(kernel: KernelIR, op: Mma, plan: MmaPlan) -> bool:
    """Whether the transpose multiplies no more padding, and its left operand fits beside its accumulator."""
    (m, n), k, atom = op.acc.shape[-2:], op.a.shape[-1], plan.atom
    rows, columns = next_power_of_2(n), next_power_of_2(m)
    if obstacle(kernel, op, atom, rows, columns, k) or rows * m > columns * n:
        return False  # columns in the padding are left out, but rows are not
    threads = count_threads(kernel, {op: replace(plan, swapped=True)})
    rows_threads = min(threads, rows // atom.rows * atom.threads)
    registers = rows * m * (1 + plan.promotes) // threads + rows * k * op.a.dtype.itemsize // 4 // rows_threads
    return registers <= MAX_ACCUMULATOR_REGISTERS and columns <= (atom.max_columns or columns)
