"""Turns each `mma` into its tier's product, and brings the operands to where that reads them.

    lhs = load(a)                        claim; copy(a); copy(b)
    rhs = load(b)                 =>     lhs, rhs = acquire
    acc = mma(lhs, rhs, acc)             acc = wgmma(lhs, rhs, acc)

An operand comes straight from a ring if it is a view of a load. If it is computed, it is packed in registers (on the
left) or staged in shared memory, and the loads behind it still go through a ring. Runs before layouts are assigned.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.kernel import Group, Kernel
from kt.transpiler.layout import fragments
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS, STEP_BYTES
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.arithmetic import add
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.factories import zeros
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.shapes import permuted, reshaped
from kt.transpiler.ops.views import underlying
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.products import tiers
from kt.transpiler.products.functions import Mma
from kt.transpiler.products.instructions import Fma, MmaSync, Product, Wgmma
from kt.transpiler.products.rings import Acquire, Claim, CopyGathered, CopyTile, Engine, Ring, Slot
from kt.transpiler.products.shared import Pack, PackedType, SharedType, Stage, Unstage, round_up
from kt.transpiler.products.sources import Source, Sources, matrix_in
from kt.transpiler.products.tiers import Choice, Tier, covered

_CLASSES: dict[Tier, type[Product]] = {Tier.FMA: Fma, Tier.MMA_SYNC: MmaSync, Tier.WGMMA: Wgmma}
_SCRATCH_BYTES = 16 * 1024  # leaves the more for rings


@dataclass(frozen=True)
class _Route:
    """How one operand reaches its product."""

    operand: Value
    source: Source | None = None  # straight from this load's ring
    packed: bool = False
    transposed: bool = False


def select_products(kernel: Kernel) -> None:
    choices = {op: tiers.choose_tier(kernel, op) for op in kernel.body.walk() if isinstance(op, Mma)}
    if not choices:
        return
    threads = tiers.count_threads(kernel, choices)
    if kernel.options.block is None:
        kernel.group, kernel.threads = Group(threads), threads
    kernel.scratch_bytes = _SCRATCH_BYTES
    kernel.has_wgmma = any(choice.tier is Tier.WGMMA for choice in choices.values())
    by_rows = tiers.works_by_rows(kernel)
    chosen = {_rewrite(kernel, op, choice): choice.tier for op, choice in choices.items()}
    _Selection(kernel, chosen, by_rows).run()
    remove_dead_code(kernel)


def _is_zero(value: Value) -> bool:
    number = constant_of(underlying(value))
    return number is not None and number == 0 and math.copysign(1, number) > 0


def _nearest_name(value: Value) -> str:
    while (
        value.name is None
        and isinstance(value.op, Expression)
        and (tiles := [v for v in value.op.operands() if v.is_spread])
    ):
        value = tiles[0]
    return value.name or "left"


def _rewrite(kernel: Kernel, op: Mma, choice: Choice) -> Mma:
    """Restate a product as one that its tier can take as it stands."""
    wider = tiers.operand_dtype(kernel, op.a.dtype, choice.tier)
    promoted = choice.tier is Tier.WGMMA and tiers.needs_promotion(op) and not _is_zero(op.acc)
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


class _Selection:
    def __init__(self, kernel: Kernel, chosen: dict[Mma, Tier], by_rows: bool) -> None:
        self._kernel = kernel
        self._chosen = chosen
        self._by_rows = by_rows
        self._threads = kernel.group.count
        self._finder = Sources(kernel, with_tma=kernel.has_wgmma and kernel.options.block is None)
        self._extents: dict[Source, tuple[int, int]] = {}  # that each ring's tile must cover
        self._tiles: dict[Source, Value] = {}
        self._made: dict[object, Value] = {}

    def run(self) -> None:
        routes = {op: (self._route(op, left=True), self._route(op, left=False)) for op in self._chosen}
        products = {op: self._product(op, pair) for op, pair in routes.items()}
        for op, pair in routes.items():
            for route, left in zip(pair, (True, False), strict=True):
                if route.source:
                    self._cover(route.source, self._read_extents(products[op], route, left))
                for source in [] if route.source else self._finder.behind(op, route.operand):
                    self._cover(source, source.matrix)
        for op, pair in routes.items():  # while the loads are still there to stand after
            product = products[op]
            product.a, product.b = (
                self._deliver(product, route, left) for route, left in zip(pair, (True, False), strict=True)
            )
        for block in list(self._kernel.body.walk_blocks()):
            self._make_rings(block)
        for op, pair in routes.items():
            product = products[op].at(op)
            product.a, product.b = (
                self._tiles[r.source] if r.source else v for r, v in zip(pair, (product.a, product.b), strict=True)
            )
            product.acc = None if _is_zero(op.acc) else op.acc
            product.results, op.result.op = op.results, product
            self._kernel.body.replace(op, [product])
        for op, loops in enclosing(self._kernel.body).items():
            for loop in loops if isinstance(op, Product) else ():
                if isinstance(loop, Loop):
                    loop.unroll = False

    def _route(self, op: Mma, *, left: bool) -> _Route:
        operand, tier = op.a if left else op.b, self._chosen[op]
        root, axes = matrix_in(operand)
        k_axis = 1 if left else 0
        any_major = tier is Tier.FMA or operand.dtype.itemsize == 2
        whole_steps = tier is Tier.FMA or operand.shape[k_axis - 2] * operand.dtype.itemsize % STEP_BYTES == 0
        source = self._finder.find(root.op) if axes else None
        if axes and source and whole_steps and (any_major or source.axes[1] == axes[k_axis]):
            return _Route(operand, source, transposed=source.axes != axes)
        loaded = isinstance(root.op, Load | Gather)
        contiguous = root.op.pattern.axis if isinstance(root.op, Load | Gather) else max(axes or [0])
        is_transposed = axes is not None and contiguous == axes[0]
        if left and tier is not Tier.FMA and len(operand.shape) == 2 and not is_transposed and (source or not loaded):
            return _Route(operand, packed=True)
        return _Route(operand, transposed=is_transposed if any_major else not left)

    def _product(self, op: Mma, routes: tuple[_Route, _Route]) -> Product:
        """Its operands are still the tiles."""
        tier, shape, itemsize = self._chosen[op], op.acc.shape, op.a.dtype.itemsize
        n, k = shape[-1], op.a.shape[-1]
        if tier is Tier.FMA:
            run = min(4, 16 // itemsize)
            layout = fragments.fma_layout(
                shape, self._threads, run if routes[0].transposed else 1, 1 if routes[1].transposed else run
            )
            columns, depth = covered(n), k
        else:
            layout = fragments.sums_layout(shape, self._threads, self._row_warps(op))
            columns, depth = fragments.registers_along(layout, -1) * 4, round_up(k, STEP_BYTES // itemsize)
            if columns == covered(n):
                columns = min(
                    columns, round_up(n, 2 * FRAGMENT_COLUMNS if op.acc.dtype.is_integer else FRAGMENT_COLUMNS)
                )
        transposed = (routes[0].transposed, routes[1].transposed)
        return _CLASSES[tier](op.a, op.b, op.acc, op.acc.dtype, layout, transposed, columns, depth).at(op)

    def _row_warps(self, op: Mma) -> int:
        m, n = map(covered, op.acc.shape[-2:])
        return tiers.row_warps(self._chosen[op], m, n, self._threads, self._by_rows)

    @staticmethod
    def _read_extents(product: Product, route: _Route, left: bool) -> tuple[int, int]:
        """The rows and columns of an operand's shared tile that a product reads."""
        m, n = map(covered, product.layout.shape[-2:])
        n = n if product.layout.thread_mask([-1]) >> 5 or isinstance(product, Fma) else product.columns
        rows, columns = (m, product.depth) if left else (product.depth, n)
        return (columns, rows) if route.transposed else (rows, columns)

    def _cover(self, source: Source, extents: tuple[int, int]) -> None:
        known = self._extents.get(source, source.matrix)
        self._extents[source] = max(known[0], extents[0]), max(known[1], extents[1])

    def _deliver(self, product: Product, route: _Route, left: bool) -> Value:
        """Pack or stage an operand right after it is made, which is outside any loop that only uses it."""
        operand = route.operand
        if route.source:
            return operand
        root, axes = matrix_in(operand)
        type: PackedType | SharedType
        if route.packed:
            rows = 1 << (product.layout.thread_mask([-2]) >> 5).bit_count()
            layout = fragments.left_operand_layout(operand.shape, self._threads, rows, operand.dtype.itemsize)
            type = PackedType(operand.dtype, layout)
        else:
            extents = self._read_extents(product, route, left)
            planes = covered(operand.shape[0]) if len(operand.shape) > 2 else 1
            type = SharedType.covering(operand.dtype, *extents, extents[1], planes)
        key = (
            root if axes else operand,
            axes and axes[:: -1 if route.transposed else 1],
            not axes and route.transposed,
            type,
            isinstance(product, Wgmma),
        )
        if key not in self._made:
            with building(self._kernel, operand.op or product) as ops:
                rank = len(operand.shape)
                tile = permuted(operand, (*range(rank - 2), rank - 1, rank - 2)) if route.transposed else operand
                if isinstance(type, PackedType):
                    self._made[key] = build(Pack(tile, type))
                    self._made[key].name = f"{_nearest_name(operand)}_packed"
                else:
                    transposes = route.transposed and operand.dtype.itemsize != 2 and not isinstance(product, Fma)
                    self._made[key] = build(Stage(tile, type, isinstance(product, Wgmma), transposes))
            self._insert_after(operand, ops)
        return self._made[key]

    def _insert_after(self, value: Value, ops: list[Op]) -> None:
        """Put `ops` after the value under the views of `value`, and move those views there too."""
        root, views = underlying(value), []
        while value is not root and value.op:
            views.insert(0, value.op)
            (value,) = value.op.operands()
        mapping: dict[Value, Value] = {}
        ops = [*(view.clone(mapping) for view in views), *ops]
        for op in ops:
            op.replace_operands(mapping)
        if root.op:
            self._kernel.body.replace(root.op, [root.op, *ops])
        else:
            next(block for block in self._kernel.body.walk_blocks() if root in block.parameters).ops[:0] = ops

    def _make_rings(self, block: Block) -> None:
        """Loads share a ring if one loop runs them ahead, or if TMA fetches them with nothing in between."""
        sources = {source.op: source for source in self._extents}
        groups: list[list[Source]] = []
        open_groups: dict[Engine, list[Source]] = {}
        for op in block.ops:
            if isinstance(op, Load | Gather) and op in sources:
                group = open_groups.setdefault(sources[op].engine, [])
                groups += [] if group else [group]
                group.append(sources[op])
            elif not isinstance(op, Expression | Load | Gather | Stage | Pack):
                open_groups.pop(Engine.TMA, None)
        for group in groups:
            self._make_ring(block, group)

    def _make_ring(self, block: Block, group: list[Source]) -> None:
        """The stage is acquired where its first load stood, and filled where its last did."""
        ring = Ring(group[0].engine)
        for source in group:
            value, (_, columns) = source.op.result, source.matrix
            type = SharedType.covering(value.dtype, *self._extents[source], columns)
            ring.slots.append(Slot(value.name or f"{source.op.array.name}_tile", type, source.matrix))
        acquire = Acquire(ring, self._kernel.has_wgmma).at(group[0].op)
        block.replace(group[0].op, [acquire, group[0].op])
        copies: list[Op] = [Claim(ring).at(group[0].op)]
        for slot, (source, tile) in enumerate(zip(group, acquire.results, strict=True)):
            op = source.op
            tile.name, self._tiles[source] = op.result.name, tile
            layout: Layout = op.pattern.preferred(self._threads)
            if isinstance(op, Load):
                copies.append(CopyTile(ring, slot, op.array, op.index, source.axes, layout).at(op))
            else:
                copies.append(
                    CopyGathered(
                        op.array, op.indices, op.shape, op.mask, ring, slot, source.axes, layout, runs=op.runs
                    ).at(op)
                )
            with building(self._kernel, op) as ops:
                matrix = build(Unstage(tile, source.matrix))
                whole = reshaped(
                    permuted(matrix, (0, 1) if source.axes[0] < source.axes[1] else (1, 0)), op.result.shape
                )
            matrix.name = op.result.name and f"{op.result.name}_tile"
            block.replace(op, [*(copies if source is group[-1] else []), *ops])
            self._kernel.body.replace_uses({op.result: whole})
