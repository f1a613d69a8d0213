"""Turns each `mma` into its tier's product, with the operands where that reads them. Runs before layouts.

                                    left = stage(lhs)        into shared memory; or pack, into registers
acc = mma(lhs, rhs, acc)     =>     right = stage(rhs)
                                    acc = wgmma(left, right, acc)
"""

from __future__ import annotations

from kt._core.abi import VECTOR_BYTES
from kt._core.dtypes import tfloat32
from kt.transpiler.hw.mma import Fma, MmaAtom, MmaSync, Wgmma
from kt.transpiler.hw.smem import round_up
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.layout import fragments
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS, STEP_BYTES
from kt.transpiler.mma import atoms
from kt.transpiler.mma.async_loads import AsyncLoads, can_use_tma
from kt.transpiler.mma.atoms import Choice, Tier, next_power_of_2
from kt.transpiler.mma.operands import Operands, Route, choose_route
from kt.transpiler.ops.arithmetic import add
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.factories import zeros
from kt.transpiler.ops.mma import Mma, is_zero
from kt.transpiler.ops.shapes import permuted
from kt.transpiler.ops.slicing import cat
from kt.transpiler.ops.views import underlying
from kt.transpiler.passes.dead_code import remove_dead_code

_CLASSES: dict[Tier, type[MmaAtom]] = {Tier.FMA: Fma, Tier.MMA_SYNC: MmaSync, Tier.WGMMA: Wgmma}
_SCRATCH_BYTES = 16 * 1024  # leaves the more for pipelines
_FMA_RUN = 4


def select_mmas(kernel: KernelIR) -> None:
    _deepen_shallow_products(kernel)
    choices = {op: atoms.choose_tier(kernel, op) for op in kernel.body.walk() if isinstance(op, Mma)}
    if not choices:
        return
    kernel.has_wgmma = any(choice.tier is Tier.WGMMA for choice in choices.values())
    by_rows, sources = atoms.works_by_rows(kernel), AsyncLoads(kernel, with_tma=can_use_tma(kernel))
    # All or none, since products may share their sums.
    if not by_rows and all(_gains_from_swap(kernel, op, choice, sources) for op, choice in choices.items()):
        choices = dict.fromkeys(choices, Choice(Tier.WGMMA, swapped=True))
    threads = atoms.count_threads(kernel, choices)
    if kernel.options.block is None:
        kernel.group, kernel.threads = Group(threads), threads
    kernel.scratch_bytes = _SCRATCH_BYTES
    operands = Operands(kernel)
    for original, choice in choices.items():
        op = _restated(kernel, original, choice)
        routes = _routes(op, choice.tier, sources)
        product = _product(op, choice.tier, routes, threads, by_rows)
        if isinstance(product, MmaSync):
            product.promotes = kernel.target.mma_sync_truncates_float8_sums and atoms.needs_promotion(op)
        product.results, op.result.op = op.results, product
        kernel.body.replace(op, [product])
        product.a, product.b = (operands.deliver(product, route) for route in routes)
    for loop in kernel.body.walk():
        if isinstance(loop, Loop) and any(isinstance(inner, MmaAtom) for inner in loop.walk()):
            loop.unroll = False
    remove_dead_code(kernel)


def _deepen_shallow_products(kernel: KernelIR) -> None:
    """Pad with zeros a product that is too shallow for the tensor cores, so that it can share their sums."""
    products = [op for op in kernel.body.walk() if isinstance(op, Mma)]
    if not any(atoms.suits_tensor_cores(kernel, op) for op in products):
        return
    for op in products:
        k, least = op.a.shape[-1], STEP_BYTES // op.a.dtype.itemsize
        if next_power_of_2(k) < least and atoms.suits_tensor_cores(kernel, op, any_depth=True):
            with building(kernel, op) as ops:
                op.a = cat((op.a, zeros((*op.a.shape[:-1], least - k), op.a.dtype)), -1)
                op.b = cat((op.b, zeros((*op.b.shape[:-2], least - k, op.b.shape[-1]), op.b.dtype)), -2)
            kernel.body.replace(op, [*ops, op])


def _routes(op: Mma, tier: Tier, sources: AsyncLoads) -> tuple[Route, Route]:
    return choose_route(op.a, tier, sources, left=True), choose_route(op.b, tier, sources, left=False)


def _gains_from_swap(kernel: KernelIR, op: Mma, choice: Choice, sources: AsyncLoads) -> bool:
    """On the left, a tfloat32 operand is read across K into registers. On the right it must be written out again."""
    if op.a.dtype is not tfloat32 or choice != Choice(Tier.WGMMA) or not atoms.wgmma_suits_transpose(kernel, op):
        return False
    left, right = _routes(op, choice.tier, sources)
    return right.turned and not (left.packed or left.turned) and sources.of(underlying(op.a)) is not None


def _restated(kernel: KernelIR, op: Mma, choice: Choice) -> Mma:
    """Restate a product as one that its tier can take as it stands."""
    wider = atoms.operand_dtype(kernel, op.a.dtype, choice.tier)
    promoted = choice.tier is Tier.WGMMA and atoms.needs_promotion(op)
    if not (wider or promoted or choice.swapped):
        return op
    with building(kernel, op) as ops:
        a, b = (cast(op.a, wider), cast(op.b, wider)) if wider else (op.a, op.b)
        acc = zeros(op.acc.shape, op.acc.dtype) if promoted else op.acc
        if choice.swapped:
            a, b, acc = (permuted(value, (1, 0)) for value in (b, a, acc))
        product = Mma(a, b, acc, op.fast_acc)
        result = permuted(build(product), (1, 0) if choice.swapped else ())
        result = add(op.acc, result) if promoted else result
    underlying(result).name = op.result.name
    kernel.body.replace(op, ops)
    kernel.body.replace_uses({op.result: result})
    return product


def _product(op: Mma, tier: Tier, routes: tuple[Route, Route], threads: int, by_rows: bool) -> MmaAtom:
    """Its operands are still the tiles."""
    shape, itemsize = op.acc.shape, op.a.dtype.itemsize
    (m, n), k = shape[-2:], op.a.shape[-1]
    transposed = (routes[0].transposed, routes[1].transposed)
    if tier is Tier.FMA:
        run = min(_FMA_RUN, VECTOR_BYTES // itemsize)  # along whichever axis the operand is contiguous, if it is not K
        layout = fragments.fma_layout(shape, threads, run if transposed[0] else 1, 1 if transposed[1] else run)
        columns, depth = next_power_of_2(n), k
    else:
        layout = fragments.accumulator_layout(
            shape, threads, atoms.row_warps(tier, next_power_of_2(m), next_power_of_2(n), threads, by_rows)
        )
        columns, depth = fragments.warp_columns(layout), round_up(k, STEP_BYTES // itemsize)
        if columns == next_power_of_2(n):  # wgmma on integers has only every other width
            columns = min(columns, round_up(n, FRAGMENT_COLUMNS * (2 if op.acc.dtype.is_integer else 1)))
    acc = None if is_zero(op.acc) else op.acc
    return _CLASSES[tier](op.a, op.b, acc, op.acc.dtype, layout, transposed, columns, depth).at(op)
