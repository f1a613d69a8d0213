"""Values, operations and blocks.

An operation is a dataclass. Its operands and nested blocks are found from its fields, so walking, printing and
cloning need no code per operation. Passes learn the rest from the few methods that `Op` declares.
"""

from __future__ import annotations

import abc
import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from kt._core.abi import ArraySpec
from kt._core.dtypes import DType
from kt._core.errors import Location
from kt.transpiler.ir.bundles import Part
from kt.transpiler.ir.effects import Effects
from kt.transpiler.ir.sizing import SIZED, Sizing
from kt.transpiler.ir.smem import Request
from kt.transpiler.ir.types import Shape, StridedType, TileType, Type
from kt.transpiler.layout.registers import Layout

if TYPE_CHECKING:
    from kt.transpiler.cpp import Expr
    from kt.transpiler.emit.emitter import Emitter
    from kt.transpiler.ir.builder import Remark
    from kt.transpiler.ir.facts import Interval, Strides
    from kt.transpiler.ir.kernel import KernelIR

_serials = itertools.count()
OpT = TypeVar("OpT", bound="Op")


def next_serial() -> int:
    """Return a number above that of every value made so far."""
    return next(_serials)


class Value:
    """A run-time value: the result of an operation, or a parameter of a block."""

    def __init__(self, type: Type, name: str | None = None, op: Op | None = None) -> None:
        self.type = type
        self.name = name  # of the Python variable
        self.op = op
        self.layout: Layout | None = None  # stays None for a formula, which has no storage
        self.sizing = SIZED
        self.factor = 1  # a power of two that divides it, beyond what its operation shows; of a pointer, in bytes
        self.bounds: Interval | None = None  # of an integer argument, if the variant knows more than its dtype
        self.part: Part | None = None  # if it is handed on as one of a struct's scalars
        self.serial = self.origin = next_serial()  # its clones keep its origin

    def __hash__(self) -> int:
        return self.serial

    @property
    def tile(self) -> TileType:
        assert isinstance(self.type, TileType), self.type
        return self.type

    @property
    def spec(self) -> ArraySpec:
        assert isinstance(self.type, StridedType), self.type
        return self.type.spec

    @property
    def dtype(self) -> DType:
        return self.spec.dtype if isinstance(self.type, StridedType) else self.tile.dtype

    @property
    def shown_dtype(self) -> DType:
        """The dtype that the user sees: for a total, that of its terms."""
        return (self.sizing.is_total and self.sizing.narrow) or self.dtype

    @property
    def shape(self) -> Shape:
        return self.tile.shape

    @property
    def is_distributed(self) -> bool:
        """Whether this is a tile of several elements, and not something of which each thread has the whole."""
        return isinstance(self.type, TileType) and self.type.size > 1

    @property
    def assigned_layout(self) -> Layout:
        """The layout, where one must have been assigned."""
        assert self.layout is not None, f"{self.name or self.op} has no layout"
        return self.layout

    def like(self, op: Op | None = None) -> Value:
        """Return a new value with this one's type, name, layout and sizing."""
        twin = Value(self.type, self.name, op)
        twin.layout, twin.sizing, twin.part, twin.origin = self.layout, self.sizing, self.part, self.origin
        twin.factor = self.factor
        return twin


@dataclass(eq=False)
class Statement:
    """The Python statement that operations came from. An empty comment stands for a blank line."""

    location: Location
    comments: list[str] = field(default_factory=list)
    caller: Statement | None = None
    text: str = ""  # its Python on one line, if the C++ may quote it
    used: bool = False  # some operation came from it


@dataclass(frozen=True)
class Link:
    """Layouts flow between two values: along each direction that has a function, if it gives a layout."""

    source: Value
    result: Value
    forward: Callable[[Layout], Layout | None] | None = lambda layout: layout
    backward: Callable[[Layout], Layout | None] | None = lambda layout: layout


@dataclass(frozen=True)
class Anchor:
    """A layout that an operation would like for a value. Higher priorities spread first."""

    value: Value
    layout: Layout
    priority: tuple[int, ...]


class Convert(Protocol):
    def __call__(self, value: Value, layout: Layout, *, exactly: bool = False) -> Value:
        """Return `value` such that each thread holds the elements that `layout` gives it, converted if need be.

        They may lie in other registers or be a formula, unless `exactly`.
        """


