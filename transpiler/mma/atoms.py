"""Chooses each product's instructions, and the threads that share them."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass

from kt._core.abi import MmaReport as Report
from kt._core.dtypes import DType, float16, float32, float64
from kt._core.errors import CompileError
from kt._core.target import WARP, WARPGROUP
from kt.transpiler.analysis.dependence import inputs_of
from kt.transpiler.hw.mma import accumulator_registers
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Expression, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS, FRAGMENT_ROWS, MIN_COLUMNS, STEP_BYTES
from kt.transpiler.layout.registers import bit_count
from kt.transpiler.ops.constants import Constant
from kt.transpiler.ops.mma import FLOAT8, Mma, is_zero
from kt.transpiler.ops.reduce import Fold
from kt.transpiler.ops.views import underlying

WGMMA_ROWS = 64
WGMMA_COLUMNS = 256
MAX_ACCUMULATOR_REGISTERS = 192  # of a thread's 255: the rest hold operands and addresses
_EASY_ACCUMULATOR_REGISTERS = 96  # which leaves room for computing operands too
_SMALL_TILE = 512  # a row's statistics, which the spare registers hold
_MAX_MMA_THREADS = 256  # any more, and each has too few registers for that


class Tier(enum.IntEnum):
    FMA = 0
    MMA_SYNC = 1
    WGMMA = 2

    def __str__(self) -> str:
        return ("fma", "mma.sync", "wgmma")[self]


def next_power_of_2(extent: int) -> int:
    """An extent with its padding."""
    return 1 << bit_count(extent)


@dataclass(frozen=True)
class Choice:
    tier: Tier
    swapped: bool = False  # computed as the transpose of `b.T @ a.T`


def choose_tier(kernel: KernelIR, op: Mma) -> Choice:
    """Return the highest tier that can take a product, and report why no higher one can."""
    reasons: list[str] = []
    m, n, swapped = _oriented(op)
    tier = Tier.FMA
    for candidate in (Tier.WGMMA, Tier.MMA_SYNC):
        reason = _obstacle(kernel, op, candidate, m, n, op.a.shape[-1])
        if reason is None:
            tier = candidate
            break
        reasons.append(reason)
    place = f"{os.path.basename(op.location.filename)}:{op.location.line}"
    kernel.products.append(Report(place, str(tier), "; ".join(dict.fromkeys(reasons))))
    return Choice(tier, swapped and tier is not Tier.FMA)


def _oriented(op: Mma) -> tuple[int, int, bool]:
    """The rows and columns that the tensor cores would get, and whether those are the transpose's."""
    m, n = map(next_power_of_2, op.acc.shape[-2:])
    return (n, m, True) if m < FRAGMENT_ROWS <= n and len(op.acc.shape) == 2 else (m, n, False)


def suits_tensor_cores(kernel: KernelIR, op: Mma, *, any_depth: bool = False) -> bool:
    m, n, _ = _oriented(op)
    return _obstacle(kernel, op, Tier.MMA_SYNC, m, n, STEP_BYTES if any_depth else op.a.shape[-1]) is None


