"""Draws a program, a statement at a time. A statement that would have the program discarded is drawn again."""

from __future__ import annotations

import ast
import random
from collections.abc import Callable
from dataclasses import replace

from generated.scalars.expressions import Expressions, Helper, Kind, Scope
from generated.scalars.programs import HEAD, OUTPUTS, Inputs, Program

Lines = list[str]
Drawn = tuple[Lines, Scope]  # a statement, and the scope after it

_STATEMENTS = 5
_ATTEMPTS = 8
_ANNOTATIONS = {Kind.INT: ("int", "kt.int64"), Kind.FLOAT: ("float", "kt.float64"), Kind.BOOL: ("bool",)}
_UPDATES = {
    Kind.INT: ("+= I", "+= I", "-= I", "*= M", "*= 1000", "^= I", "|= 1 << S", "<<= K", "//= D", "%= D", "= I"),
    Kind.FLOAT: ("+= F", "+= F", "+= X", "-= F", "*= X", "/= E", "%= E", "//= E", "+= M / D", "= F"),
    Kind.BOOL: ("= B", "|= B", "&= B"),
}
_RANGES = ("K", "K", "5", "1, K + 2", "K, -2, -1", "K, 9, 3", "100000, 100000 + K")
_ARGUMENTS = {
    Kind.INT: ("a", "a", "b", "b", "k", "ns[0]", "ns[1]", "ns[2]", "len(xs)"),
    Kind.FLOAT: ("p", "p", "q", "q", "xs[0]", "xs[1]", "xs[2]"),
    Kind.BOOL: ("flag",),
}


def generate(seed: int) -> Program:
    draws = random.Random(seed)
    inputs = tuple(_inputs(draws, flag) for flag in (False, True))
    writer, scope = _Statements(draws), Scope(_ARGUMENTS, has_arrays=True)
    helpers: Lines = []
    body: Lines = []
    kept: list[Program] = []
    while len(kept) < _STATEMENTS:
        form = draws.choice([*writer.forms(depth=2), writer.helper, writer.helper, writer.total, writer.total])
        for _ in range(_ATTEMPTS):
            writer.helpers, outputs = [], dict(writer.outputs)
            lines, after = form(scope, 2)
            lines += [writer.stored(name, kind) for name, kind in after.assignable.items() if _sets(lines, name)]
            text = "\n".join([*helpers, *writer.helpers, HEAD, *_indented(body + lines)])
            program = Program(ast.unparse(ast.parse(text)) + "\n", inputs)
            if program.expected:
                helpers, body, scope = helpers + writer.helpers, body + lines, after
                kept.append(program)
                break
            writer.outputs = outputs
    return kept[-1]


def _inputs(draws: random.Random, flag: bool) -> Inputs:
    def real() -> float:
        """Dyadic numbers meet exactly, at ties and zeros. The others have digits that float32 lacks."""
        return draws.choice(
            [draws.randint(-12, 12) / 4, draws.randint(-30, 30) / 10, draws.uniform(-4, 4), draws.uniform(0, 100)]
        )

    def integer(*bits: int) -> int:
        return draws.choice([1, 1, -1]) * draws.getrandbits(draws.choice(bits))

    ns = (integer(36, 44), integer(2, 10), *(integer(3, 20, 33, 41) for _ in range(6)))
    scalars = (integer(18, 26, 30, 31), integer(2, 10, 17), draws.randint(0, 6), real(), real(), flag)
    return Inputs(tuple(real() for _ in range(8)), ns, scalars)


def _indented(lines: Lines) -> Lines:
    return [f"    {line}" for line in lines]


def _sets(lines: Lines, name: str) -> bool:
    nodes = ast.walk(ast.parse("\n".join(lines)))
    return any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) for node in nodes)


