"""What operations write their C++ through."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from kt._core.abi import Foreign, Site
from kt._core.dtypes import DType, StructDType
from kt.transpiler import cpp
from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.analysis.guards import GuardedBounds
from kt.transpiler.cpp.bits import Sources, axis_names, spell_bits
from kt.transpiler.cpp.declarations import (
    Struct,
    arrangement_struct,
    dimensions,
    element_struct,
    layout_name,
    layout_struct,
    slot_function,
    slot_name,
)
from kt.transpiler.cpp.names import ForeignNames, Names
from kt.transpiler.cpp.shared_memory import SharedMemory
from kt.transpiler.emit.functions import Functions, Overloaded, owner_of, plain_name
from kt.transpiler.emit.plan import Plan, Step
from kt.transpiler.emit.variables import Variables
from kt.transpiler.extern.calls import ForeignCall
from kt.transpiler.ir.control import Call, Role, WarpSpecialize
from kt.transpiler.ir.core import Block, Expression, Op, Query, Statement, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import ArrayType, StridedType, TileType
from kt.transpiler.layout.exchange import Arrangement
from kt.transpiler.layout.registers import REGISTER, THREAD, Bits, Layout, bit_count
from kt.transpiler.ops.arrays import Derived
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.pointer_arithmetic import is_pointer
from kt.transpiler.ops.views import positions, underlying
from kt.transpiler.simt.atomics import ThreadAtomic
from kt.transpiler.simt.structs import Braced


@dataclass(eq=False)
class Passage:
    """The C++ that was written for one step."""

    step: Step
    nodes: list[cpp.Node]
    home: list[cpp.Node]  # they are a part of this
    scope: Mapping[str, int]
    start: int  # by the clock of `Names`
    end: int
    following: Passage | None = None  # in its block


class Emitter:
    def __init__(self, kernel: KernelIR, write_block: Callable[[Emitter, Block], None]) -> None:
        self.kernel = kernel
        self.plan = Plan(kernel.body, inline_queries=bool(kernel.options.block) and not kernel.options.checked)
        self.variables = Variables(kernel.body, self.plan)
        self.bounds = GuardedBounds(kernel.body) if kernel.options.block else Bounds(kernel.body)
        self.effects = EffectAnalysis(kernel)
        self.may_overflow = self.bounds.may_overflow
        foreign = list(_foreign_names(kernel))
        self.calls_cpp = bool(foreign)  # which may well have the same names as the user's Python
        macros = {name for names in foreign for name in names.macros}
        mentioned = [name for names in foreign for name in names.mentioned]
        self.names = Names([*(value.name for value in kernel.body.defined() if value.name), *mentioned], macros)
        self.kernel_name = self.names.global_(kernel.name, from_user=True)
        for call in (op for op in kernel.body.walk() if isinstance(op, Call)):
            if owner := owner_of(call):
                self.names.keep_for_members(owner, plain_name(call))

        self.includes = {"kt/ptx/thread.cuh"}
        self.foreign: list[Foreign] = []  # the user's own C++
        self.constants: dict[tuple[str, str, str], str] = {}  # (type, Python name, literal): C++ name
        self.own_constants: dict[str, int] = {}
        self.structs: list[Struct] = []
        self.aliases: dict[str, str] = {}  # type: name
        self.functions = Functions(self, write_block)
        self.wrappers: dict[str, tuple[str, list[cpp.Node]]] = {}  # of the user's C++: a name and a definition
        self.shared = SharedMemory(self.names.local("shared", "smem"), self.names.for_members())
        roles = [role for op in kernel.body.ops if isinstance(op, WarpSpecialize) for role in op.roles]
        named = [role for role in roles if not (role.is_aside and role.group == roles[0].group)]
        self.group_names = {role.group: self.names.local(role.name) for role in named} or {
            kernel.group: self.names.local("block", "group", "threads")
        }
        self.threads = list(self.group_names)[-1]  # the group that runs the code being written
        self.chunk = ""  # the name of the threads that it stands in for, inside a loop over chunks
        self._places: dict[Value, cpp.Expr] = {}  # of the values that stand for an object that exists already
        self.versioned_body: tuple[str, str, list[cpp.Node]] | None = None  # a template's name, flag and statements
        self.unsigned_counters: set[Value] = set()
        self.report = cpp.Expr(self.names.global_("report") if kernel.options.checked else "")
        self.sites: dict[Site, int] = {}
        self.uses_group = False
        self.has_waits = False

        self.nodes: list[cpp.Node] = []
        self.passages: dict[Op, Passage] = {}  # by the first operation of each
        self.op: Op = kernel.body.ops[-1]  # the one being written
        self._struct_names: dict[object, str] = {}
        self._slots: dict[Layout, dict[Bits, str]] = {}  # the names of each layout's functions of a register
        self._commented: set[Statement] = set()
        self._latest_lines: dict[Statement | None, int] = {}  # in each call, that of the statement last introduced
        self._lambdas: dict[str, str] = {}
        self._sources: Sources = {}
        self._loop: tuple[Layout, cpp.Expr] | None = None

    # Things outside the kernel's body

    def include(self, header: str) -> None:
        self.includes.add(f"kt/{header}.cuh")

    def cooperate(self) -> None:
        """Note that threads wait for each other."""
        self.has_waits = True

    def site(self, site: Site) -> int:
        """The number by which a checked kernel names a place in its source."""
        return self.sites.setdefault(site, len(self.sites))

    @property
    def group(self) -> cpp.Expr:
        """The threads whose numbers layouts take."""
        return cpp.Expr(self.chunk) if self.chunk else self.whole_group

    @property
    def whole_group(self) -> cpp.Expr:
        self.include("tile")
        self.uses_group = True
        return cpp.Expr(self.group_names[self.threads])

    @property
    def cta(self) -> cpp.Expr:
        """Those of the group's threads that have the same shared memory as this one."""
        return cpp.Expr(f"{self.whole_group}{'.cta' * (self.threads.ctas > 1)}")

    @contextlib.contextmanager
    def running(self, role: Role) -> Iterator[None]:
        outer, self.threads = self.threads, role.group
        yield
        self.threads = outer

    def constant(self, name: str, dtype: DType, literal: cpp.Expr) -> cpp.Expr:
        key = (dtype.cpp, name, literal.text)
        if key not in self.constants:
            self.constants[key] = self.names.constant(name)
        return cpp.Expr(self.constants[key])

    def own_constant(self, name_hint: str, number: int) -> str:
        """Name a number that the compiler chose."""
        name = self.names.constant(name_hint)
        self.own_constants[name] = number
        return name

    def alias(self, name_hint: str, type: str) -> str:
        if type not in self.aliases:
            self.aliases[type] = self.names.global_(name_hint)
        return self.aliases[type]

    def layout(self, layout: Layout) -> str:
        self.include("tile")
        if layout not in self._struct_names:
            name = self._struct_names[layout] = self.names.global_(layout_name(layout))
            self.structs.append(layout_struct(name, layout, self.threads.count))
        return self._struct_names[layout]

    def arrangement(self, arrangement: Arrangement, write_run: int, read_run: int) -> str:
        key = (arrangement, write_run, read_run)
        if key not in self._struct_names:
            name = self._struct_names[key] = self.names.global_(f"Staged{dimensions(arrangement.shape)}")
            self.structs.append(arrangement_struct(name, *key))
        return self._struct_names[key]

    def shared_member(self, op: Op, name_hint: str, type: str, brackets: str = "") -> cpp.Expr:
        """Declare the buffer that `op` asked for, in the place that it was given."""
        request = op.shared_memory(self.kernel)
        assert request is not None and self.kernel.smem is not None
        place = self.kernel.smem.places[request.buffer]
        return self.shared.member(place.offset_bytes, request.size_bytes, name_hint, type, brackets)

    def shared_array(self, op: Op, name_hint: str, dtype: DType) -> cpp.Expr:
        request = op.shared_memory(self.kernel)
        assert request is not None
        return self.shared_member(op, name_hint, self.type(dtype), f"[{request.size_bytes // dtype.itemsize}]")

    # Types

    def type(self, dtype: DType) -> str:
        if isinstance(dtype, StructDType):
            return self._struct_type(dtype)
        if dtype.cpp.startswith("kt::"):
            self.include("complex" if dtype.is_complex else dtype.name.partition("_")[0])
        return dtype.cpp

    def _struct_type(self, dtype: StructDType) -> str:
        if dtype not in self._struct_names:
            types = [self.type(field.dtype) for field in dtype.fields]
            suffix = "Element" * self.calls_cpp
            name = self._struct_names[dtype] = self.names.global_(dtype.title + suffix, from_user=True)
            self.structs.append(element_struct(name, dtype, types, list(self.names.fields(dtype).values())))
        return self._struct_names[dtype]

    def is_read_only(self, array: Value) -> bool:
        """Whether nothing writes an array while the kernel runs."""
        assert isinstance(array.type, ArrayType)
        return self.effects.is_constant(array.type)

    def value_type(self, value: Value) -> str:
        if isinstance(value.type, ArrayType):
            return self._array_type(value.type)
        if not isinstance(value.type, TileType):
            return value.type.to_cpp(self)
        if value.layout is None or value.layout.registers == 1:
            return self.type(value.dtype)
        return f"kt::Tile<{self.type(value.dtype)}, {self.layout(value.layout)}>"

    def _array_type(self, type: ArrayType) -> str:
        spec = type.spec
        is_const = self.is_read_only(Value(type))
        self.include("pointer" if spec.is_pointer else "global")
        if spec.is_pointer:
            return f"kt::{'Checked' * self.kernel.options.checked}Pointer<{'const ' * is_const}{self.type(spec.dtype)}>"
        unsure = "OftenAligned" if spec.often_aligned else "Contiguous"
        promise = "Aligned16" if spec.whole_vectors else "Aligned" if spec.aligned else unsure
        parts = ["const " * is_const + self.type(spec.dtype), spec.rank]
        parts.append("kt::Strided" if spec.unit_axis is None else f"kt::{promise}<{spec.unit_axis}>")
        return f"kt::Global<{', '.join(map(str, parts + ['long long'] * (spec.wide + spec.index64)))}>"

    # Expressions

    def element(self, value: Value, at: Layout) -> cpp.Expr:
        """The element of `value` that `at` gives to this thread and the current register."""
        if value in self.plan.inlined and isinstance(value.op, Expression | Query | ThreadAtomic):
            self.copy_comments(value.op.statement)
            return value.op.element(self, at)
        if value in self.plan.inlined and isinstance(value.op, Call):
            self.copy_comments(value.op.statement)
            return self.functions.call(value.op)
        variable = self.variables[value]
        name = self.registers(value)
        if value in self.unsigned_counters:
            return cpp.from_unsigned("int", name)
        if value in self.plan.formulas:
            axes = self.varying_axes(value)
            return cpp.call(name, *(self.coordinate(at.axes[axis]) for axis in axes)) if axes else name
        if value.layout is None or value.layout.registers == 1 or variable.is_loop_local:
            return name
        return cpp.subscript(name, self._register(value.layout.register_of(at)))

    @property
    def register(self) -> cpp.Expr:
        """The number of the register that the current loop is at."""
        assert self._loop is not None
        return self._loop[1]

    def _register(self, bits: Bits) -> cpp.Expr:
        """The register whose number has these bits: the current one, or a named function of it."""
        spelt = spell_bits(bits, self._sources)
        if self._loop is None or not spelt.symbol or any(bit.source != REGISTER for bit in bits):
            return spelt
        layout, register = self._loop
        if spelt == register:
            return spelt
        owner = self.layout(layout)
        slots = self._slots.setdefault(layout, {})
        if bits not in slots:
            slots[bits] = slot_name(layout, bits, slots.values())
            struct = next(struct for struct in self.structs if struct.name == owner)
            struct.members = [*struct.members, *slot_function(slots[bits], layout, bits)]
        return cpp.call(f"{owner}::{slots[bits]}", register)

    def scalar(self, value: Value) -> cpp.Expr:
        return self.element(value, Layout.whole(value.shape if isinstance(value.type, TileType) else ()))

    def registers(self, value: Value) -> cpp.Expr:
        """The variable that holds `value`."""
        name = self.variables[underlying(value)].name
        assert name is not None, f"{value.name or value.op} is used before it is declared"
        return self._places.get(value) or cpp.Expr(name)

    def varying_axes(self, formula: Value) -> list[int]:
        used = self.plan.formulas[formula]
        return [axis for axis, bits in enumerate(positions(formula.shape).axes) if any(b.number in used for b in bits)]

    def coordinate(self, bits: Bits) -> cpp.Expr:
        """The number whose bits these are, by the name that the current layout has for it if it has one."""
        if self._loop is not None and bits:
            layout, register = self._loop
            thread = cpp.Expr(f"{self.group}.thread")
            if bits in layout.axes:
                axis, rank = layout.axes.index(bits), len(layout.axes)
                if rank > 3:
                    return cpp.subscript(cpp.call(f"{self.layout(layout)}::at", thread, register), axis)
                return cpp.call(f"{self.layout(layout)}::{axis_names(rank)[axis]}", thread, register)
        return spell_bits(bits, self._sources)

    @contextlib.contextmanager
    def with_bits(self, sources: Sources, loop: tuple[Layout, cpp.Expr] | None = None) -> Iterator[None]:
        outer = self._sources, self._loop
        self._sources, self._loop = sources, loop
        try:
            yield
        finally:
            self._sources, self._loop = outer

    def at_register(self, layout: Layout, register: cpp.Expr) -> contextlib.AbstractContextManager[None]:
        thread = (cpp.Expr(f"{self.chunk or self.group_names[self.threads]}.thread"), bit_count(self.threads.count))
        return self.with_bits({THREAD: thread, REGISTER: (register, bit_count(layout.registers))}, (layout, register))

    @contextlib.contextmanager
    def for_register(self, layout: Layout) -> Iterator[str]:
        """Within it, expressions are about the register of `layout` whose number has the yielded name."""
        with self.names.scope():
            register = self.names.local("i", "r", "reg")
            with self.at_register(layout, cpp.Expr(register)):
                yield register

    def hint(self, value: Value) -> str:
        """A word for a value: its name, or that of the first tile that it was computed from."""
        tiles = [each for each in self.plan.variables_in(value) if each.is_distributed or each is value]
        return (self.variables[tiles[0]].name or tiles[0].name or "") if tiles else ""

    # Statements

    @property
    def trace(self) -> cpp.Trace:
        statement = self.op.statement
        return cpp.Trace(os.path.basename(statement.location.filename), statement.location.line, statement.text)

    def copy_comments(self, statement: Statement | None) -> None:
        """Write the user's comments on a statement, and on the calls that led to it, if they are still to come."""
        if statement is not None and statement not in self._commented:
            self._commented.add(statement)
            self.copy_comments(statement.caller)
            is_moved = self._latest_lines.get(statement.caller, 0) > statement.location.line
            self._latest_lines[statement.caller] = statement.location.line
            if any(statement.comments) or not is_moved:  # a blank line means nothing away from its neighbours
                self.nodes += [cpp.Comment(text) if text else cpp.Line() for text in statement.comments]

    def comment(self, text: str) -> None:
        self.nodes.append(cpp.Comment(text))

    def statement(self, text: object) -> None:
        self.nodes.append(cpp.Line(f"{text};", self.trace))

    def note(self, text: object, reason: str) -> None:
        """Write a statement that has no Python line, and say why it is there."""
        self.nodes.append(cpp.Line(f"{text};", note=reason))

    def assign(
        self, target: cpp.Expr, value: cpp.Expr, only_if: cpp.Expr | None = None, *, compound: bool = False
    ) -> None:
        """`compound` says that the target has `+=` and its kin, where the operation's types do not show it."""
        text = f"{target} = {value.assigned}"
        if isinstance(value, Overloaded) and value.update and value.left == target:
            text = value.update()
        elif (
            value.left == target
            and value.symbol in ("+", "-", "*", "/")
            and (compound or self._has_compound_operators())
        ):
            is_step = value.symbol in ("+", "-") and str(value.right) == "1"
            text = f"{value.symbol * 2}{target}" if is_step else f"{target} {value.symbol}= {value.right}"
        self.statement(f"if ({only_if}) {text}" if only_if else text)

    def _has_compound_operators(self) -> bool:
        values = self.op.results or self.op.operands()
        return all(is_pointer(v) or (isinstance(v.type, TileType) and "::" not in v.dtype.cpp) for v in values)

    def name(self, value: Value, hint: str = "value") -> str:
        """Give the variable of `value` its name in the current scope."""
        variable = self.variables[value]
        name_hint = variable.python_name
        variable.name = self.names.local(
            name_hint or self.plan.name_hints.get(value) or hint, from_user=name_hint is not None
        )
        return variable.name

    def refer(self, value: Value, place: cpp.Expr) -> None:
        """Let `value` stand for an object that exists already."""
        self.variables[value].name, self._places[value] = place.text, place

    def declare(self, value: Value, hint: str = "value") -> None:
        if self.variables[value].name is None:
            type, name = self.value_type(value), self.name(value, hint)
            self.nodes.append(cpp.Line(f"{type} {name};", declares=(name,)))

    def define(self, value: Value, expression: cpp.Expr, hint: str = "value", *, mutable: bool = False) -> None:
        """Set the variable of `value`, declaring it if this is its first value."""
        variable = self.variables[value]
        if variable.name is not None:
            if expression.text != variable.name:
                self.assign(cpp.Expr(variable.name), expression)
            return
        type = self.type(value.dtype) if variable.is_loop_local else self.value_type(value)
        const = "" if mutable or len(variable.values) > 1 else "const "
        is_view = isinstance(value.type, StridedType) and isinstance(value.op, Derived | Call)
        is_deduced = bool(const) if is_view else expression.text.startswith("kt::")  # a row has a type of its own
        type = "auto" if type.startswith("kt::") and "<" in type and is_deduced else type
        name = self.name(value, hint)
        assignment = f"{name} = {expression.assigned};"
        start = f"{name}{expression.text.removeprefix(type)};" if isinstance(expression, Braced) else assignment
        self.nodes.append(cpp.Line(f"{const}{type} {start}", self.trace, declares=(name,), assignment=assignment))

    def once(self, function: cpp.Expr, name_hint: str) -> cpp.Expr:
        """Name a lambda that captures by reference, unless the same one is in scope already."""
        if function.text not in self._lambdas:
            self._lambdas[function.text] = name = self.names.local(name_hint)
            self.statement(f"const auto {name} = {function}")
        return cpp.Expr(self._lambdas[function.text])

    def fill(self, value: Value, scalar: cpp.Expr, hint: str = "value") -> None:
        """Set every register of `value`, which may be updated afterwards."""
        if value.assigned_layout.registers > 1:
            scalar = cpp.call("kt::full", scalar, template=[self.layout(value.assigned_layout)])
        self.define(value, scalar, hint, mutable=True)

    @contextlib.contextmanager
    def into(self, nodes: list[cpp.Node], *, new_function: bool = False) -> Iterator[None]:
        outer = self.nodes, self.op, dict(self._lambdas), self.chunk
        self.nodes = nodes
        try:
            with self.names.scope(new_function=new_function):
                yield
        finally:
            self.nodes, self.op, self._lambdas, self.chunk = outer


def _foreign_names(kernel: KernelIR) -> Iterator[ForeignNames]:
    for op in kernel.body.walk():
        if isinstance(op, ForeignCall):
            yield op.declaration.cpp_names
        elif isinstance(op, Elementwise) and op.function.foreign_names:
            yield op.function.foreign_names
