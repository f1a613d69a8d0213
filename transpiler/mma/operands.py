"""Brings the operands of MMAs to where their instructions read them: shared memory, or packed registers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kt._core.dtypes import tfloat32
from kt.transpiler.hw.atoms import Atom
from kt.transpiler.hw.interleave import INTERLEAVED_DEPTH, InterleaveLeft, InterleaveRight
from kt.transpiler.hw.mma import MmaInstruction, Wgmma
from kt.transpiler.hw.smem import ATOM_ROWS, PackedType, PackOperand, SharedType, StoreToSmem
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.numbers import spelt_as
from kt.transpiler.layout import fragments
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.mma.async_loads import AsyncLoads, row_axis
from kt.transpiler.mma.tma_rounding import load_behind
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.mma import Mma
from kt.transpiler.ops.shapes import permuted
from kt.transpiler.ops.views import View, positions, through_views, underlying
from kt.transpiler.schedule import MmaPlan


@dataclass(frozen=True)
class Route:
    """How one operand reaches its MMA."""

    operand: Value
    left: bool
    packed: bool = False  # it stays in registers
    transposed: bool = False  # shared memory holds its transpose
    turned: bool = False  # and that, or the operand itself, does not lie as it did where it came from
    interleaved: bool = False  # along K, as the other operand is


def matrix_in(operand: Value) -> tuple[Value, tuple[int, int] | None]:
    """Return the value under an operand's views, and its two axes that are the operand's rows and columns."""
    places = positions(operand.shape)
    root, at = through_views(operand, places)
    is_matrix = len(operand.shape) == 2 and operand.is_distributed and root.tile.size == operand.tile.size
    if not is_matrix or not all(bits in at.axes for bits in places.axes):
        return root, None
    rows, columns = (at.axes.index(bits if bits else places.flat) for bits in places.axes)
    if rows == columns:
        return root, (row_axis(columns), columns) if operand.shape[0] == 1 else (rows, row_axis(rows))
    return root, (rows, columns)


def choose_routes(op: Mma, plan: MmaPlan, loads: AsyncLoads) -> tuple[Route, Route]:
    is_packed = plan.computes_left and plan.atom.uses_tensor_cores and len(op.a.shape) == 2
    left = Route(op.a, left=True, packed=True) if is_packed else _route(op.a, plan.atom, loads, left=True)
    right = _route(op.b, plan.atom, loads, left=False)
    interleaved = not is_packed and _gains_from_interleaving(left, right)
    return replace(left, interleaved=interleaved), replace(right, interleaved=interleaved)


def _gains_from_interleaving(left: Route, right: Route) -> bool:
    """Whether threads compute a left operand of tfloat32, and write the right one."""
    a, b = left.operand, right.operand
    is_computed = left.packed and not load_behind(underlying(a))
    is_written = right.turned or not load_behind(underlying(b))
    return a.dtype is tfloat32 and a.shape[-1] % INTERLEAVED_DEPTH == 0 and is_computed and is_written


def _route(operand: Value, atom: Atom, loads: AsyncLoads, *, left: bool) -> Route:
    """An operand keeps the orientation that it has, unless its atom can only read it along K."""
    root, axes = matrix_in(operand)
    load = load_behind(root)
    lies_transposed = axes is not None and axes[0] == (load.pattern.axis if load else max(axes))
    if not (left or load) and axes is not None and (along_k := _is_computed_along_k(operand)) is not None:
        lies_transposed = along_k
    if load and operand.dtype is tfloat32:  # a lane reads single elements, so any orientation will do for registers
        stays_in_registers = lies_transposed or (root.op is not load and not loads.of(root))
    else:
        stays_in_registers = not (lies_transposed or load)
    if left and atom.uses_tensor_cores and len(operand.shape) == 2 and stays_in_registers:
        return Route(operand, left, packed=True)
    if not left and atom.uses_tensor_cores and next_power_of_2(operand.shape[-1]) < FRAGMENT_COLUMNS:
        return Route(operand, left, transposed=True, turned=not lies_transposed)  # its rows would be too short
    transposed = lies_transposed if not atom.uses_tensor_cores or operand.dtype.itemsize in (2, 8) else not left
    return Route(operand, left, transposed=transposed, turned=transposed != lies_transposed)


def _is_computed_along_k(operand: Value) -> bool | None:
    """Whether the matrix that a right operand is computed from, element by element, is loaded in runs along K."""
    places = positions(operand.shape)
    pending, seen = [through_views(operand, places)], set()
    while pending:
        tile, at = pending.pop()
        if tile in seen or tile.tile.size != operand.tile.size:
            continue
        seen.add(tile)
        if isinstance(tile.op, Elementwise):
            pending += [through_views(value, at) for value in reversed(tile.op.inputs) if value.is_distributed]
        elif (load := load_behind(tile)) and load.pattern.axis is not None:
            return at.axes[load.pattern.axis] == places.axes[0]
    return None


class Operands:
    """Packs or stages each operand once, right after it is made, which is outside any loop that only uses it."""

    def __init__(self, kernel: KernelIR) -> None:
        self._kernel = kernel
        self._delivered: dict[object, Value] = {}

    def deliver(self, mma: MmaInstruction, atom: Atom, route: Route) -> Value:
        operand, rank = route.operand, len(route.operand.shape)
        type = self._packed_type(mma, operand) if route.packed else _shared_type(mma, atom, route)
        is_padded = not route.packed and mma.depth != operand.shape[-1 if route.left else -2]
        with building(self._kernel, operand.op or mma) as ops:
            tile = _interleaved(mma, route) if route.interleaved else operand
            tile = permuted(tile, (*range(rank - 2), rank - 1, rank - 2)) if route.transposed else tile
            if isinstance(type, PackedType):
                result = build(PackOperand(tile, type))
                result.name = f"{_nearest_name(operand)}_packed"
            else:
                result = build(StoreToSmem(tile, type, atom.is_async, route.turned, is_padded))
        key = (*through_views(tile, positions(tile.shape)), tile.shape, type, atom.is_async, is_padded)
        if key not in self._delivered:
            self._delivered[key] = result
            self._insert_after(operand, ops)
        return self._delivered[key]

    def _packed_type(self, mma: MmaInstruction, operand: Value) -> PackedType:
        threads, row_warps = self._kernel.group.count, fragments.warps_along(mma.layout, -2)
        layout = fragments.left_operand_layout(operand.shape, threads, row_warps, operand.dtype.itemsize)
        return PackedType(operand.dtype, layout)

    def _insert_after(self, value: Value, ops: list[Op]) -> None:
        """Put `ops` after the value under the views of `value`, with copies of those views."""
        root = underlying(value)
        views: list[Op] = []
        while isinstance(value.op, View):
            views.insert(0, value.op)
            value = value.op.source
        mapping: dict[Value, Value] = {}
        ops = [*(view.clone(mapping) for view in views), *ops]
        for op in ops:
            op.replace_operands(mapping)
        if root.op:
            self._kernel.body.replace(root.op, [root.op, *ops])
        else:
            next(block for block in self._kernel.body.walk_blocks() if root in block.parameters).ops[:0] = ops


def _interleaved(mma: MmaInstruction, route: Route) -> Value:
    if route.left:
        return build(InterleaveLeft(route.operand, -1, fragments.warps_along(mma.layout, -2)))
    return build(InterleaveRight(route.operand, -2, route.turned))


def _shared_type(mma: MmaInstruction, atom: Atom, route: Route) -> SharedType:
    """The storage covers all that the MMA reads."""
    operand = route.operand
    m, n = map(next_power_of_2, mma.layout.shape[-2:])
    if atom.uses_tensor_cores and fragments.warps_along(mma.layout, -1) == 1:
        n = mma.columns
    if isinstance(mma, Wgmma) and mma.rows:
        m = mma.rows
    rows, columns = ((m, mma.depth) if route.left else (mma.depth, n))[:: -1 if route.transposed else 1]
    planes = spelt_as(next_power_of_2(operand.shape[0]), operand.shape[0]) if operand.shape[:-2] else 1
    if not atom.uses_tensor_cores and planes >= ATOM_ROWS:
        type = SharedType.dense(operand.dtype, rows, columns, planes)
    else:
        type = SharedType.covering(operand.dtype, rows, columns, columns, planes)
    return type.named_after(operand.shape[-2:][:: -1 if route.transposed else 1])


def _nearest_name(value: Value) -> str:
    while value.name is None and isinstance(value.op, Expression):
        tiles = [operand for operand in value.op.operands() if operand.is_distributed]
        if not tiles:
            break
        value = tiles[0]
    return value.name or "left"