class _Statements(Expressions):
    def __init__(self, draws: random.Random) -> None:
        super().__init__(draws)
        self.helpers: Lines = []
        self.outputs = {"floats": 0, "ints": 0}

    def forms(self, depth: int) -> list[Callable[[Scope, int], Drawn]]:
        simple = [self.define, self.define, self.update, self.update, self.store, self.store, self.unpack]
        return simple + [self.branch, self.branch, self.walrus, self.loop, self.loop] * (depth > 0)

    def kind(self) -> Kind:
        return self.draws.choices(list(Kind), (5, 5, 1))[0]

    def annotation(self, kind: Kind, separator: str = ": ") -> str:
        return separator + self.draws.choice(_ANNOTATIONS[kind]) if self.chance(0.3) else ""

    def stored(self, text: str, kind: Kind, operator: str = "=") -> str:
        array = "floats" if kind is Kind.FLOAT else "ints"
        self.outputs[array] += 1
        return f"{array}[{(self.outputs[array] - 1) % OUTPUTS}] {operator} {text}"

    def block(self, scope: Scope, depth: int, first: Lines | None = None) -> Lines:
        lines = [*self.exit(scope), *(first or [])]
        for _ in range(self.draws.randint(0 if first else 1, 1 + self.chance(0.5))):
            more, scope = self.draws.choice(self.forms(depth))(scope, depth)
            lines += more + self.exit(scope)
        return _indented(lines)

    def exit(self, scope: Scope) -> Lines:
        exits = ["break", "continue"] * scope.can_break
        exits += [f"return {self.of(scope.result, scope, 1)}"] if scope.result else []
        if not exits or self.chance(0.8):
            return []
        return [f"if {self.filled('C', scope)}:", f"    {self.draws.choice(exits)}"]

    def define(self, scope: Scope, depth: int) -> Drawn:
        kind = self.kind()
        name = self.name(kind.value)
        line = f"{name}{self.annotation(kind)} = {self.of(kind, scope)}"
        return [line], scope.with_name(name, kind, assignable=True)

    def update(self, scope: Scope, depth: int) -> Drawn:
        if not scope.assignable:
            return self.define(scope, depth)
        name, kind = self.draws.choice(list(scope.assignable.items()))
        return [f"{name} {self.filled(self.draws.choice(_UPDATES[kind]), scope)}"], scope

    def store(self, scope: Scope, depth: int) -> Drawn:
        if not scope.has_arrays:
            return self.update(scope, depth)
        kind = self.kind()
        value = self.filled("2 ** -K", scope) if kind is Kind.FLOAT and self.chance(0.05) else self.of(kind, scope, 3)
        return [self.stored(value, kind, self.draws.choice(["=", "+="]))], scope

    def unpack(self, scope: Scope, depth: int) -> Drawn:
        kind, form = self.draws.choice([(Kind.INT, "divmod(I, D)"), (Kind.FLOAT, "divmod(F, E)"), (Kind.INT, "I, I")])
        names = [name for name, own in scope.assignable.items() if own is kind and self.chance(0.5)][:2]
        value = self.filled(form, scope)
        while len(names) < 2:
            names.append(self.name(kind.value))
            scope = scope.with_name(names[-1], kind, assignable=True)
        return [f"{', '.join(names)} = {value}"], scope

    def branch(self, scope: Scope, depth: int) -> Drawn:
        heads = [f"if {self.filled('C', scope, 2)}:", *[f"elif {self.filled('C', scope)}:"] * self.chance(0.2)]
        if self.chance(0.5):
            heads += ["else:"] * self.chance(0.5)
            return [line for head in heads for line in (head, *self.block(scope, depth - 1))], scope
        kind = self.kind()
        name, lines = self.name(kind.value), []
        for head in (*heads, "else:"):
            lines += [head, *self.block(scope, depth - 1, [f"{name} = {self.of(kind, scope, 1)}"])]
        return lines, scope.with_name(name, kind, assignable=True)

    def walrus(self, scope: Scope, depth: int) -> Drawn:
        kind, value, test = self.draws.choice(
            [(Kind.INT, "M", "R M"), (Kind.FLOAT, "F", "R X"), (Kind.INT, "M", "or C")]
        )
        name = self.name(kind.value)
        after = scope.with_name(name, kind, assignable=True)
        head = f"if ({name} := {self.filled(value, scope, 2)}) {self.filled(test, after)}:"
        return [head, *self.block(after, depth - 1)], after

    def loop(self, scope: Scope, depth: int, first: Callable[[Scope], Lines] = lambda scope: []) -> Drawn:
        counter, style = self.name("j"), self.draws.choice(["range", "range", "while", "tuple"])
        inside = replace(scope.with_name(counter, Kind.INT), can_break=style != "tuple")
        if style == "while":
            more = f" and {self.filled('C', inside)}" * self.chance(0.3)
            lines = [f"{counter} = 0", f"while {counter} < {self.filled('K', scope)}{more}:", f"    {counter} += 1"]
        else:
            items = (
                f"range({self.draws.choice(_RANGES)})" if style == "range" else self.draws.choice(["T", "(M, 2, M)"])
            )
            lines = [f"for {counter} in {self.filled(items, scope)}:"]
        lines += self.block(inside, depth - 1, first(inside))
        if self.chance(0.25):
            lines += ["else:", *self.block(scope, 0)]
        return lines, scope

    def total(self, scope: Scope, depth: int) -> Drawn:
        starts = [(Kind.INT, "0"), (Kind.INT, "0"), (Kind.INT, "1"), (Kind.FLOAT, "0"), (Kind.FLOAT, "0.0")]
        kind, start = self.draws.choice(starts)
        name = self.name("total")
        scope = scope.with_name(name, kind, assignable=True)
        terms = ("+= I", "+= M * M", f"= {name} * 1000 + K") if kind is Kind.INT else ("+= F", "+= X", "+= 1 / D")
        lines, _ = self.loop(scope, depth, lambda inside: [f"{name} {self.filled(self.draws.choice(terms), inside)}"])
        return [f"{name}{self.annotation(kind)} = {start}", *lines], scope

    def helper(self, scope: Scope, depth: int) -> Drawn:
        helper = Helper(self.name("helper"), (Kind.INT, Kind.FLOAT, self.kind()), self.kind())
        inside, parameters = Scope(dict.fromkeys(Kind, ()), helpers=scope.helpers, result=helper.result), []
        for kind in helper.parameters:
            name = self.name(kind.value)
            parameters.append(name + self.annotation(kind))
            inside = inside.with_name(name, kind, assignable=True)
        lines: Lines = []
        for _ in range(self.draws.randint(0, 2)):
            more, inside = self.draws.choice([*self.forms(1), self.total])(inside, 1)
            lines += more
        head = f"def {helper.name}({', '.join(parameters)}){self.annotation(helper.result, ' -> ')}:"
        self.helpers += [head, *_indented([*lines, f"return {self.of(helper.result, inside)}"])]
        calls = [self.stored(self.call(helper, scope), helper.result) for _ in range(self.draws.randint(1, 2))]
        return calls, replace(scope, helpers=(*scope.helpers, helper))
