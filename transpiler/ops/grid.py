"""Where a block lies in its grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, int32
from kt._core.errors import TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.effects import Effects, Resource, acquires, releases
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.sizing import UNSIZED, Sizing
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arguments
from kt.transpiler.ops.registry import builtin

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_MAX_BLOCKS = (2**31 - 1, 65535, 65535)


@dataclass(eq=False)
class _GridQuery(Expression):
    is_trivial = True

    axis: int

    def result_types(self) -> Sequence[Type]:
        return [TileType(int32)]

    def sizing(self, place: int) -> Sizing:
        return UNSIZED

    def _member_of(self, variable: str) -> cpp.Expr:
        return cpp.from_unsigned("int", cpp.Expr(f"{variable}.{'xyz'[self.axis]}"))


class BlockIndex(_GridQuery):
    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return self._member_of("blockIdx")

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return Interval(0, _MAX_BLOCKS[self.axis] - 1)


class BlockCount(_GridQuery):
    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        return self._member_of("gridDim")

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return Interval(1, _MAX_BLOCKS[self.axis])


def _grid_axis(axis: Any) -> int:
    number = arguments.integer(axis, "`axis`")
    if number not in (0, 1, 2):
        raise TileValueError(f"a grid has the axes 0, 1 and 2, but `axis` is {number}")
    return number


@builtin
def bid(axis: Any) -> Any:
    """Return this block's index along an axis of the grid, as int32."""
    return build(BlockIndex(_grid_axis(axis)))


@builtin
def num_blocks(axis: Any) -> Any:
    """Return the number of blocks along an axis of the grid, as int32."""
    return build(BlockCount(_grid_axis(axis)))


@dataclass(eq=False)
class ReadRegister(Op):
    """One of the GPU's special registers, whose value changes by itself."""

    name: str
    dtype: DType

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.dtype)]

    def effects(self) -> Effects:
        return [acquires(Resource.GRID, by_result=True)]

    def emit(self, out: Emitter) -> None:
        out.include("ptx/libdevice")
        out.define(self.result, cpp.call(f"kt::{self.name}"), self.name)


@dataclass(eq=False)
class WaitForPrerequisites(Op):
    def effects(self) -> Effects:
        return [acquires(Resource.OUTSIDERS)]

    def emit(self, out: Emitter) -> None:
        out.include("ptx/dependency")
        out.statement(cpp.call("kt::wait_for_prerequisites"))


@dataclass(eq=False)
class LaunchDependents(Op):
    def effects(self) -> Effects:
        return [releases(Resource.GRID)]  # it orders no access of this kernel before one of the next

    def emit(self, out: Emitter) -> None:
        out.include("ptx/dependency")
        out.statement(cpp.call("kt::launch_dependents"))


@builtin
def grid_dependency_control_wait() -> None:
    """Wait until the kernels before this one in its stream have ended, and what they wrote is visible.

    Only a kernel launched with `programmatic_dependent_launch=True`, on sm_90 or later, can start before then.
    """
    builder().add(WaitForPrerequisites())


@builtin
def grid_dependency_control_launch_dependents() -> None:
    """Let a dependent launch start, once every block has called this or has ended."""
    builder().add(LaunchDependents())
