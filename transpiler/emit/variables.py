"""Takes the kernel out of SSA form: which values share one C++ variable, and where that is declared.

Values share a variable when control flow merges them, when an operation updates one in place, or when the user
reassigned the name; provided that they are never live at the same time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from kt.transpiler.emit.plan import Plan, Step
from kt.transpiler.ir.control import Call, For, Jump, Loop, Region, To
from kt.transpiler.ir.core import Block, Op, PerRegister, Value
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.pointer_arithmetic import is_pointer
from kt.transpiler.ops.views import underlying


@dataclass(eq=False)
class Variable:
    values: list[Value]
    conflicts: set[Value]
    name: str | None = None  # in the C++, once it is declared
    is_loop_local: bool = False  # one element of it lives for one iteration of a loop over registers

    @property
    def python_name(self) -> str | None:
        return next((value.name for value in self.values if value.name), None)


class Variables:
    def __init__(self, body: Block, plan: Plan) -> None:
        self._plan = plan
        self._of = {value: Variable([value], set()) for value in body.defined() if value not in plan.inlined}
        self._live_at: dict[tuple[Op | None, To], set[Value]] = defaultdict(set)
        # The bodies that no statement holds: the kernel's, and those of the calls that stand inside expressions.
        self._roots = [body, *(op.body for op in body.walk() if isinstance(op, Call) and plan.is_inlined(op))]
        for root in self._roots:
            self._conflict(root.parameters, self._scan(root))
        self._coalesce(body)
        self.declared_before: dict[Op, list[Variable]] = defaultdict(list)
        self._place_declarations(body)

    def __getitem__(self, value: Value) -> Variable:
        return self._of[value]

    def _conflict(self, defined: Iterable[Value], live: Iterable[Value]) -> None:
        defined = list(defined)
        live = {*live, *defined}
        for value in defined:
            self._of[value].conflicts |= live - {value}

    def _scan(self, block: Block) -> set[Value]:
        """Record which values are live where each is defined, and return those live at the start of the block."""
        live: set[Value] = set()
        for step in reversed(self._plan.steps[block]):
            self._conflict_within_loop(step)
            for op in reversed(step):
                self._conflict(op.results, live)
                live = live - set(op.results)
                if isinstance(op, Jump):
                    live = set(self._live_at[op.target, op.to])
                elif isinstance(op, Region):
                    live = self._scan_region(op, live)
                live.update(self._plan.reads(op))
        return live

    def _scan_region(self, op: Region, after: set[Value]) -> set[Value]:
        if isinstance(op, Call):
            self._conflict(op.body.parameters, self._scan(op.body))
            return after
        self._live_at[op, To.END] = after
        if not isinstance(op, Loop):
            return set().union(*map(self._scan, op.blocks()))
        inside = list(op.body.walk())
        always = {value for each in inside if not self._plan.is_inlined(each) for value in self._plan.reads(each)}
        if isinstance(op, For):
            always.update(value for bound in (op.start, op.stop, op.step) for value in self._plan.variables_in(bound))
        for jump in inside:
            if isinstance(jump, Jump):
                always |= self._live_at[jump.target, jump.to]
        always = (always - set(op.body.defined())) | after
        self._live_at[op, To.NEXT] = always
        self._conflict(op.body.parameters, self._scan(op.body) | always)
        return set(always)

    def _conflict_within_loop(self, step: Step) -> None:
        """A loop writes register `i` while later iterations have yet to read theirs."""
        if self._plan.loop_layout(step[0]) is None:
            return
        made = [result for op in step for result in op.results]
        elsewhere = set().union(*map(self._plan.reads_elsewhere, step))
        for op in step:
            if isinstance(op, PerRegister):  # its result is set before the loop starts
                self._conflict(op.results, [*made, *(value for each in step for value in self._plan.reads(each))])
            self._conflict(op.results, elsewhere)

    def _coalesce(self, body: Block) -> None:
        ops = [op for op in body.walk() if not self._plan.is_inlined(op)]
        self._counters = {op.counter for op in ops if isinstance(op, For)}
        for op in ops:
            if isinstance(op, For):
                for result, carried in zip(op.results, op.carried, strict=True):
                    self._unite(self._of[carried], self._of[result])
        for op in ops:
            for result, operand in op.updates():
                self._try_to_share(result, underlying(operand), renaming=True)
        for op in sorted(ops, key=lambda op: not isinstance(op, Jump)):  # a copy inside a loop costs the most
            if not (isinstance(op, Jump) and isinstance(op.target, Call)):
                for destination, source in op.merges():
                    self._try_to_share(destination, underlying(source))
        for root in self._roots:
            self._share_names(root, {})

    def _share_names(self, block: Block, visible: dict[str, Value]) -> None:
        """Reuse a variable that is in scope where the user reassigned its name."""
        visible = visible | {value.name: value for value in block.parameters if value.name}
        for op in (op for step in self._plan.steps[block] for op in step):
            for nested in op.blocks():
                self._share_names(nested, {} if isinstance(op, Call) else visible)
            for result in op.results:
                name = self._of[result].python_name
                # An unused result, as of an atomic, may never be declared.
                if name and (isinstance(result.type, TileType) or is_pointer(result)) and self._plan.is_used(result):
                    if name in visible:
                        self._try_to_share(visible[name], result)
                    visible[name] = result

    def _try_to_share(self, a: Value, b: Value, *, renaming: bool = False) -> None:
        if any(
            value in self._plan.inlined or value in self._plan.formulas or value in self._counters for value in (a, b)
        ):
            return
        first, second = self._of[a], self._of[b]
        if first is second or _storage(a) != _storage(b):
            return
        if not renaming and len({first.python_name, second.python_name} - {None}) > 1:
            return
        if first.conflicts.isdisjoint(second.values) and second.conflicts.isdisjoint(first.values):
            self._unite(first, second)

    def _unite(self, kept: Variable, other: Variable) -> None:
        kept.values += other.values
        kept.conflicts |= other.conflicts
        self._of.update(dict.fromkeys(other.values, kept))

    def _place_declarations(self, body: Block) -> None:
        """A variable is declared by its first assignment, unless that is too deep for its other values to see it."""
        paths: dict[Variable, list[tuple[Op, ...]]] = defaultdict(list)
        readers: dict[Value, set[Op]] = defaultdict(set)

        def visit(block: Block, path: tuple[Op, ...]) -> None:
            for op in (op for step in self._plan.steps[block] for op in step):
                for value in (*(op.carried if isinstance(op, Loop) else ()), *op.results):
                    paths[self._of[value]].append((*path, op))
                for value in self._plan.reads(op):
                    readers[value].add(op)
                for nested in op.blocks():
                    visit(nested, (*path, op))

        for root in self._roots:
            visit(root, ())
        parameters = {v for op in body.walk() if isinstance(op, Call) for v in op.body.parameters} | set(
            body.parameters
        )
        block_of = self._plan.block_of
        for variable, (first, *others) in paths.items():
            if not parameters.isdisjoint(variable.values):
                continue
            depth = 0
            while all(
                len(p) > depth + 1 and block_of[p[depth + 1]] is block_of[first[depth + 1]] for p in (first, *others)
            ):
                depth += 1
            site = first[depth]
            is_carried = isinstance(site, Loop) and not set(site.carried).isdisjoint(variable.values)
            if isinstance(site, Region) and not is_carried and not (isinstance(site, Call) and len(site.results) == 1):
                self.declared_before[site].append(variable)

        for step in (step for steps in self._plan.steps.values() for step in steps if len(step) > 1):
            for op in step:
                if not isinstance(op, PerRegister) and len(self._of[op.result].values) == 1:
                    is_local = readers[op.result] <= set(step) and op.result not in self._plan.read_singly
                    self._of[op.result].is_loop_local = is_local


def _storage(value: Value) -> object:
    """Equal for values whose C++ types are."""
    if isinstance(value.type, TileType):
        return value.dtype, value.layout.registers if value.layout else 1
    return value.type
