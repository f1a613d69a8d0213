"""An MMA by each kind of instruction, once its operands are where that reads them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import DType, bfloat16, float8_e4m3fn, float8_e5m2, float16, float32, int8, int32, tfloat32, uint8
from kt._core.errors import TileInternalError
from kt.transpiler import cpp
from kt.transpiler.hw.smem import PackedType, SharedType, reads_of
from kt.transpiler.ir.core import Anchor, Block, Convert, Op, PerRegister, Value
from kt.transpiler.ir.effects import Agent, Effects, Queue, acquires
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import PendingType, TileType, Type
from kt.transpiler.layout.fragments import STEP_BYTES, registers_along, warp_columns, warp_rows
from kt.transpiler.layout.registers import REGISTER, Layout
from kt.transpiler.ops.constants import spell_size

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
class MmaInstruction(Op):
    """Adds `a @ b` to `acc` in place. Without `acc`, the accumulator starts at zero."""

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

    def effects(self) -> Effects:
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

    @property
    def operand_registers(self) -> int:
        """Those that it needs for operands, if they are more than a few."""
        return 0

    def _multiply(self, out: Emitter, function: str, *template: object, more: Sequence[object] = ()) -> None:
        if self.acc:
            out.define(self.result, out.registers(self.acc), "acc", mutable=True)
        out.statement(self._multiplication(out, function, *template, more=more))

    def _multiplication(self, out: Emitter, function: str, *template: object, more: Sequence[object] = ()) -> cpp.Expr:
        out.cooperate()
        operands = [
            cpp.call("kt::transposed", out.registers(operand)) if transposed else out.registers(operand)
            for operand, transposed in zip((self.a, self.b), self.transposed, strict=True)
        ]
        inputs = (out.group, out.registers(self.result), *operands, *more)
        return cpp.call(function, *inputs, template=(out.layout(self.layout), *template))

    def _spell_depth(self, out: Emitter) -> str:
        return cpp.labelled("K", spell_size(out, self.depth))

    def _start_at_zero(self, out: Emitter) -> None:
        if not self.acc:
            out.fill(
                self.result,
                cpp.Expr("0.0f" if self.dtype is float32 else "0.0" if self.dtype.is_float else "0"),
                "acc",
            )


class Fma(MmaInstruction):
    @property
    def operand_registers(self) -> int:
        return sum(registers_along(self.layout, axis) for axis in (-2, -1)) * max(1, self.dtype.itemsize // 4)

    def emit(self, out: Emitter) -> None:
        out.include("fma_mma")
        self._start_at_zero(out)
        patch = (registers_along(self.layout, -2), registers_along(self.layout, -1))
        runs = (_leading_run(self.layout, -2), _leading_run(self.layout, -1))
        shape = f"kt::Patch<{', '.join(map(str, patch + runs))}>"
        self._multiply(out, "kt::fma_mma", shape, self._spell_depth(out))


def _leading_run(layout: Layout, axis: int) -> int:
    """How many of a thread's consecutive rows or columns are neighbours."""
    return 1 << [*(bit.source == REGISTER for bit in layout.axes[axis]), False].index(False)


@dataclass(eq=False)
class MmaSync(MmaInstruction):
    promotes: bool = False  # each instruction starts from zero, and its result is added to the accumulator in float32

    def emit(self, out: Emitter) -> None:
        function = "warp_mma_f64" if self.dtype.itemsize == 8 else "warp_mma"
        out.include(function)
        self._start_at_zero(out)
        held = (warp_rows(self.layout), warp_columns(self.layout))
        used = [self.columns] * (self.columns != held[1])
        self._multiply(
            out,
            f"kt::{function}",
            f"kt::WarpTile<{', '.join(map(str, (*held, *used)))}>",
            self._spell_depth(out),
            *[cpp.labelled("Promote", "true")] * self.promotes,
        )