def wgmma_suits_transpose(kernel: KernelIR, op: Mma) -> bool:
    """Whether the transpose multiplies no more padding, and its left operand fits in registers beside its sums."""
    (m, n), k = op.acc.shape[-2:], op.a.shape[-1]
    if (
        _obstacle(kernel, op, Tier.WGMMA, next_power_of_2(n), next_power_of_2(m), k)
        or next_power_of_2(n) * m > next_power_of_2(m) * n
    ):
        return False  # columns in the padding are left out, but rows are not
    threads = count_threads(kernel, {op: Choice(Tier.WGMMA, swapped=True)})
    rows_threads = min(threads, next_power_of_2(n) // WGMMA_ROWS * WARPGROUP)
    registers = next_power_of_2(n) * m // threads + next_power_of_2(n) * k * op.a.dtype.itemsize // 4 // rows_threads
    return registers <= MAX_ACCUMULATOR_REGISTERS and next_power_of_2(m) <= WGMMA_COLUMNS


def _obstacle(kernel: KernelIR, op: Mma, tier: Tier, m: int, n: int, k: int) -> str | None:
    dtype, options, target = op.a.dtype, kernel.options, kernel.target
    if options.max_tier is not None and tier > next(each for each in Tier if str(each) == options.max_tier):
        return f"max_tier is {options.max_tier!r}"
    if dtype in (float32, float64):
        advice = ", unless it is cast to tfloat32" if dtype is float32 else ""
        return f"{dtype} is multiplied at full precision by FMA instructions{advice}"
    if not (target.has_wgmma if tier is Tier.WGMMA else target.has_async_copy):
        return f"{tier} needs {'sm_90' if tier is Tier.WGMMA else 'sm_80 or later'}, and this is {target}"
    rows, depth = WGMMA_ROWS if tier is Tier.WGMMA else FRAGMENT_ROWS, STEP_BYTES // dtype.itemsize
    if m < rows or n < MIN_COLUMNS or next_power_of_2(k) < depth:
        return f"{tier} needs at least {rows} rows, {MIN_COLUMNS} columns and a depth of {depth}"
    if n < FRAGMENT_COLUMNS and len(op.acc.shape) > 2:
        return f"with a batch axis, {tier} needs at least {FRAGMENT_COLUMNS} columns"
    if tier is not Tier.WGMMA:
        return None
    if len(op.acc.shape) > 2:
        return "wgmma takes no batch axis"
    if n > 2 * WGMMA_COLUMNS or (n > WGMMA_COLUMNS and m > WGMMA_ROWS):
        return f"wgmma makes {WGMMA_COLUMNS} columns at most"
    warps = kernel.group.count // WARP if options.block else options.num_worker_warps
    if warps not in (None, 8) and (warps != 4 or n > WGMMA_COLUMNS):
        return f"wgmma needs 8 warps{' or 4' * (n <= WGMMA_COLUMNS)} for this tile, and the kernel asks for {warps}"
    if needs_promotion(op) and 2 * m * n > MAX_ACCUMULATOR_REGISTERS * _MAX_MMA_THREADS:
        return "without use_fast_acc, wgmma needs a second set of sums for 8-bit floats, and this tile has no room"
    return None


def needs_promotion(op: Mma) -> bool:
    """Ada and Hopper sum 8-bit floats with fewer bits than float32, so long sums stay outside their tensor cores."""
    return op.a.dtype in FLOAT8 and not op.fast_acc and not is_zero(op.acc)


def works_by_rows(kernel: KernelIR) -> bool:
    """Whether some product's result is reduced or multiplied again, so that a warp had best hold whole rows."""
    reached: set[Value] = set()
    for op in kernel.body.walk():
        reached.update(destination for destination, source in op.merges() if source in reached)
        if isinstance(op, Mma) and op.a in reached or isinstance(op, Fold) and op.source in reached:
            return True
        if isinstance(op, Mma) or (isinstance(op, Expression) and not reached.isdisjoint(inputs_of(op))):
            reached.add(op.result)
    return False


def live_accumulators(kernel: KernelIR, choices: dict[Mma, Choice]) -> tuple[int, Mma]:
    """The most 32-bit sums that the products of one loop hold together, and the largest of those products."""
    paths = enclosing(kernel.body)
    by_loop: dict[object, list[Mma]] = {}
    for op in choices:
        if underlying(op.acc).op not in choices:  # else it adds to the sums of another
            by_loop.setdefault(next((each for each in reversed(paths[op]) if isinstance(each, Loop)), op), []).append(
                op
            )

    def size(op: Mma) -> int:
        *batch, m, n = op.acc.shape
        twice = choices[op].tier is Tier.WGMMA and needs_promotion(op)
        return accumulator_registers(op.acc.dtype, (*batch, next_power_of_2(m), n), 1) * (1 + twice)

    def held(loop: object, ops: list[Mma]) -> int:
        """A product that starts from zero has sums of its own, beside whatever its loop carries."""
        tiles = [value for value in loop.carried if value.is_distributed] if isinstance(loop, Loop) else []
        carried = sum(
            accumulator_registers(value.dtype, value.shape, 1) for value in tiles if value.tile.size > _SMALL_TILE
        )
        fresh = sum(size(op) for op in ops if isinstance(underlying(op.acc).op, Constant))
        return max(sum(map(size, ops)), carried + fresh)

    return max(held(loop, ops) for loop, ops in by_loop.items()), max(choices, key=size)


def count_threads(kernel: KernelIR, choices: dict[Mma, Choice]) -> int:
    """Take as few threads as hold the sums: the larger a warp's share, the more it reuses each operand."""
    sums, largest = live_accumulators(kernel, choices)
    tier = max(choice.tier for choice in choices.values())
    shapes = [op.acc.shape[:: -1 if choice.swapped else 1] for op, choice in choices.items() if choice.tier is tier]
    rows, columns = (max(next_power_of_2(shape[axis]) for shape in shapes) for axis in (-2, -1))
    if tier is Tier.WGMMA:
        most = MAX_ACCUMULATOR_REGISTERS if works_by_rows(kernel) else _EASY_ACCUMULATOR_REGISTERS
        threads = WARPGROUP * (2 if rows > WGMMA_ROWS or sums > WARPGROUP * most else 1)
    elif tier is Tier.MMA_SYNC:
        computes = any(_is_computed(op.b) or operand_dtype(kernel, op.b.dtype, tier) for op in choices)
        threads = max(
            WARPGROUP,
            next_power_of_2(-(-sums // (_EASY_ACCUMULATOR_REGISTERS if computes else MAX_ACCUMULATOR_REGISTERS))),
        )
    else:
        threads = min(max(WARPGROUP, next_power_of_2(sums) // 64), _MAX_MMA_THREADS)
    threads = (kernel.options.num_worker_warps or 0) * WARP or min(threads, _MAX_MMA_THREADS)
    while threads < _MAX_MMA_THREADS and _own_sums(largest, threads) > MAX_ACCUMULATOR_REGISTERS:
        threads *= 2  # a hint is no reason to refuse a kernel
    if tier is Tier.WGMMA and columns > WGMMA_COLUMNS:
        threads = 2 * WARPGROUP
    threads = kernel.group.count if kernel.options.block else threads
    _check_registers(largest, threads)
    return threads


def _is_computed(operand: Value) -> bool:
    return isinstance(underlying(operand).op, Expression)


def _own_sums(op: Mma, threads: int) -> int:
    return accumulator_registers(op.acc.dtype, op.acc.shape, threads)


def _check_registers(largest: Mma, threads: int) -> None:
    # Several products of a loop are seldom all live at once, and what is left over spills; one must fit.
    own = _own_sums(largest, threads)
    limit = MAX_ACCUMULATOR_REGISTERS + 32
    if own > limit:
        m, n = largest.acc.shape[-2:]
        raise CompileError(
            f"the sums of this product need {own:,} registers in each of {threads} threads, and the limit is {limit}",
            largest.location,
            help=f"shrink its {m} x {n} tile to {limit * m * n // own:,} elements or fewer",
        )


def row_warps(tier: Tier, m: int, n: int, threads: int, by_rows: bool) -> int:
    """How many warps share the rows of a product's sums."""
    warps = threads // WARP
    if tier is Tier.WGMMA or by_rows:
        return min(warps, m // FRAGMENT_ROWS)
    squarest = 1 << max(0, (bit_count(warps) + bit_count(m) - bit_count(n) + 1) // 2)
    return min(warps, m // FRAGMENT_ROWS, max(squarest, warps * FRAGMENT_COLUMNS // n))


def operand_dtype(kernel: KernelIR, dtype: DType, tier: Tier) -> DType | None:
    """The dtype to widen an operand to, where the tier lacks its own."""
    return float16 if dtype in FLOAT8 and tier is Tier.MMA_SYNC and not kernel.target.has_float8_products else None
