"""`take_along_axis`: elements of a tile that a tile of indices picks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import int32, int64, uint32, uint64
from kt._core.errors import TileTypeError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Convert, Link, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.blocked import blocked
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe, origins
from kt.transpiler.ops.arithmetic import add, saturated, sub
from kt.transpiler.ops.bounds import require_inside
from kt.transpiler.ops.casts import sized
from kt.transpiler.ops.exchange import ThroughScratch
from kt.transpiler.ops.reduce import max_
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import broadcast, reshaped

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Take(ThroughScratch):
    """`indices` has the result's shape, and the source broadcasts to that but for `axis`. A stray index gives zero."""

    source: Value
    indices: Value
    axis: int

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.source.dtype, self.indices.shape)]

    def sizing(self, place: int) -> Sizing:
        return self.source.sizing

    def links(self) -> Iterable[Link]:
        return [Link(self.indices, self.result)]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        layout = self.source.layout or blocked(self.source.shape, kernel.group.count)
        self.source = convert(self.source, layout, exactly=True)
        self.indices = convert(self.indices, self.result.assigned_layout, exactly=True)

    def in_registers(self) -> Iterable[Value]:
        return self.source, self.indices

    def name_for(self, operand: Value) -> str:
        return "indices" if operand is self.indices else "values"

    def emit(self, out: Emitter) -> None:
        out.include("take")
        layouts = [out.layout(value.assigned_layout) for value in (self.source, self.result)]
        inputs = out.group, out.registers(self.source), out.registers(self.indices), self.buffer(out)
        call = cpp.call("kt::take_along_axis", *inputs, template=[*layouts, cpp.labelled("Axis", self.axis)])
        out.define(self.result, call, "taken")


def _require_in_range(name: str, indices: Value, extent: int) -> None:
    """With the extent added, the indices that are in range are the least unsigned numbers. So test the greatest."""
    signed, unsigned = (int32, uint32) if indices.dtype.limits[1] <= int32.limits[1] else (int64, uint64)
    worst = max_(sized(add(sized(saturated(indices, signed), signed), extent), unsigned))
    require_inside(name, [sub(sized(worst, signed), extent)], [extent])


def taken(x: Any, indices: Any, axis: Any, *, is_tested: bool) -> Value:
    value, picks = arguments.tile(x, "the tile"), arguments.tile(indices, "`indices`")
    if not picks.dtype.is_integer or picks.dtype.restricted:
        raise TileTypeError(f"`indices` must be a tile of integers, but it is {describe(indices)}")
    if axis is None:
        value, axis = reshaped(value, (value.tile.size,)), 0
    place = arguments.axis(axis, len(value.shape))
    others = [pair for k, pair in enumerate(zip(value.shape, picks.shape, strict=False)) if k != place]
    if len(picks.shape) != len(value.shape) or any(a != b and 1 not in (a, b) for a, b in others):
        raise TileTypeError(
            f"`indices` has shape {picks.shape}, which does not fit {value.shape} apart from axis {place}",
            notes=origins(x, indices),
        )
    shape = arguments.within_limit(
        tuple(n if k == place else max(n, value.shape[k]) for k, n in enumerate(picks.shape))
    )
    if is_tested:
        _require_in_range(value.name or "tile", picks, value.shape[place])
    if value.shape[place] == 1:
        return broadcast(value, shape)
    return build(Take(value, broadcast(sized(picks, int32), shape), place))


@builtin
def take_along_axis(x: Any, /, indices: Any, axis: Any = -1) -> Any:
    """Return the elements of `x` that `indices` picks along `axis`, such as those that `argsort` or `topk` found.

    The tiles have one rank, and broadcast together along the other axes. With `axis=None`, `x` is flattened first. A
    negative index counts from the end, and one that is out of range stops the kernel.
    """
    options = builder().kernel.options
    return taken(x, indices, axis, is_tested=options.check_bounds or options.checked)