class Op:
    """The base of every operation. It is no `ABC`, which would slow each `isinstance`; mypy finds what one would."""

    takes_pending: ClassVar[bool] = False  # its operands may be accumulators that an MMA is still writing
    # Unless it asks for shared memory, its C++ is right on less than a warp, on a cluster, and on a chunk of its tiles.
    fits_any_group: ClassVar[bool] = False
    # In a thread kernel:
    per_thread: bool = False  # unless it has a tile, any thread can do it alone
    varies: bool = False  # its result may differ between threads even where its operands do not
    collects: ClassVar[bool] = False  # the block does it together, on operands that may differ between threads

    results: list[Value]
    location: Location
    statement: Statement

    def result_types(self) -> Sequence[Type]:
        return ()

    def sizing(self, place: int) -> Sizing:
        """Who chose the dtype of the result at `place`."""
        return SIZED

    @abc.abstractmethod
    def effects(self) -> Effects:
        """What it does besides computing its results, in order. What is nested in it speaks for itself."""
        raise NotImplementedError(type(self).__name__)

    @property
    def moves_tiles(self) -> bool:
        """Whether it may be faster for knowing that its arrays are aligned, and their rows whole vectors."""
        return not self.per_thread

    @property
    def may_read_grid(self) -> bool:
        """Whether it counts on each block's being launched under the index that `bid` gives, on the user's grid."""
        return False

    def shared_memory(self, kernel: KernelIR) -> Request | None:
        """The buffer that it needs, once layouts are known."""
        return None

    def merges(self) -> Iterable[tuple[Value, Value]]:
        """The (destination, source) pairs of the values that control flow hands on."""
        return ()

    def updates(self) -> Iterable[tuple[Value, Value]]:
        """The (result, operand) pairs that had best be one C++ variable."""
        return ()

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        """The bounds of its integer result, before any wrapping."""
        return None

    def links(self) -> Iterable[Link]:
        return ()

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return ()

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        """Fix its own layouts once they have flowed, and take each operand in the layout that it needs."""

    def in_registers(self) -> Iterable[Value]:
        """The operands that `emit` takes as variables. The others it reads element by element."""
        return [value for value in self.operands() if value.is_distributed]

    def name_for(self, operand: Value) -> str | None:
        """A name for an operand that the user did not name."""
        return None

    def emit(self, out: Emitter) -> None:
        raise NotImplementedError(type(self).__name__)

    @property
    def literal(self) -> str | None:
        """The text that stands for its result wherever the IR is printed, if it needs no line of its own."""
        return None

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def fields(self) -> Iterator[tuple[str, Any]]:
        for name in self.__dataclass_fields__:  # type: ignore[attr-defined]
            yield name, getattr(self, name)

    def operands(self) -> list[Value]:
        found: list[Value] = []
        for name in self.__dataclass_fields__:  # type: ignore[attr-defined]
            if type(item := getattr(self, name)) is Value:
                found.append(item)
            elif item and isinstance(item, tuple):
                found += [part for part in item if isinstance(part, Value)]
        return found

    def blocks(self) -> list[Block]:
        return []

    def replace_operands(self, mapping: Mapping[Value, Value]) -> None:
        for name, item in self.fields():
            if isinstance(item, Value):
                setattr(self, name, mapping.get(item, item))
            elif isinstance(item, tuple) and any(isinstance(part, Value) for part in item):
                setattr(self, name, tuple(mapping.get(p, p) if isinstance(p, Value) else p for p in item))

    def at(self: OpT, origin: Op | Remark) -> OpT:
        """Complete an operation that a pass has made: give it results, and the source position of `origin`."""
        self.location, self.statement = origin.location, origin.statement
        self.results = [Value(type, op=self) for type in self.result_types()]
        return self

    def in_place_of(self: OpT, old: Op) -> OpT:
        """The same, but it takes over the results of `old`, and so their uses."""
        self.at(old).results = old.results
        for result in self.results:
            result.op = self
        return self

    def clone(self: OpT, mapping: dict[Value, Value], twins: dict[Op, Op] | None = None) -> OpT:
        """Return a deep copy that reads its operands through `mapping`, and add what it defines to `mapping`."""
        twins = {} if twins is None else twins
        twin = twins[self] = copy.copy(self)
        twin.replace_operands(mapping)
        for name, item in self.fields():
            if isinstance(item, Op):
                setattr(twin, name, twins.get(item, item))
            elif isinstance(item, Block):
                parameters = [parameter.like() for parameter in item.parameters]
                mapping.update(zip(item.parameters, parameters, strict=True))
                setattr(twin, name, Block(parameters, [op.clone(mapping, twins) for op in item.ops]))
        twin.results = [result.like(twin) for result in self.results]
        mapping.update(zip(self.results, twin.results, strict=True))
        return twin

    def walk(self) -> Iterator[Op]:
        """Yield this operation, then all those nested in it."""
        yield self
        for block in self.blocks():
            yield from block.walk()


