"""A product on each of the three tiers, once its operands are where that tier reads them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import DType, bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, int8, int32, tfloat32, uint8
from kt._core.errors import TileInternalError
from kt.transpiler import cpp
from kt.transpiler.hw.smem import PackedType, SharedType, reads_of
from kt.transpiler.ir.core import Access, Anchor, Block, Convert, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.fragments import STEP_BYTES, registers_along, warp_columns, warp_rows
from kt.transpiler.layout.registers import REGISTER, Layout

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_PTX_NAMES = {
    **{float16: "f16", bfloat16: "bf16", tfloat32: "tf32", float32: "f32", int32: "s32"},
    **{float8_e4m3fn: "e4m3", float8_e5m2: "e5m2", int8: "s8", uint8: "u8"},
}


def _dtype(operand: Value) -> DType:
    assert isinstance(operand.type, SharedType | PackedType)
    return operand.type.dtype


@dataclass(eq=False)
class MmaAtom(Op):
    """Adds `a @ b` to `acc` in place. Without `acc`, the sums start at zero."""

    a: Value
    b: Value
    acc: Value | None
    dtype: DType
    layout: Layout
    transposed: tuple[bool, bool]  # each operand is the transpose of the matrix in shared memory
    columns: int  # that each warp computes; it leaves out those that lie wholly in the padding
    depth: int  # along K, likewise

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.dtype, self.layout.shape)]

    def accesses(self) -> Iterable[Access]:
        return reads_of(self.a) + reads_of(self.b)

    def updates(self) -> Iterable[tuple[Value, Value]]:
        return [(self.result, self.acc)] if self.acc else []

    def in_registers(self) -> Iterable[Value]:
        return [self.acc] if self.acc else []

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [Anchor(value, self.layout, (2, 0)) for value in (self.result, self.acc) if value]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.result.layout = self.layout
        self.acc = self.acc and convert(self.acc, self.layout, exactly=True)

    def _multiply(self, out: Emitter, function: str, *template: object) -> None:
        out.cooperate()
        if self.acc:
            out.define(self.result, out.registers(self.acc), "sums", mutable=True)
        operands = [
            cpp.call("kt::transposed", out.registers(operand)) if transposed else out.registers(operand)
            for operand, transposed in zip((self.a, self.b), self.transposed, strict=True)
        ]
        inputs = (out.group, out.registers(self.result), *operands)
        out.statement(cpp.call(function, *inputs, template=(out.layout(self.layout), *template)))

    def _start_at_zero(self, out: Emitter) -> None:
        if not self.acc:
            out.fill(
                self.result,
                cpp.Expr("0.0f" if self.dtype is float32 else "0.0" if self.dtype.is_float else "0"),
                "sums",
            )


class Fma(MmaAtom):
    def emit(self, out: Emitter) -> None:
        out.include("fma_mma")
        self._start_at_zero(out)
        patch = (registers_along(self.layout, -2), registers_along(self.layout, -1))
        runs = (_leading_run(self.layout, -2), _leading_run(self.layout, -1))
        shape = f"kt::Patch<{', '.join(map(str, patch + runs))}>"
        self._multiply(out, "kt::fma_mma", shape, cpp.labelled("K", self.depth))


def _leading_run(layout: Layout, axis: int) -> int:
    """How many of a thread's consecutive rows or columns are neighbours."""
    return 1 << [*(bit.source == REGISTER for bit in layout.axes[axis]), False].index(False)


@dataclass(eq=False)
class MmaSync(MmaAtom):
    promotes: bool = False  # each instruction starts from zero, and its result is added to the sums in float32

    def emit(self, out: Emitter) -> None:
        out.include("warp_mma")
        self._start_at_zero(out)
        held = (warp_rows(self.layout), warp_columns(self.layout))
        used = [self.columns] * (self.columns != held[1])
        self._multiply(
            out,
            "kt::warp_mma",
            f"kt::WarpTile<{', '.join(map(str, (*held, *used)))}>",
            cpp.labelled("K", self.depth),
            *[cpp.labelled("Promote", "true")] * self.promotes,
        )


