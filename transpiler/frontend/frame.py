"""The state of one function while it is being translated."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import libcst as cst

from kt._abi import Reads
from kt._errors import Location, TileSyntaxError, TileTypeError, TileValueError
from kt.transpiler.frontend.merging import Exit, Unusable
from kt.transpiler.frontend.parse import Parsed
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Statement, Value
from kt.transpiler.ir.numbers import named
from kt.transpiler.ops.views import name_value

_LONGEST_LIST = 4096


@dataclass
class LoopExits:
    """The ways out of one trip round a loop, with the variables at each."""

    loop: Loop | None  # None for an unrolled loop
    to_next: list[Exit] = field(default_factory=list)
    to_end: list[Exit] = field(default_factory=list)


@dataclass
class Frame:
    function: FunctionType
    parsed: Parsed
    reads: Reads
    caller: Location | None = None
    calling_statement: Statement | None = None
    depth: int = 0
    variables: dict[str, Any] = field(default_factory=dict)
    loops: list[LoopExits] = field(default_factory=list)
    returns: list[Exit] = field(default_factory=list)
    unplaced: tuple[Statement, list[str]] | None = None  # the last statement, and the comments above it

    def locate(self, node: cst.CSTNode) -> Location:
        return self.parsed.locate(node, self.caller)

    def focus(self, node: cst.CSTNode) -> None:
        """Attribute the next operations to `node`."""
        builder().location = self.locate(node)

    def lookup(self, name: str) -> Any:
        if name in self.variables:
            item = self.variables[name]
            if isinstance(item, Unusable):
                raise TileTypeError(f"`{name}` {item.reason}", help=item.help, notes=item.notes)
            return item
        code = self.function.__code__
        if name in code.co_varnames or name in code.co_cellvars:
            raise TileSyntaxError(f"`{name}` is used before it is assigned")
        try:
            return named(self.imported(self.reads.variable(self.function, name)), name)
        except LookupError:
            raise TileSyntaxError(f"`{name}` is not defined") from None

    def bind(self, name: str, item: Any) -> None:
        if isinstance(item, Value):
            name_value(item, name)
        self.variables[name] = named(item, name)

    def imported(self, item: Any) -> Any:
        """Return a Python object as kernels see it: lists as tuples, and NumPy's scalars as Python's."""
        if isinstance(item, list):
            length = self.reads.attribute(item, "__len__")
            length = length() if callable(length) else length
            if length > _LONGEST_LIST:
                raise TileValueError(
                    f"this list has {length:,} items, and a kernel can compile in {_LONGEST_LIST:,} at most",
                    help="pass it to the kernel as an array",
                )
            return tuple(self.imported(self.reads.item(item, index)) for index in range(length))
        if type(item) is tuple:
            converted = tuple(map(self.imported, item))
            return item if all(a is b for a, b in zip(converted, item, strict=True)) else converted
        if type(item).__module__ in ("numpy", "ml_dtypes") and getattr(item, "shape", None) == ():
            return item if type(item).__name__ == "ndarray" or not hasattr(item, "item") else item.item()
        return item


def identifier(node: cst.Name) -> str:
    """A name as Python's own parser normalises it."""
    return unicodedata.normalize("NFKC", node.value)