class Expression(Op):
    """A pure operation of which any element can be written as a C++ expression, with no help from other threads."""

    per_thread = fits_any_group = True
    is_trivial: ClassVar[bool] = False  # as cheap to repeat as a variable's name

    def effects(self) -> Effects:
        return ()

    def element(self, out: Emitter, at: Layout) -> Expr:
        raise NotImplementedError(type(self).__name__)

    def operand_layout(self, operand: Value, at: Layout) -> Layout:
        """Which element of `operand` the result's element at `at` reads."""
        return (
            at if operand.is_distributed else Layout.whole(operand.shape if isinstance(operand.type, TileType) else ())
        )

    def element_strides(self, of: Callable[[Value], Strides]) -> Strides | None:
        """How its integer result changes from element to element."""
        return None

    def name_hint(self) -> str:
        return type(self).__name__.lower()

    def in_registers(self) -> Iterable[Value]:
        return ()


class ThreadOp(Op):
    """An operation of one thread that is not pure."""

    per_thread = True


class Query(ThreadOp):
    """One C++ expression that writes nothing, and whose scalar result depends on when it is evaluated."""

    is_collective: ClassVar[bool] = False  # other threads wait until this one evaluates it

    def element(self, out: Emitter, at: Layout) -> Expr:
        raise NotImplementedError(type(self).__name__)

    def deferred(self) -> Iterable[Op]:
        """The operations that must be written inside it."""
        return ()

    def name_hint(self) -> str:
        return type(self).__name__.lower()

    def emit(self, out: Emitter) -> None:
        out.define(self.result, self.element(out, Layout.whole()), self.name_hint())


class PerRegister(Op):
    """An operation that visits each register of its operands once, and so can share a loop with its neighbours."""

    @property
    def loop_layout(self) -> Layout:
        raise NotImplementedError

    def before_loop(self, out: Emitter) -> None:
        raise NotImplementedError

    def in_loop(self, out: Emitter) -> None:
        raise NotImplementedError

    def in_registers(self) -> Iterable[Value]:
        return ()


@dataclass(eq=False)
class Block:
    parameters: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        pending = [iter(self.ops)]  # nested generators would hand each operation up through every level
        while pending:
            for op in pending[-1]:
                yield op
                if blocks := op.blocks():
                    pending += [iter(block.ops) for block in reversed(blocks)]
                    break
            else:
                pending.pop()

    def walk_blocks(self) -> Iterator[Block]:
        yield self
        for op in list(self.ops):
            for block in op.blocks():
                yield from block.walk_blocks()

    def replace_uses(self, mapping: Mapping[Value, Value]) -> None:
        replaced = mapping.keys()
        for op in self.walk():
            if not replaced.isdisjoint(op.operands()):
                op.replace_operands(mapping)

    def block_of(self, op: Op) -> Block:
        return self if op in self.ops else next(block for block in self.walk_blocks() if op in block.ops)

    def homes(self) -> dict[Op, Block]:
        """The block that each operation lies in."""
        return {op: block for block in self.walk_blocks() for op in block.ops}

    def replace(self, op: Op, ops: Iterable[Op]) -> None:
        """Put `ops` where `op` is, in this block or one nested in it. They may include `op`."""
        block = self.block_of(op)
        place = block.ops.index(op)
        block.ops[place : place + 1] = ops

    def insert_before(self, additions: Mapping[Op, Iterable[Op]]) -> None:
        """Put operations before others, in this block or those nested in it."""
        for block in list(self.walk_blocks()) if additions else ():
            block.ops = [each for op in block.ops for each in (*additions.get(op, ()), op)]

    def defined(self) -> list[Value]:
        """Every value that this block or one nested in it defines."""
        blocks = list(self.walk_blocks())
        return [v for block in blocks for v in (*block.parameters, *(r for op in block.ops for r in op.results))]

    def captured(self) -> list[Value]:
        """The values from outside that it uses, in order of first use."""
        inside = set(self.defined())
        return list(dict.fromkeys(v for op in self.walk() for v in op.operands() if v not in inside))

    def users(self) -> dict[Value, list[Op]]:
        """The operations that use each value, once for each use."""
        users: dict[Value, list[Op]] = {value: [] for value in self.defined()}
        for op in self.walk():
            for value in op.operands():
                users.setdefault(value, []).append(op)
        return users
