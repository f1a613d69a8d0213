"""Operands of MMAs: tiles in shared memory, and left operands packed in registers."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from kt._core.abi import VECTOR_BYTES
from kt._core.dtypes import DType
from kt._core.target import WARP
from kt.transpiler import cpp
from kt.transpiler.ir.core import Anchor, Convert, Expression, Op, Value
from kt.transpiler.ir.effects import GUARDED, SHARED_PROXY_FENCE, Agent, Effect, Effects, Kind
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.numbers import spelt_as
from kt.transpiler.ir.smem import Buffer, Pool, Request
from kt.transpiler.ir.types import Shape, TileType, Type
from kt.transpiler.layout import blocked
from kt.transpiler.layout.registers import Layout, bit_count, register_bits, thread_bits
from kt.transpiler.ops.constants import spell_size

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

SWIZZLES = (128, 64, 32)
ATOM_ROWS = 8  # a swizzle repeats after this many


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@dataclass(frozen=True)
class SharedType(Type):
    """A row-major matrix, or `planes` of them, in the swizzled form that TMA, `ldmatrix` and `wgmma` all know.

    The extents are those of the storage, which covers whatever an MMA reads of the tile's padding.
    """

    dtype: DType
    rows: int
    columns: int
    swizzle_bytes: int
    planes: int = 1

    @staticmethod
    def covering(dtype: DType, rows: int, columns: int, filled_columns: int, planes: int = 1) -> SharedType:
        """The swizzle is the widest whose boxes make up `filled_columns` exactly."""
        filled_bytes = round_up(filled_columns * dtype.itemsize, SWIZZLES[-1])
        swizzle = next(width for width in SWIZZLES if filled_bytes % width == 0)
        return SharedType(
            dtype, round_up(rows, ATOM_ROWS), round_up(columns, swizzle // dtype.itemsize), swizzle, planes
        )

    @staticmethod
    def dense(dtype: DType, rows: int, columns: int, planes: int) -> SharedType:
        """For many small matrices that only FMA loops read, which whole atoms would blow up many times over."""
        assert planes % ATOM_ROWS == 0  # so the size is a multiple of the alignment
        row_bytes = max(2, dtype.itemsize << bit_count(columns))
        if row_bytes < SWIZZLES[-1]:
            return SharedType(dtype, rows, row_bytes // dtype.itemsize, row_bytes, planes)
        return replace(SharedType.covering(dtype, rows, columns, columns, planes), rows=rows)

    @property
    def matrix(self) -> tuple[int, int]:
        return self.rows, self.columns

    def named_after(self, *matrices: Shape) -> SharedType:
        """The same type, with the user's names for the extents that it has in common with all of `matrices`."""
        rows, columns = (spelt_as(size, *extents) for size, *extents in zip(self.matrix, *matrices, strict=True))
        return replace(self, rows=rows, columns=columns)

    @property
    def box_columns(self) -> int:
        return self.swizzle_bytes // self.dtype.itemsize

    @property
    def size_bytes(self) -> int:
        return self.planes * self.rows * self.columns * self.dtype.itemsize

    @property
    def alignment(self) -> int:
        return ATOM_ROWS * self.swizzle_bytes

    def to_cpp(self, out: Emitter) -> str:
        out.include("shared_tile")
        extents = (spell_size(out, extent) for extent in self.matrix)
        parts = [out.type(self.dtype), *extents, cpp.labelled("Swizzle", self.swizzle_bytes)]
        planes = [cpp.labelled("Planes", spell_size(out, self.planes))] if self.planes > 1 else []
        return f"kt::SharedTile<{', '.join(parts + planes)}>"

    def __str__(self) -> str:
        return f"shared {self.dtype}[{f'{self.planes}, ' * (self.planes > 1)}{self.rows}, {self.columns}]"


