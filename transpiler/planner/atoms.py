"""Chooses each MMA's atom and operand order, and the threads that share the MMAs."""

from __future__ import annotations

import math
import os
from dataclasses import replace

from kt._core.abi import MmaReport
from kt._core.dtypes import float16, tfloat32
from kt._core.errors import CompileError
from kt._core.target import WARP, WARPGROUP
from kt.transpiler.analysis.dependence import inputs_of
from kt.transpiler.analysis.smem import Lifetimes, Need
from kt.transpiler.hw.atoms import ATOMS, Atom
from kt.transpiler.hw.mma import accumulator_registers
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Pool, Request
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS, FRAGMENT_ROWS
from kt.transpiler.layout.registers import bit_count, next_power_of_2
from kt.transpiler.mma.async_loads import AsyncLoads
from kt.transpiler.mma.legality import MAX_ACCUMULATOR_REGISTERS, MAX_MMA_THREADS, needs_promotion, obstacle, oriented
from kt.transpiler.mma.operands import choose_routes
from kt.transpiler.ops.constants import Constant
from kt.transpiler.ops.mma import FLOAT8, Mma
from kt.transpiler.ops.reduce import Fold
from kt.transpiler.ops.views import underlying
from kt.transpiler.planner.memory import could_fit
from kt.transpiler.schedule import MmaPlan, Schedule

_EASY_ACCUMULATOR_REGISTERS = 96  # which leaves room for computing operands too
_SMALL_TILE = 512  # a row's statistics, which the spare registers hold

Plans = dict[Mma, MmaPlan]


def plan_mmas(kernel: KernelIR) -> None:
    schedule = kernel.schedule = Schedule()
    plans = {op: _choose_atom(kernel, op) for op in kernel.body.walk() if isinstance(op, Mma)}
    if not plans:
        return
    # A producer is known to pay only beside asynchronous MMAs, and a thread kernel's block has no room for one.
    is_async = any(plan.atom.is_async for plan in plans.values())
    schedule.may_use_tma = kernel.target.has_tma and is_async and kernel.options.block is None
    by_rows, loads = _works_by_rows(kernel), AsyncLoads(kernel, with_tma=schedule.may_use_tma)
    if schedule.may_use_tma and not _loaded_operands_fit(kernel, plans, loads):
        schedule.may_use_tma, loads = False, AsyncLoads(kernel, with_tma=False)
    # All or none, since MMAs may share their accumulators.
    if not by_rows and all(_gains_from_swap(kernel, op, plan, loads) for op, plan in plans.items()):
        plans = {op: replace(plan, swapped=True) for op, plan in plans.items()}
    schedule.threads = _count_threads(kernel, plans)
    for op, plan in plans.items():
        m, n = map(next_power_of_2, op.acc.shape[-2:][:: -1 if plan.swapped else 1])
        schedule.mmas[op] = replace(plan, row_warps=_row_warps(plan.atom, m, n, schedule.threads, by_rows))


def _choose_atom(kernel: KernelIR, op: Mma) -> MmaPlan:
    """Take the fastest atom that can run an MMA, and report why no faster one can."""
    m, n, swapped = oriented(op)
    obstacles = [obstacle(kernel, op, atom, m, n, op.a.shape[-1]) for atom in ATOMS]
    atom, reasons = ATOMS[obstacles.index("")], obstacles[: obstacles.index("")]
    place = f"{os.path.basename(op.location.filename)}:{op.location.line}"
    kernel.mma_reports.append(MmaReport(place, atom.name, "; ".join(dict.fromkeys(reasons))))
    if not atom.uses_tensor_cores:
        return MmaPlan(atom)
    widens = op.a.dtype in FLOAT8 and not kernel.target.has_float8_mma
    promotes = needs_promotion(kernel, op, atom)
    return MmaPlan(atom, swapped, float16 if widens else None, promotes)


def _loaded_operands_fit(kernel: KernelIR, plans: Plans, loads: AsyncLoads) -> bool:
    """TMA would bring a left operand of tfloat32 into shared memory, where without TMA it stays in registers."""
    if not any(op.a.dtype is tfloat32 for op in plans):
        return True
    users: dict[Value, list[Op]] = {}
    for op, plan in plans.items():
        for route in choose_routes(op, plan.atom, loads):
            if not route.packed or loads.of(underlying(route.operand)):
                users.setdefault(underlying(route.operand), []).append(op)
    lifetimes, needs = Lifetimes(kernel), []
    for tile, mmas in users.items():
        first, size_bytes = tile.op or mmas[0], math.prod(map(next_power_of_2, tile.shape)) * tile.dtype.itemsize
        request = Request(tile, size_bytes, pool=Pool.OPERAND)
        needs.append(Need(request, first, lifetimes.positions[first], lifetimes.last_use(first, mmas)))
    return could_fit(kernel, needs, [], shares=True)


def _gains_from_swap(kernel: KernelIR, op: Mma, plan: MmaPlan, loads: AsyncLoads) -> bool:
    """On the left, a tfloat32 operand is read across K into registers. On the right it must be written out again."""
    if op.a.dtype is not tfloat32 or not plan.atom.is_async or plan.swapped or not _suits_transpose(kernel, op, plan):
        return False
    left, right = choose_routes(op, plan.atom, loads)
    return right.turned and not (left.packed or left.turned) and loads.of(underlying(op.a)) is not None


