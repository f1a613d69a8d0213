"""The state of one function while it is being translated."""

from __future__ import annotations

import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import libcst as cst

from kt._abi import Reads
from kt._errors import Location, TileSyntaxError, TileTypeError, TileValueError
from kt.transpiler.frontend.merging import Exit, Unusable
from kt.transpiler.frontend.parse import Parsed
from kt.transpiler.frontend.records import Record, is_frozen_dataclass
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Block, Statement, Value
from kt.transpiler.ir.numbers import named
from kt.transpiler.ops.views import name_value

_LONGEST_LIST = 4096


@dataclass
class LoopExits:
    """The ways out of one trip round a loop, with the variables at each."""

    loop: Loop | None  # None for an unrolled loop
    block: Block  # of its body
    cleanups: int  # how many `with` statements are open round it
    flag: str | None = None  # if it has an `else`: the variable that a `break` clears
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
    enclosing: Frame | None = None  # of a nested function, which shares that frame's `function`
    variables: dict[str, Any] = field(default_factory=dict)
    loops: list[LoopExits] = field(default_factory=list)
    returns: list[Exit] = field(default_factory=list)
    cleanups: list[Callable[[], None]] = field(default_factory=list)  # one leaves each open `with`
    unplaced: tuple[Statement, list[str]] | None = None  # the last statement, and the comments above it

    def locate(self, node: cst.CSTNode) -> Location:
        return self.parsed.locate(node, self.caller)

    def focus(self, node: cst.CSTNode) -> None:
        """Attribute the next operations to `node`."""
        builder().location = self.locate(node)

    @functools.cached_property
    def _assigned(self) -> set[str]:
        is_comprehension = self.enclosing is not None and self.enclosing.parsed is self.parsed
        return set() if is_comprehension else set(assigned_names(self.parsed.node.body))

    def is_local(self, name: str) -> bool:
        """Whether `name` is a variable of this function, or of one that it is nested in."""
        is_own = name in self.variables or name in self._assigned
        return is_own or (self.enclosing is not None and self.enclosing.is_local(name))

    def find(self, name: str) -> Any:
        """What a name stands for. A global is as Python has it."""
        if name in self.variables:
            item = self.variables[name]
            if isinstance(item, Unusable):
                raise TileTypeError(f"`{name}` {item.reason}", help=item.help, notes=item.notes)
            return item
        if name in self._assigned:
            raise TileSyntaxError(f"`{name}` is used before it is assigned")
        if self.enclosing is not None:
            return self.enclosing.find(name)
        try:
            return self.reads.variable(self.function, name)
        except LookupError:
            raise TileSyntaxError(f"`{name}` is not defined") from None

    def lookup(self, name: str) -> Any:
        item = self.find(name)
        return item if self.is_local(name) else named(self.imported(item), name)

    def nested(self) -> Frame:
        """A frame for the variables of a comprehension."""
        return Frame(self.function, self.parsed, self.reads, self.caller, self.calling_statement, self.depth, self)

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
        if is_frozen_dataclass(type(item)) and not type(item).__module__.startswith("kt."):
            fields = {f.name: self.imported(self.reads.attribute(item, f.name)) for f in dataclasses.fields(item)}
            return Record.of(self.reads.attribute(item, "__class__"), fields, item)
        if type(item).__module__ in ("numpy", "ml_dtypes") and getattr(item, "shape", None) == ():
            return item if type(item).__name__ == "ndarray" or not hasattr(item, "item") else item.item()
        return item


def identifier(node: cst.Name) -> str:
    """A name as Python's own parser normalises it."""
    return unicodedata.normalize("NFKC", node.value)


def assigned_names(node: cst.CSTNode | None) -> Iterator[str]:
    """The variables that a statement may assign or delete."""
    match node:
        case cst.FunctionDef():
            yield identifier(node.name)
        case cst.Assign():
            for target in node.targets:
                yield from _target_names(target.target)
        case cst.AugAssign() | cst.AnnAssign() | cst.Del() | cst.For():
            yield from _target_names(node.target)
        case cst.With():
            for item in node.items:
                yield from _target_names(item.asname and item.asname.name)
        case cst.IndentedBlock() | cst.SimpleStatementLine() | cst.SimpleStatementSuite():
            for statement in node.body:
                yield from assigned_names(statement)
    if isinstance(node, cst.For | cst.While | cst.If | cst.Else | cst.With | cst.Try | cst.Finally):
        for part in ("body", "orelse", "finalbody"):
            yield from assigned_names(getattr(node, part, None))


def _target_names(target: cst.CSTNode | None) -> Iterator[str]:
    if isinstance(target, cst.Name):
        yield identifier(target)
    for element in target.elements if isinstance(target, cst.Tuple | cst.List) else ():
        yield from _target_names(element.value)
