"""Chooses the threads that share a kernel's MMAs, and how they share each accumulator."""

from __future__ import annotations

from kt._core.errors import CompileError
from kt._core.target import WARP, WARPGROUP
from kt.transpiler.analysis.dependence import inputs_of
from kt.transpiler.hw.atoms import ATOMS, Atom
from kt.transpiler.hw.mma import accumulator_registers
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS, FRAGMENT_ROWS
from kt.transpiler.layout.registers import bit_count, next_power_of_2
from kt.transpiler.mma.legality import MAX_ACCUMULATOR_REGISTERS, MAX_MMA_THREADS, NARROW_COLUMNS
from kt.transpiler.ops.constants import Constant
from kt.transpiler.ops.mma import Mma
from kt.transpiler.ops.reduce import Fold
from kt.transpiler.ops.views import underlying
from kt.transpiler.schedule import MmaPlan

_EASY_ACCUMULATOR_REGISTERS = 96  # which leaves room for computing operands too
_PREFETCHING_REGISTERS = 160  # for an accumulator and the tiles on their way; with 192, ptxas spills
_MAX_SPILLING_REGISTERS = 512  # of one accumulator, in a kernel that another compiler would take
_SHARING_REGISTERS = 128  # of accumulators, with which two blocks of one warpgroup fit an SM
_SMALL_TILE = 512  # a row's statistics, which the spare registers hold

Plans = dict[Mma, MmaPlan]


def works_by_rows(kernel: KernelIR) -> bool:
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
        *batch, m, n = plans[op].shape_of(op)
        twice = plans[op].atom.is_async and plans[op].promotes
        return accumulator_registers(op.acc.dtype, (*batch, next_power_of_2(m), n), 1) * (1 + twice)

    def held(loop: object, ops: list[Mma]) -> int:
        """An MMA that starts from zero has an accumulator of its own, beside whatever its loop carries."""
        tiles = [value for value in loop.carried if value.is_distributed] if isinstance(loop, Loop) else []
        carried = sum(accumulator_registers(v.dtype, v.shape, 1) for v in tiles if v.tile.size > _SMALL_TILE)
        fresh = sum(size(op) for op in ops if isinstance(underlying(op.acc).op, Constant))
        return max(sum(map(size, ops)), carried + fresh)

    return max(held(loop, ops) for loop, ops in by_loop.items()), max(plans, key=size)


def against_hinted_warps(kernel: KernelIR, plans: Plans) -> str:
    """Why kt had better choose the warps itself, if they were chosen for another compiler."""
    warps = kernel.options.num_worker_warps
    if not (warps and kernel.options.hints_are_advice and "wgmma" in kernel.target.atoms):
        return ""
    if warps * WARP > MAX_MMA_THREADS:
        return f"`wgmma` takes {MAX_MMA_THREADS // WARP} at most"
    is_crowded = (
        warps * WARP < MAX_MMA_THREADS and _live_accumulators(kernel, plans)[0] > warps * WARP * _SHARING_REGISTERS
    )
    return "so few would have too many accumulators to share an SM" if is_crowded else ""


def count_threads(kernel: KernelIR, plans: Plans) -> int:
    """Take as few threads as hold the accumulators: the larger a warp's share, the more it reuses each operand."""
    registers, largest = _live_accumulators(kernel, plans)
    atom = min((plan.atom for plan in plans.values()), key=ATOMS.index)
    shapes = [plan.shape_of(op) for op, plan in plans.items() if plan.atom is atom]
    rows, columns = (max(next_power_of_2(shape[axis]) for shape in shapes) for axis in (-2, -1))
    if atom.threads > WARP:
        by_rows = works_by_rows(kernel)
        most = MAX_ACCUMULATOR_REGISTERS if by_rows else _EASY_ACCUMULATOR_REGISTERS
        if columns <= NARROW_COLUMNS:  # a second warpgroup would only repeat each iteration's overhead
            depth_bytes = max(op.a.shape[-1] * op.a.dtype.itemsize for op in plans)
            registers, rows = registers + rows * depth_bytes // 4, atom.rows
        elif by_rows:  # a second warpgroup would take half of each row of the shortest MMA, and exchange it
            rows = min(next_power_of_2(shape[-2]) for shape in shapes)
        threads = atom.threads * (2 if rows > atom.rows or registers > atom.threads * most else 1)
    elif atom.uses_tensor_cores:
        computes = any(isinstance(underlying(op.b).op, Expression) or plan.operand_dtype for op, plan in plans.items())
        most = _EASY_ACCUMULATOR_REGISTERS if computes else MAX_ACCUMULATOR_REGISTERS
        if not kernel.target.has_async_copy:  # the next iteration's operands wait in registers
            registers += max((op.a.tile.size + op.b.tile.size) * op.a.dtype.itemsize // 4 for op in plans)
            most = min(most, _PREFETCHING_REGISTERS)
        # An operand that is widened to float16 and goes on the left is held whole, two elements to a register.
        widened = max(op.b.tile.size // 2 if plan.swapped and plan.operand_dtype else 0 for op, plan in plans.items())
        threads = next_power_of_2(max(WARPGROUP, -(-registers // most), widened // MAX_ACCUMULATOR_REGISTERS))
    else:
        threads = max(WARPGROUP, next_power_of_2(registers) // 64)
    threads = (kernel.options.num_worker_warps or 0) * WARP or min(threads, MAX_MMA_THREADS)
    while threads < MAX_MMA_THREADS and _own_registers(largest, threads) > MAX_ACCUMULATOR_REGISTERS:
        threads *= 2  # a hint is no reason to refuse a kernel
    if atom.max_columns and columns > atom.max_columns:
        threads = 2 * atom.threads
    threads = kernel.group.count if kernel.options.block else threads
    _check_registers(largest, threads, may_spill=kernel.options.hints_are_advice)
    return threads


def _own_registers(op: Mma, threads: int) -> int:
    return accumulator_registers(op.acc.dtype, op.acc.shape, threads)


def _check_registers(largest: Mma, threads: int, *, may_spill: bool) -> None:
    # Several accumulators of a loop are seldom all live at once, and what is left over spills; one must fit.
    own = _own_registers(largest, threads)
    limit = _MAX_SPILLING_REGISTERS if may_spill else MAX_ACCUMULATOR_REGISTERS + 32
    if own > limit:
        m, n = largest.acc.shape[-2:]
        raise CompileError(
            f"this MMA's accumulator needs {own:,} registers in each of {threads} threads, and the limit is {limit}",
            largest.location,
            help=f"shrink its {m} x {n} tile to {limit * m * n // own:,} elements or fewer",
        )


def count_row_warps(atom: Atom, m: int, n: int, threads: int, by_rows: bool) -> int:
    warps = threads // WARP
    if atom.threads > WARP or by_rows:
        return min(warps, m // FRAGMENT_ROWS)
    squarest = 1 << max(0, (bit_count(warps) + bit_count(m) - bit_count(n) + 1) // 2)
    return min(warps, m // FRAGMENT_ROWS, max(squarest, warps * FRAGMENT_COLUMNS // n))
