"""Structured control flow. Values leave a block only through the `Jump` that ends it."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kt.transpiler.ir.core import Block, Convert, Link, Op, ThreadOp, Value
from kt.transpiler.ir.effects import MAY_NOT_END, MAY_TRAP, Effects
from kt.transpiler.ir.kernel import Group, KernelIR
from kt.transpiler.ir.types import Type

if TYPE_CHECKING:
    from kt.transpiler import cpp
    from kt.transpiler.emit.emitter import Emitter


class _Merging(Op):
    """The values that meet at a join share one variable, and so one layout."""

    per_thread = takes_pending = fits_any_group = True

    def effects(self) -> Effects:
        return ()

    def links(self) -> Iterable[Link]:
        return [Link(source, destination) for destination, source in self.merges() if source.is_distributed]

    @staticmethod
    def _converted(destinations: Sequence[Value], sources: Sequence[Value], convert: Convert) -> tuple[Value, ...]:
        pairs = zip(destinations, sources, strict=True)
        return tuple(
            convert(value, to.assigned_layout, exactly=True) if value.is_distributed else value for to, value in pairs
        )


class Region(_Merging):
    """An operation with blocks. Its results are set by whoever builds it, once its jumps are known."""

    def result_types(self) -> Sequence[Type]:
        return [result.type for result in getattr(self, "results", ())]

    def blocks(self) -> list[Block]:
        return [item for item in vars(self).values() if type(item) is Block]

    def set_results(self, results: Iterable[Value]) -> None:
        self.results = list(results)
        for result in self.results:
            result.op = self


@dataclass(eq=False)
class If(Region):
    condition: Value
    then: Block
    otherwise: Block
    is_expression = False  # the user wrote it as `a if c else b`, or with `and` or `or`


class Loop(Region):
    """A jump to its NEXT sets the carried values; a jump to its END sets its results."""

    initial: tuple[Value, ...]
    body: Block
    unroll = True  # False where a longer body could only cost registers

    @property
    def carried(self) -> list[Value]:
        return self.body.parameters

    def merges(self) -> Iterable[tuple[Value, Value]]:
        return zip(self.carried, self.initial, strict=True)

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.initial = self._converted(self.carried, self.initial, convert)


@dataclass(eq=False)
class While(Loop):
    """Runs until a jump to its END."""

    initial: tuple[Value, ...]
    body: Block

    def effects(self) -> Effects:
        return [MAY_NOT_END]


@dataclass(eq=False)
class For(Loop):
    """Counts as Python's `range` does. When the count runs out, the carried values are the results."""

    start: Value
    stop: Value
    step: Value
    initial: tuple[Value, ...]
    body: Block
    unroll_whole = False

    def effects(self) -> Effects:
        return [MAY_TRAP]

    @property
    def counter(self) -> Value:
        return self.body.parameters[0]

    @property
    def carried(self) -> list[Value]:
        return self.body.parameters[1:]

    def merges(self) -> Iterable[tuple[Value, Value]]:
        return [*zip(self.results, self.carried, strict=True), *super().merges()]

    def following(self, out: Emitter) -> cpp.Expr | None:
        """The counter's next value, for a kind of loop that does not find it by adding its step."""
        return None

    def name_for(self, operand: Value) -> str | None:
        bound = {self.start: "start", self.stop: "end"}.get(operand)
        return bound and f"{self.counter.name or 'iteration'}_{bound}"

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        super().resolve_layouts(kernel, convert)
        for result, carried in zip(self.results, self.carried, strict=True):
            result.layout = carried.layout


@dataclass(eq=False)
class Scope(Region):
    """A block of its own, such as an inlined helper that returns from several places."""

    name: str
    body: Block


@dataclass(eq=False)
class Call(Region):
    """A helper that has no tiles. It captures nothing, and becomes a `__device__` function."""

    name: str
    doc: str
    arguments: tuple[Value, ...]
    body: Block
    home: str | None = None  # the qualified name of the class in which it was written
    receiver: str | None = None  # the name of its parameter `self`

    def passed(self) -> Iterable[tuple[Value, Value]]:
        """Each parameter, with its argument."""
        return zip(self.body.parameters, self.arguments, strict=True)

    def take(self, values: Iterable[Value]) -> None:
        """Turn values that the body captures into further parameters."""
        parameters = {value: value.like() for value in values}
        self.body.replace_uses(parameters)
        self.add_parameters(list(parameters.values()), list(parameters))

    def add_parameters(self, parameters: Sequence[Value], arguments: Sequence[Value]) -> None:
        """Every level of a recursion gets the same value for each."""
        self.arguments += tuple(arguments)
        self.body.parameters += parameters
        for op in self.recursions() if parameters else ():
            op.arguments += tuple(parameters)

    def recursions(self) -> list[Recurse]:
        return [op for op in self.body.walk() if isinstance(op, Recurse) and op.target is self]