def vector_run(layout: Layout, dtype: DType) -> int:
    """How many registers of `layout` one access to a row of a shared tile can move."""
    return min(layout.run(-1), VECTOR_BYTES // dtype.itemsize)


def _as_fragments(out: Emitter, layout: Layout, dtype: DType) -> list[object] | None:
    """The template arguments with which `ldmatrix` or `stmatrix` moves a tile in this layout, if they can."""
    in_word = register_bits(*range(bit_count(max(1, 4 // dtype.itemsize))))
    if layout.is_padded or dtype.itemsize > 4 or layout.registers * dtype.itemsize < VECTOR_BYTES:
        return None
    is_plain = layout.axes[-1][: len(in_word) + 2] == in_word + thread_bits(0, 1)
    is_transposed = dtype.itemsize == 2 and layout.axes[-1][:3] == thread_bits(2, 3, 4)
    if layout.copies_mask(WARP) or not (is_plain or is_transposed):
        return None
    out.include("shared_fragments")
    return [out.layout(layout), *[cpp.labelled("Transposed", True)] * is_transposed]


def along_rows(tile: TileType, threads: int) -> Layout:
    run = blocked.longest_run(tile.shape[-1], VECTOR_BYTES // tile.dtype.itemsize)
    return blocked.blocked(tile.shape, threads, len(tile.shape) - 1, run)


def clear(out: Emitter, buffer: cpp.Expr | str, *, by_whole_block: bool = False) -> None:
    """Write the padding of a buffer too. The whole block does so only before a barrier of its own."""
    out.include("clear")
    count = out.kernel.threads if by_whole_block else out.threads.count
    thread = "threadIdx.x" if by_whole_block else f"{out.group}.thread"
    template = [count, cpp.labelled("ForAsyncProxy", out.kernel.has_warpgroups)]
    out.note(cpp.call("kt::clear", buffer, thread, template=template), "MMAs read the padding too")
    if not by_whole_block:
        out.statement(f"{out.group}.sync()")


class SharedTileOp(Op):
    """An operation whose results are tiles in shared memory."""

    @abc.abstractmethod
    def access(self, kind: Kind, agent: Agent = Agent.THREADS) -> Effect:
        """The effect of an access to those tiles."""


def reads_of(operand: Value, agent: Agent = Agent.THREADS) -> list[Effect]:
    return [operand.op.access(Kind.READ, agent)] if isinstance(operand.op, SharedTileOp) else []


@dataclass(eq=False)
class StoreToSmem(SharedTileOp):
    """Write a tile from registers to shared memory, with zeros for its padding."""

    tile: Value
    type: SharedType
    for_async_proxy: bool
    transposes: bool  # the tile's rows were columns where it came from
    pads_depth: bool  # an MMA reads some of those zeros
    turn: Value | None = None  # which of two buffers it writes, if it has two
    buffer: Buffer = field(default_factory=Buffer)

    def result_types(self) -> Sequence[Type]:
        return [self.type]

    def access(self, kind: Kind, agent: Agent = Agent.THREADS) -> Effect:
        return Effect(kind, self.buffer, agent, GUARDED if self.turn else None)

    def effects(self) -> Effects:
        return self.access(Kind.WRITE), *[SHARED_PROXY_FENCE] * self.for_async_proxy

    def shared_memory(self, kernel: KernelIR) -> Request:
        size_bytes = self.type.size_bytes * (2 if self.turn else 1)
        return Request(self.buffer, size_bytes, self.type.alignment, None if self.turn else Pool.OPERAND)

    def _preferred(self, threads: int) -> Layout:
        layout = along_rows(self.tile.tile, threads)
        if not self.transposes or len(self.tile.shape) != 2:
            return layout
        # Runs along a row, and lanes down the rows: free of bank conflicts both here and where it is read from.
        rows, columns = layout.axes
        run_bits = layout.run(1).bit_length() - 1
        rest = columns[run_bits:] + rows
        return Layout(layout.shape, (rest[: len(rows)], columns[:run_bits] + rest[len(rows) :]))

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [Anchor(self.tile, self._preferred(kernel.group.count), (0, self.tile.tile.size, False, 1))]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.tile = convert(self.tile, self.tile.layout or self._preferred(kernel.group.count), exactly=True)

    def in_registers(self) -> Iterable[Value]:
        return [self.tile]

    def emit(self, out: Emitter) -> None:
        out.cooperate()
        tile, layout = out.registers(self.tile), self.tile.assigned_layout
        type = f"kt::Alternating<{self.type.to_cpp(out)}>" if self.turn else self.type.to_cpp(out)
        buffer = out.shared_member(self, str(tile), type)
        if self.turn:
            chosen = cpp.subscript(buffer, out.scalar(self.turn))
            buffer = cpp.Expr(out.names.local(f"{tile}_buffer"))
            out.statement(f"auto& {buffer} = {chosen}")
        out.refer(self.result, buffer)
        if out.kernel.options.checked and self.type.size_bytes > self.tile.tile.size * self.tile.dtype.itemsize:
            clear(out, buffer)
        fragments = _as_fragments(out, layout, self.tile.dtype) if out.kernel.target.has_stmatrix else None
        template = fragments or [out.layout(layout), cpp.labelled("Run", vector_run(layout, self.tile.dtype))]
        function = "kt::store_fragments" if fragments else "kt::store_to_smem"
        out.statement(cpp.call(function, out.group, buffer, tile, template=template))
        if self.for_async_proxy:
            out.include("ptx/proxy_fence")
            out.note("kt::fence_async_proxy()", "wgmma reads shared memory by another path")


@dataclass(eq=False)
class LoadFromSmem(Op):
    """Read a tile from shared memory into registers, in any layout."""

    source: Value
    shape: Shape

    def effects(self) -> Effects:
        return reads_of(self.source)

    def result_types(self) -> Sequence[Type]:
        assert isinstance(self.source.type, SharedType)
        return [TileType(self.source.type.dtype, self.shape)]

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        tile = self.result.tile
        return [Anchor(self.result, along_rows(tile, kernel.group.count), (0, tile.size, False, 0))]

    def emit(self, out: Emitter) -> None:
        layout = self.result.assigned_layout
        fragments = _as_fragments(out, layout, self.result.dtype)
        template = fragments or [out.layout(layout), cpp.labelled("Run", vector_run(layout, self.result.dtype))]
        function = "kt::load_fragments" if fragments else "kt::load_from_smem"
        out.define(self.result, cpp.call(function, out.group, out.registers(self.source), template=template), "tile")


@dataclass(frozen=True)
class PackedType(Type):
    dtype: DType
    layout: Layout

    def to_cpp(self, out: Emitter) -> str:
        out.include("left_operand")
        return f"kt::LeftOperand<{out.type(self.dtype)}, {out.layout(self.layout)}>"

    def __str__(self) -> str:
        return f"packed {self.dtype}{list(self.layout.shape)}"


@dataclass(eq=False)
class PackOperand(Op):
    """A left operand as the 32-bit registers that tensor cores read, with zeros for its padding."""

    tile: Value
    type: PackedType

    def effects(self) -> Effects:
        return ()

    def result_types(self) -> Sequence[Type]:
        return [self.type]

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [Anchor(self.tile, self.type.layout, (1, 0))]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.tile = convert(self.tile, self.type.layout, exactly=True)

    def emit(self, out: Emitter) -> None:
        out.include("left_operand")
        call = cpp.call(
            "kt::left_operand", out.group, out.registers(self.tile), template=[out.layout(self.type.layout)]
        )
        out.define(self.result, call, "packed", mutable=True)

    def name_for(self, operand: Value) -> str | None:
        return f"{(self.result.name or 'left').removesuffix('_packed')}_narrowed"


def packing_for(user: Op, ops: list[Op], users: dict[Value, list[Op]]) -> set[Op]:
    """Those of `ops` that pack an operand for `user` alone, each with the expression that it alone packs."""
    packs = [op for op in ops if isinstance(op, PackOperand) and users[op.result] == [user]]
    makers = [op.tile.op for op in packs if users[op.tile] == [op]]
    return {*packs, *(op for op in makers if isinstance(op, Expression))}