@dataclass(eq=False)
class Wgmma(MmaAtom):
    """Only starts the product: its result is whole after a `WgmmaWait`."""

    stays_in_flight: bool = False  # into the next iteration of its loop

    @property
    def instruction(self) -> str:
        a, b = _dtype(self.a), _dtype(self.b)
        return f"m64n{self.columns}k{STEP_BYTES // a.itemsize}_{_PTX_NAMES[self.dtype]}_{_PTX_NAMES[a]}_{_PTX_NAMES[b]}"

    def instruction_to_cpp(self, out: Emitter) -> str:
        out.include("warpgroup_mma")
        out.include(f"ptx/wgmma_{self.instruction}")
        return out.alias(f"Wgmma64x{self.columns}", f"kt::Wgmma_{self.instruction}")

    def emit(self, out: Emitter) -> None:
        if self.acc is None:
            out.declare(self.result, "sums")
        elif self.stays_in_flight and out.variables[self.acc] is not out.variables[self.result]:
            raise TileInternalError("the sums of a product would be copied while it is in flight", self.location)
        onto = ["kt::ScaleD::Zero"] if self.acc is None else ["kt::ScaleD::OneInFlight"] if self.stays_in_flight else []
        options = [cpp.labelled("K", self.depth), *onto]
        self._multiply(out, "kt::wgmma_async", self.instruction_to_cpp(out), *options)


@dataclass(eq=False)
class WgmmaWait(Op):
    """Wait for all products but the latest `pending`. The results are their `sums`, now whole."""

    has_effect = True

    pending: int
    sums: tuple[Value, ...] = ()
    used: tuple[int, ...] = ()  # for each of the sums, the columns that its product computes
    sources: tuple[Value, ...] = ()  # the operands that were being read until now

    def result_types(self) -> Sequence[Type]:
        return [value.type for value in self.sums]

    def accesses(self) -> Iterable[Access]:
        return [access for source in self.sources for access in reads_of(source)]

    def updates(self) -> Iterable[tuple[Value, Value]]:
        return zip(self.results, self.sums, strict=True)

    def emit(self, out: Emitter) -> None:
        kept: list[object] = []
        for value, used in zip(self.sums, self.used, strict=True):
            held = warp_columns(value.assigned_layout)
            tile = out.registers(value)
            kept.append(tile if used == held else cpp.call("kt::first_columns", tile, template=[used, held]))
        kept += [out.registers(source) for source in self.sources if isinstance(source.type, PackedType)]
        out.statement(cpp.call("kt::wgmma_wait", *kept, template=[cpp.labelled("Pending", self.pending)]))
        for result, value in self.updates():
            out.define(result, out.registers(value), "sums")


def wait_for(pending: int, sums: dict[Value, Wgmma], sources: Iterable[Value], users: list[Op]) -> WgmmaWait:
    """Make a wait for some products' sums, and give its results to those of `users` that used the sums."""
    products = list(sums.values())
    wait = WgmmaWait(pending, tuple(sums), tuple(op.columns for op in products), tuple(dict.fromkeys(sources)))
    for result, value in zip(wait.at(products[-1]).results, sums, strict=True):
        result.layout, result.name = value.layout, value.name
    Block([], users).replace_uses(dict(zip(sums, wait.results, strict=True)))
    return wait


@dataclass(eq=False)
class InitAccumulator(Op):
    """Sums in registers of their own, before a loop of products that stay in flight."""

    sums: Value
    is_constant: bool

    def result_types(self) -> Sequence[Type]:
        return [self.sums.type]

    def updates(self) -> Iterable[tuple[Value, Value]]:
        return [(self.result, self.sums)]

    def emit(self, out: Emitter) -> None:
        out.define(self.result, out.registers(self.sums), "sums", mutable=True)
        out.statement(
            cpp.call(
                "kt::fence_accumulator" if self.is_constant else "kt::init_accumulator", out.registers(self.result)
            )
        )


@dataclass(eq=False)
class SchedulingFence(Op):
    """Keeps the work that computes `done` before the wait that follows."""

    has_effect = True

    done: tuple[Value, ...]

    def emit(self, out: Emitter) -> None:
        out.note(cpp.call("kt::fence_operands", *map(out.registers, self.done)), "so that it runs under the product")


def accumulator_registers(dtype: DType, shape: Sequence[int], threads: int) -> int:
    """The 32-bit registers that a thread needs for its share of the sums."""
    return -(-math.prod(shape) * max(1, dtype.itemsize // 4) // threads)