@dataclass(eq=False)
class Recurse(ThreadOp):
    """A helper's call of itself, from anywhere in the body of its `Call` but another `Call`.

    An argument is the parameter itself, unless the body reads that parameter only through a `Conceal`.
    """

    varies = True

    target: Call
    arguments: tuple[Value, ...]

    def result_types(self) -> Sequence[Type]:
        return self.target.result_types()

    def effects(self) -> Effects:
        inner = (effect for op in self.target.body.walk() if not isinstance(op, Recurse) for effect in op.effects())
        return [MAY_NOT_END, *dict.fromkeys(replace(effect, by_result=False) for effect in inner)]


@dataclass(eq=False)
class Versions(Region):
    """Its body is compiled once for each value of its one parameter, which is the condition."""

    condition: Value
    body: Block
    is_whole_kernel: bool = False  # it captures only the kernel's parameters, and nothing follows it


@dataclass(eq=False, kw_only=True)
class Role(Block):
    """Code that one group of the block's threads runs."""

    name: str
    group: Group
    registers: int | None = None  # of each thread, if not those that it was launched with
    is_single_thread: bool = False  # only one thread of the group's first warp runs it
    # It lies in the first role's warpgroup. If it has that one's group too, a thread of the second warp runs it.
    is_aside: bool = False
    comment: str = ""


@dataclass(eq=False)
class WarpSpecialize(Region):
    """Each thread of the block runs the role whose group it is in."""

    roles: tuple[Role, ...]

    def blocks(self) -> list[Block]:
        return list(self.roles)


class To(enum.Enum):
    END = "end"
    NEXT = "next"


@dataclass(eq=False)
class Jump(_Merging):
    """Ends a block. With no target, it ends the kernel."""

    target: Region | None
    to: To = To.END
    values: tuple[Value, ...] = ()

    @property
    def destinations(self) -> list[Value]:
        if self.target is None:
            return []
        if self.to is To.NEXT:
            assert isinstance(self.target, Loop)
            return self.target.carried
        return self.target.results

    def merges(self) -> Iterable[tuple[Value, Value]]:
        return zip(self.destinations, self.values, strict=True)

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.values = self._converted(self.destinations, self.values, convert)


def ending(block: Block) -> Jump | None:
    """The jump that ends a block; None if it ends in a region that nothing comes out of."""
    last = block.ops[-1] if block.ops else None
    return last if isinstance(last, Jump) else None


def passed(op: Op) -> Iterable[tuple[Value, Value]]:
    """Each value that a region or a jump sets, with the one that it is set to."""
    return op.passed() if isinstance(op, Call) else op.merges()


def flows_in(body: Block) -> list[tuple[Value, Value]]:
    """All that is `passed`, and each loop's counter with its start and with its step."""
    flows: list[tuple[Value, Value]] = []
    for op in body.walk():
        flows += passed(op)
        if isinstance(op, For):
            flows += [(op.counter, op.start), (op.counter, op.step)]
    return flows


def jumps_to(region: Region) -> list[Jump]:
    return [op for op in region.walk() if isinstance(op, Jump) and op.target is region]


def has_recursion(body: Block) -> bool:
    return any(isinstance(op, Recurse) for op in body.walk())


def open_recursions(body: Block, but: Call | None = None) -> list[Recurse]:
    """The calls in a block of helpers that lie round it."""
    inside = dict.fromkeys(body.walk())
    return [op for op in inside if isinstance(op, Recurse) and op.target not in inside and op.target is not but]


def enclosing(body: Block) -> dict[Op, tuple[Op, ...]]:
    """The operations that each one is nested in, outermost first."""
    paths: dict[Op, tuple[Op, ...]] = dict.fromkeys(body.ops, ())
    for op in body.walk():
        paths.update((inner, (*paths[op], op)) for block in op.blocks() for inner in block.ops)
    return paths


def arguments_behind(body: Block) -> dict[Value, Value]:
    """For each parameter of a helper, the value that it stands for, through any depth of calls."""
    behind: dict[Value, Value] = {}
    for op in body.walk():
        if isinstance(op, Call):
            behind.update((parameter, behind.get(argument, argument)) for parameter, argument in op.passed())
    return behind


def exits_of(op: Op) -> list[Jump]:
    """The jumps by which control can leave `op` other than by going on to the next operation."""
    inside = dict.fromkeys(op.walk())
    return [each for each in inside if isinstance(each, Jump) and each.target not in inside]


def escapes(op: Op) -> bool:
    return bool(exits_of(op))


def capture_call_arguments(body: Block) -> None:
    """Pass each helper the values from outside that a pass has made it use."""
    for op in reversed(list(body.walk())):  # inner ones first
        if isinstance(op, Call):
            op.take(op.body.captured())
