"""Ends a kernel that is to become a `__device__` function, by handing its results to the C++ caller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType
from kt._core.errors import TileTypeError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import REPORTS, Effects
from kt.transpiler.ops import arguments
from kt.transpiler.ops.casts import implicit_cast
from kt.transpiler.ops.registry import builtin

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Deliver(Op):
    values: tuple[Value, ...]
    references: tuple[str, ...]  # the parameters that take them; empty for one result that is returned

    def effects(self) -> Effects:
        return [REPORTS]

    def emit(self, out: Emitter) -> None:
        if not self.references:
            out.nodes.append(cpp.Line(f"return {out.scalar(self.values[0]).assigned};"))
        for name, value in zip(self.references, self.values, strict=False):
            out.nodes.append(cpp.Line(f"{name} = {out.scalar(value).assigned};"))


@builtin
def deliver(results: Any, dtypes: Sequence[DType], references: Sequence[str]) -> None:
    items = results if isinstance(results, tuple) else (results,)
    if len(items) != len(dtypes):
        raise TileTypeError(f"the function returns {len(items)} values, but its annotation says {len(dtypes)}")
    pairs = zip(items, dtypes, strict=True)
    values = tuple(implicit_cast(arguments.scalar(item, "the result"), dtype, "the result") for item, dtype in pairs)
    builder().add(Deliver(values, tuple(references)))
