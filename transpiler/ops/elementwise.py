"""The one operation behind every function that works element by element. Each function is a `Function`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, Kind, int32
from kt.transpiler import cpp
from kt.transpiler.cpp.names import ForeignNames
from kt.transpiler.ir.core import Convert, Expression, Link, Value
from kt.transpiler.ir.effects import MAY_TRAP, Effects
from kt.transpiler.ir.facts import Interval, Strides
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.numbers import Number
from kt.transpiler.ir.sizing import SIZED, UNSIZED, Sizing
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout, bit_count
from kt.transpiler.ops.constants import UNSIZED_DTYPES, constant_of, held_as
from kt.transpiler.ops.enums import RoundingMode

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class Function:
    name: str
    to_cpp: Callable[..., cpp.Expr]  # (emitter, operation, an expression for each input)
    interval: Callable[..., Interval | None] | None = None  # (an interval for each integer input)
    strides: Callable[..., Strides | None] | None = None  # (operation, the strides of each input)
    is_costly: bool = False  # its code is long, unless it is on integers and the last input is a constant
    fold: Callable[..., Number | None] | None = None  # (a number for each input), before wrapping or rounding
    converts: bool = False  # it gives its input's value under another dtype
    foreign_names: ForeignNames | None = None
    may_read_grid: bool = False  # it may look at `blockIdx` or `gridDim` itself

    @property
    def is_extern(self) -> bool:
        """Whether it is the user's C++, which may fault or never end on operands that the program keeps from it."""
        return self.foreign_names is not None

    def __str__(self) -> str:
        return self.name


def header_function(header: str, name: str, *template: object, **options: Any) -> Function:
    """The function `kt::<name>` in one of kt's headers. `options` are the other fields of its `Function`."""

    def to_cpp(out: Emitter, op: Elementwise, *inputs: cpp.Expr) -> cpp.Expr:
        out.include(header)
        return cpp.call(f"kt::{name}", *inputs, template=template)

    return Function(name, to_cpp, **options)


@dataclass(eq=False)
class Elementwise(Expression):
    """Each input has the result's shape, or is a scalar."""

    function: Function
    inputs: tuple[Value, ...]
    dtype: DType
    rounding: RoundingMode | None = None
    flush: bool | None = None
    fits_int32: bool = False  # a launch for which its exact value would not is refused

    def effects(self) -> Effects:
        return [MAY_TRAP] if self.function.is_extern else ()

    def __post_init__(self) -> None:
        self.fold()

    def fold(self) -> None:
        self.known = self._folded()  # the C++ still computes it, as the user wrote it

    def _folded(self) -> Number | None:
        if self.function.fold is None or self.rounding or self.flush:
            return None
        numbers = [known_number(value) for value in self.inputs]
        if not numbers or None in numbers:
            return None
        try:
            result = self.function.fold(*numbers)
        except ArithmeticError:
            return None
        return None if result is None else held_as(result, self.dtype)

    def result_types(self) -> Sequence[Type]:
        (shape,) = {value.shape for value in self.inputs if value.shape} or {()}
        return [TileType(self.dtype, shape)]

    def sizing(self, place: int) -> Sizing:
        """That which its inputs of the result's own kind share. A conversion to another kind is unsized."""
        kind = min(self.dtype.kind, Kind.FLOAT)
        alike = [v for v in self.inputs if self.dtype.is_bool or min(v.dtype.kind, Kind.FLOAT) == kind]
        if self.function.is_extern or not (alike or self.function.converts):
            return SIZED
        if all(value.sizing.is_unsized for value in alike):
            return UNSIZED if self.dtype in UNSIZED_DTYPES else SIZED
        first = alike[0]
        is_shared = all((value.dtype, value.sizing) == (self.dtype, first.sizing) for value in alike)
        if not is_shared:
            return SIZED
        return Sizing(may_be_int32=first.sizing.may_be_int32) if first.sizing.is_truth else first.sizing

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return self.function.to_cpp(out, self, *(out.element(v, self.operand_layout(v, at)) for v in self.inputs))

    @property
    def is_costly(self) -> bool:
        return self.function.is_costly and not (self.dtype.is_integer and constant_of(self.inputs[-1]) is not None)

    @property
    def may_read_grid(self) -> bool:
        return self.function.may_read_grid

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        if self.function.interval is None or any(value.dtype.is_float for value in self.inputs):
            return None
        exact = self.function.interval(*map(of, self.inputs))
        return Interval.of(int32) & (exact or Interval.of(int32)) if self.fits_int32 else exact

    def element_strides(self, of: Callable[[Value], Strides]) -> Strides | None:
        uniform = Strides((0,) * sum(map(bit_count, self.result.shape)))
        inputs = [of(value) if value.is_distributed else uniform for value in self.inputs]
        known = self.function.strides(self, *inputs) if self.function.strides else None
        if known is not None:
            return known
        for each in inputs:  # any function is constant where all its inputs are
            uniform = uniform.combine(each, lambda a, b: 0 if a == b == 0 else None)
        return uniform

    def links(self) -> Iterable[Link]:
        return [Link(value, self.result) for value in self.inputs if value.is_distributed]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        if (layout := self.result.layout) is not None:
            self.inputs = tuple(convert(value, layout) if value.is_distributed else value for value in self.inputs)

    def name_hint(self) -> str:
        return self.function.name


def known_number(item: object) -> Number | None:
    """The value of a loose constant, or of a scalar that is computed from constants alone."""
    if isinstance(item, Value) and isinstance(item.op, Elementwise):
        return item.op.known
    number = constant_of(item)
    return held_as(number, item.dtype) if isinstance(item, Value) and number is not None else number


def _spell_copy(out: Emitter, op: Elementwise, x: cpp.Expr) -> cpp.Expr:
    return x


def _same_interval(x: Interval) -> Interval:
    return x


# Puts a formula into registers, or a tile's elements into other registers of the same threads.
COPY = Function("copy", _spell_copy, _same_interval)


def applies(value: Value, function: Function) -> Elementwise | None:
    """The operation that makes `value`, if it is `function` with the default rounding."""
    op = value.op
    return op if isinstance(op, Elementwise) and op.function is function and not (op.rounding or op.flush) else None