def _suits_transpose(kernel: KernelIR, op: Mma, plan: MmaPlan) -> bool:
    """Whether the transpose multiplies no more padding, and its left operand fits beside its accumulator."""
    (m, n), k, atom = op.acc.shape[-2:], op.a.shape[-1], plan.atom
    rows, columns = next_power_of_2(n), next_power_of_2(m)
    if obstacle(kernel, op, atom, rows, columns, k) or rows * m > columns * n:
        return False  # columns in the padding are left out, but rows are not
    threads = _count_threads(kernel, {op: replace(plan, swapped=True)})
    rows_threads = min(threads, rows // atom.rows * atom.threads)
    registers = rows * m // threads + rows * k * op.a.dtype.itemsize // 4 // rows_threads
    return registers <= MAX_ACCUMULATOR_REGISTERS and columns <= (atom.max_columns or columns)


def _works_by_rows(kernel: KernelIR) -> bool:
    """Whether some MMA's result is reduced or multiplied again, so that a warp had best hold whole rows."""
    reached: set[Value] = set()
    for op in kernel.body.walk():
        reached.update(destination for destination, source in op.merges() if source in reached)
        if isinstance(op, Mma) and op.a in reached or isinstance(op, Fold) and op.source in reached:
            return True
        if isinstance(op, Mma) or (isinstance(op, Expression) and not reached.isdisjoint(inputs_of(op))):
            reached.add(op.result)
    return False


def _live_accumulators(kernel: KernelIR, plans: Plans) -> tuple[int, Mma]:
    """The most 32-bit registers that the accumulators of one loop take together, and the largest of its MMAs."""
    paths = enclosing(kernel.body)
    by_loop: dict[object, list[Mma]] = {}
    for op in plans:
        if underlying(op.acc).op not in plans:  # else it adds to the accumulator of another
            loop = next((each for each in reversed(paths[op]) if isinstance(each, Loop)), op)
            by_loop.setdefault(loop, []).append(op)

    def size(op: Mma) -> int:
        *batch, m, n = op.acc.shape
        twice = plans[op].atom.is_async and plans[op].promotes
        return accumulator_registers(op.acc.dtype, (*batch, next_power_of_2(m), n), 1) * (1 + twice)

    def held(loop: object, ops: list[Mma]) -> int:
        """An MMA that starts from zero has an accumulator of its own, beside whatever its loop carries."""
        tiles = [value for value in loop.carried if value.is_distributed] if isinstance(loop, Loop) else []
        carried = sum(accumulator_registers(v.dtype, v.shape, 1) for v in tiles if v.tile.size > _SMALL_TILE)
        fresh = sum(size(op) for op in ops if isinstance(underlying(op.acc).op, Constant))
        return max(sum(map(size, ops)), carried + fresh)

    return max(held(loop, ops) for loop, ops in by_loop.items()), max(plans, key=size)


def _count_threads(kernel: KernelIR, plans: Plans) -> int:
    """Take as few threads as hold the accumulators: the larger a warp's share, the more it reuses each operand."""
    registers, largest = _live_accumulators(kernel, plans)
    atom = min((plan.atom for plan in plans.values()), key=ATOMS.index)
    shapes = [op.acc.shape[:: -1 if plan.swapped else 1] for op, plan in plans.items() if plan.atom is atom]
    rows, columns = (max(next_power_of_2(shape[axis]) for shape in shapes) for axis in (-2, -1))
    if atom.threads > WARP:
        most = MAX_ACCUMULATOR_REGISTERS if _works_by_rows(kernel) else _EASY_ACCUMULATOR_REGISTERS
        threads = atom.threads * (2 if rows > atom.rows or registers > atom.threads * most else 1)
    elif atom.uses_tensor_cores:
        computes = any(isinstance(underlying(op.b).op, Expression) or plan.operand_dtype for op, plan in plans.items())
        most = _EASY_ACCUMULATOR_REGISTERS if computes else MAX_ACCUMULATOR_REGISTERS
        threads = max(WARPGROUP, next_power_of_2(-(-registers // most)))
    else:
        threads = max(WARPGROUP, next_power_of_2(registers) // 64)
    threads = (kernel.options.num_worker_warps or 0) * WARP or min(threads, MAX_MMA_THREADS)
    while threads < MAX_MMA_THREADS and _own_registers(largest, threads) > MAX_ACCUMULATOR_REGISTERS:
        threads *= 2  # a hint is no reason to refuse a kernel
    if atom.max_columns and columns > atom.max_columns:
        threads = 2 * atom.threads
    threads = kernel.group.count if kernel.options.block else threads
    _check_registers(largest, threads)
    return threads


def _own_registers(op: Mma, threads: int) -> int:
    return accumulator_registers(op.acc.dtype, op.acc.shape, threads)


def _check_registers(largest: Mma, threads: int) -> None:
    # Several accumulators of a loop are seldom all live at once, and what is left over spills; one must fit.
    own, limit = _own_registers(largest, threads), MAX_ACCUMULATOR_REGISTERS + 32
    if own > limit:
        m, n = largest.acc.shape[-2:]
        raise CompileError(
            f"this MMA's accumulator needs {own:,} registers in each of {threads} threads, and the limit is {limit}",
            largest.location,
            help=f"shrink its {m} x {n} tile to {limit * m * n // own:,} elements or fewer",
        )


def _row_warps(atom: Atom, m: int, n: int, threads: int, by_rows: bool) -> int:
    warps = threads // WARP
    if atom.threads > WARP or by_rows:
        return min(warps, m // FRAGMENT_ROWS)
    squarest = 1 << max(0, (bit_count(warps) + bit_count(m) - bit_count(n) + 1) // 2)
    return min(warps, m // FRAGMENT_ROWS, max(squarest, warps * FRAGMENT_COLUMNS // n))