@dataclass(eq=False)
class LaterSteps(Queue):
    """Those of an MMA that a `Pace` starts."""

    count: int
    variable: str = ""  # in the C++, once it is declared

    def __str__(self) -> str:
        return str(self.count)


@dataclass(eq=False)
class Wgmma(MmaInstruction):
    """It stands for the whole MMA until a pass makes it asynchronous, and adds a `WgmmaWait` for its pending result."""

    takes_pending = True

    is_async: bool = False
    origin: tuple[int, int] = (0, 0)  # of the part of `a @ b` that it computes
    overwrites: Value | None = None  # an earlier result that is used up, whose registers it takes
    by_steps: bool = False  # it starts before the whole of its left operand has been computed
    rows: int | None = None  # that it computes, if it leaves out blocks of them that lie wholly in the padding
    later_steps: LaterSteps | None = None  # if only its first step along K starts here

    def result_types(self) -> Sequence[Type]:
        return [(PendingType if self.is_async else TileType)(self.dtype, self.layout.shape)]

    def effects(self) -> Effects:
        return *reads_of(self.a, Agent.ASYNC_PROXY), *reads_of(self.b, Agent.ASYNC_PROXY)

    def updates(self) -> Iterable[tuple[Value, Value]]:
        return [(self.result, self.overwrites)] if self.overwrites else super().updates()

    def in_registers(self) -> Iterable[Value]:
        return [self.overwrites] if self.overwrites else super().in_registers()

    def make_async(self) -> None:
        self.is_async = True
        (self.result.type,) = self.result_types()

    @property
    def steps(self) -> int:
        return -(-self.depth * _dtype(self.a).itemsize // STEP_BYTES)

    @property
    def instruction(self) -> str:
        a, b = _dtype(self.a), _dtype(self.b)
        return f"m64n{self.columns}k{STEP_BYTES // a.itemsize}_{_PTX_NAMES[self.dtype]}_{_PTX_NAMES[a]}_{_PTX_NAMES[b]}"

    def instruction_to_cpp(self, out: Emitter) -> str:
        out.include("warpgroup_mma")
        out.include(f"ptx/wgmma_{self.instruction}")
        return out.alias(f"Wgmma64x{self.columns}", f"kt::Wgmma_{self.instruction}")

    def emit(self, out: Emitter) -> None:
        is_in_flight = self.acc is not None and isinstance(self.acc.type, PendingType)
        if self.overwrites:
            out.define(self.result, out.registers(self.overwrites), "acc", mutable=True)
        elif self.acc is None:
            out.declare(self.result, "acc")
        elif is_in_flight and out.variables[self.acc] is not out.variables[self.result]:
            raise TileInternalError("an accumulator would be copied while it is in flight", self.location)
        if self.later_steps:
            out.include("paced_mma")
            start = self._multiplication(out, "kt::wgmma_paced", self.instruction_to_cpp(out), self._spell_depth(out))
            self.later_steps.variable = out.names.local(f"{out.registers(self.result)}_mma")
            out.statement(f"const auto {self.later_steps.variable} = {start}")
            return
        scale_d = ["kt::ScaleD::Zero"] if self.acc is None else ["kt::ScaleD::OneInFlight"] * is_in_flight
        by_steps = [*(scale_d or ["kt::ScaleD::One"]), cpp.labelled("BySteps", True)]
        options = [self._spell_depth(out), *(by_steps if self.by_steps else scale_d)]
        origin = [cpp.labelled("origin", cpp.braces(self.origin))] * any(self.origin)
        if self.rows:
            out.include("short_mma")
            options.insert(0, cpp.labelled("Rows", self.rows))
        function = "kt::short_wgmma_async" if self.rows else "kt::wgmma_async"
        self._multiply(out, function, self.instruction_to_cpp(out), *options, more=origin)


@dataclass(eq=False)
class Pace(PerRegister):
    """Starts the later steps of an MMA, as the registers of `tile` are computed."""

    steps: LaterSteps
    tile: Value

    @property
    def loop_layout(self) -> Layout:
        return self.tile.assigned_layout

    def effects(self) -> Effects:
        return [acquires(self.steps)]

    def before_loop(self, out: Emitter) -> None:
        pass

    def in_loop(self, out: Emitter) -> None:
        out.statement(cpp.call(f"{self.steps.variable}.pace", out.registers(self.tile), out.register))


TENSOR_CORES = Queue()


@dataclass(eq=False)
class WgmmaWait(Op):
    """Wait for all MMAs but the latest `pending`. The results are their `accumulators`, now whole."""

    takes_pending = True

    pending: int
    accumulators: tuple[Value, ...] = ()
    used: tuple[int, ...] = ()  # for each accumulator, the columns that its MMA computes
    sources: tuple[Value, ...] = ()  # the operands that were being read until now

    def result_types(self) -> Sequence[Type]:
        return [TileType(value.dtype, value.shape) for value in self.accumulators]

    def effects(self) -> Effects:
        return acquires(TENSOR_CORES), *(
            each for source in self.sources for each in reads_of(source, Agent.ASYNC_PROXY)
        )

    def updates(self) -> Iterable[tuple[Value, Value]]:
        return zip(self.results, self.accumulators, strict=True)

    def emit(self, out: Emitter) -> None:
        kept: list[object] = []
        for value, used in zip(self.accumulators, self.used, strict=True):
            held = warp_columns(value.assigned_layout)
            tile = out.registers(value)
            kept.append(tile if used == held else cpp.call("kt::first_columns", tile, template=[used, held]))
        kept += [out.registers(source) for source in self.sources if isinstance(source.type, PackedType)]
        out.statement(cpp.call("kt::wgmma_wait", *kept, template=[cpp.labelled("Pending", self.pending)]))
        for result, value in self.updates():
            out.define(result, out.registers(value), "acc")


def wait_for(
    pending: int, accumulators: dict[Value, Wgmma], sources: Iterable[Value], users: list[Op], last: Op
) -> WgmmaWait:
    """Make a wait for some MMAs' accumulators, and give its results to those of `users` that used them."""
    mmas = accumulators.values()
    wait = WgmmaWait(pending, tuple(accumulators), tuple(op.columns for op in mmas), tuple(dict.fromkeys(sources)))
    for result, value in zip(wait.at(last).results, accumulators, strict=True):
        result.layout, result.name = value.layout, value.name
    Block([], users).replace_uses(dict(zip(accumulators, wait.results, strict=True)))
    return wait


@dataclass(eq=False)
class InitAccumulator(Op):
    """An accumulator in registers of its own, before a loop whose MMAs stay in flight."""

    initial: Value
    is_constant: bool

    def result_types(self) -> Sequence[Type]:
        return [PendingType(self.initial.dtype, self.initial.shape)]

    def effects(self) -> Effects:
        return ()

    def updates(self) -> Iterable[tuple[Value, Value]]:
        return [(self.result, self.initial)]

    def emit(self, out: Emitter) -> None:
        out.define(self.result, out.registers(self.initial), "acc", mutable=True)
        function = "kt::fence_accumulator" if self.is_constant else "kt::init_accumulator"
        out.statement(cpp.call(function, out.registers(self.result)))


@dataclass(eq=False)
class SchedulingFence(Op):
    """Keeps the work that computes `done` before the wait that follows."""

    done: tuple[Value, ...]

    def effects(self) -> Effects:
        return ()

    def emit(self, out: Emitter) -> None:
        out.note(cpp.call("kt::fence_operands", *map(out.registers, self.done)), "so that this work runs under the MMA")


def accumulator_registers(dtype: DType, shape: Sequence[int], threads: int) -> int:
    """The 32-bit registers that a thread needs for its share of the accumulator."""
    return -(-math.prod(shape) * max(1, dtype.itemsize // 4) // threads)
