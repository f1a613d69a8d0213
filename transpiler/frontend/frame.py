"""The state of one function while it is being translated."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import libcst as cst

from kt._core.abi import Reads
from kt._core.dtypes import complex128, float64
from kt._core.errors import Location, TileSyntaxError, TileTypeError
from kt.transpiler.frontend.dialect import Dialect
from kt.transpiler.frontend.host_objects import Outside
from kt.transpiler.frontend.merging import Exit, Unusable
from kt.transpiler.frontend.parse import Parsed
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Block, Statement, Value
from kt.transpiler.ir.numbers import named
from kt.transpiler.ir.sizing import SIZED
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.views import name_value


class NeedsFloat64(BaseException):
    """The kernel has a float64 value, so its unsized floats must be float64 from its start."""


@dataclass
class LoopExits:
    """The ways out of one iteration round a loop, with the variables at each."""

    loop: Loop | None  # None for an unrolled loop
    block: Block  # of its body
    cleanups: int  # how many `with` statements are open round it
    flag: str | None = None  # if it has an `else`: the variable that a `break` clears
    to_next: list[Exit] = field(default_factory=list)
    to_end: list[Exit] = field(default_factory=list)


@dataclass
class Recursions:
    """What `recursion.py` knows of the helpers of one kernel."""

    active: dict[object, object] = field(default_factory=dict)  # the state of each one's outermost call
    endless: set[object] = field(default_factory=set)  # those that inlining did not end


@dataclass
class Frame:
    function: FunctionType
    parsed: Parsed
    outside: Outside
    caller: Location | None = None
    calling_statement: Statement | None = None
    depth: int = 0
    enclosing: Frame | None = None  # of a nested function, which shares that frame's `function`
    recursions: Recursions = field(default_factory=Recursions)  # all frames share it
    is_comprehension: bool = False
    arguments: tuple[Any, ...] = ()  # as its caller gave them
    variables: dict[str, Any] = field(default_factory=dict)
    declared: dict[str, Any] = field(default_factory=dict)  # what the annotations of its variables mean
    loops: list[LoopExits] = field(default_factory=list)
    iterated: list[Any] = field(default_factory=list)  # what its unrolled loops are going through
    returns: list[Exit] = field(default_factory=list)
    cleanups: list[Callable[[], None]] = field(default_factory=list)  # one leaves each open `with`
    unplaced: tuple[Statement, dict[cst.EmptyLine, None]] | None = None  # the last statement, and the lines above it

    @property
    def reads(self) -> Reads:
        return self.outside.reads

    @property
    def dialect(self) -> Dialect:
        return self.outside.dialect

    @property
    def home(self) -> Frame:
        """The frame of the function itself, in which `:=` assigns."""
        return next(scope for scope in self.scopes() if not scope.is_comprehension)

    def scopes(self) -> Iterator[Frame]:
        """This frame, and those that it is nested in."""
        scope: Frame | None = self
        while scope is not None:
            yield scope
            scope = scope.enclosing

    def locate(self, node: cst.CSTNode) -> Location:
        return self.parsed.locate(node, self.caller)

    def focus(self, node: cst.CSTNode) -> None:
        """Attribute the next operations to `node`."""
        builder().location = self.locate(node)

    def _owns(self, name: str) -> bool:
        outline, body = self.parsed.outline, self.parsed.node.body
        return name in self.variables or (not self.is_comprehension and name in outline.assigned(body))

    def is_local(self, name: str) -> bool:
        """Whether `name` is a variable of this function, or of one that it is nested in."""
        return any(scope._owns(name) for scope in self.scopes())

    def find(self, name: str) -> Any:
        """What a name stands for. A global is as Python has it."""
        if name in self.variables:
            item = self.variables[name]
            if isinstance(item, Unusable):
                raise TileTypeError(f"`{name}` {item.reason}", help=item.help, notes=item.notes)
            return item
        if self._owns(name):
            raise TileSyntaxError(f"`{name}` is used before it is assigned")
        if self.enclosing is not None:
            return self.enclosing.find(name)
        try:
            return self.reads.variable(self.function, name)
        except LookupError:
            raise TileSyntaxError(f"`{name}` is not defined") from None

    def lookup(self, name: str) -> Any:
        item = self.find(name)
        self.outside.arrays.note_name(item, name)
        return item if self.is_local(name) else named(self.outside.imported(item), name)

    def nested(self) -> Frame:
        """A frame for the variables of a comprehension."""
        return dataclasses.replace(self, enclosing=self, is_comprehension=True, variables={}, declared={})

    def notice(self, item: Any) -> None:
        """Apply the rules that hold for every number that the kernel computes."""
        if not (isinstance(item, Value) and isinstance(item.type, TileType)):
            return
        if not self.dialect.has_unsized_numbers:
            item.sizing = SIZED
        elif item.dtype in (float64, complex128) and builder().kernel.unsized_float is not float64:
            raise NeedsFloat64

    def bind(self, name: str, item: Any) -> None:
        if isinstance(item, Value):
            self.notice(item)
            name_value(item, name)
        self.variables[name] = named(item, name)
