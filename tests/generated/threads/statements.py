"""Writes random statements and helpers. Each method returns lines, and adds what they define to its scope."""

import dataclasses
import itertools
import re

from generated.threads.expressions import WORDS, Expressions
from generated.threads.scalars import COMPLEX, COMPLEXES, FLOAT, FLOATS, INTEGERS, REALS, SIGNED, int32, int64
from generated.threads.scopes import COLUMNS, PAIR, SMALL, Memory, Together, Use, Variable

KEEP = "  # keep"  # marks a line without which the program may have a race, or never end
KINDS = [*REALS, *COMPLEXES, int32, int32, SMALL, SMALL, PAIR]


def indented(lines):
    return [f"    {line}" for line in lines]


class Statements(Expressions):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.helpers, self.serials, self.records = [], itertools.count(), 0

    def fresh(self, word):
        return f"{word}{next(self.serials)}"

    def block(self, scope, length=None):
        return [line for _ in range(length or self.pick([1, 2, 2, 3])) for line in self.statement(scope)]

    def nested(self, scope, length=None):
        return indented(self.block(scope.but(depth=scope.depth - 1), length))

    def statement(self, scope):
        nests, is_converged = scope.depth > 0, scope.together == Together.BLOCK
        updated = [memory for memory in scope.memories.values() if memory.use is Use.UPDATE]
        common = [memory for memory in scope.owned() if memory.is_common]
        return self.one_of(
            (5, lambda: self.record(scope)),
            (2.5, lambda: self.define(scope)),
            (4, lambda: self.assign(scope)),
            (1.5, lambda: self.assign_together(scope)),
            (3, lambda: self.store(scope)),
            (1, lambda: self.vector(scope)),
            (0.4, lambda: self.local(scope)),
            (0.3, lambda: self.disjoint(scope)),
            (1 + 2 * any(memory.is_common for memory in updated), lambda: self.atomic(scope, self.pick(updated))),
            (3 * bool(scope.exits or scope.uniform_exits), lambda: self.leave(scope)),
            (2.5 * nests, lambda: self.branch(scope)),
            (2.5 * nests, lambda: self.loop(scope)),
            (0.7 * nests, lambda: self.unpack_call(scope)),
            (0.5 * self.in_warp(scope), lambda: self.masked(scope)),
            (1.5 * (nests and is_converged and bool(common)), lambda: self.phase(scope, self.pick(common))),
            (self.in_block(scope) and bool(common), lambda: self.store_tile(scope, self.pick(common))),
            (0.4 * is_converged, lambda: self.shared(scope)),
        )

    # Results

    def kept(self, text, kind):
        """Write a value to a column of its own. An integer's column depends on every value that it has had."""
        if kind == PAIR:
            return [line for field, each in zip("ab", self.fields) for line in self.kept(f"{text}.{field}", each)]
        self.records += 1
        if kind == SMALL or kind.kind < FLOAT:
            return [f"integers[me, {self.records}] = integers[me, {self.records}] * 3 + kt.int64({text})"]
        return [f"{'complexes' if kind.kind == COMPLEX else 'floats'}[me, {self.records}] = {text}"]

    def record(self, scope):
        name, kind, factor = self.pick(list(scope.variables)), self.pick(KINDS[:-1]), self.pick(FLOATS)
        return self.one_of(
            (2, lambda: self.kept(name, scope.variables[name].kind)),
            (4, lambda: self.kept(self.value(scope, kind, 3), kind)),
            (0.3, lambda: self.kept(self.binary(scope, factor, 1, "{} * {}"), factor)),
        )

    # Variables

    def define(self, scope, kind=None):
        name, kind = self.fresh("v"), kind or self.pick(KINDS)
        is_uniform = scope.together == Together.BLOCK and self.random.random() < 0.25
        lines = [f"{name} = {self.value(scope.but(wants_uniform=is_uniform), kind)}"]
        scope.variables[name] = variable = Variable(kind, is_uniform)
        return lines if kind == PAIR else [*lines, f"kt.static_assert({name}.dtype == {variable.dtype})"]

    def new_value(self, scope, name, depth=2):
        variable = scope.variables[name]
        return self.value(scope.but(wants_uniform=variable.is_uniform), variable.kind, depth)

    def augmented(self, kind):
        symbols = "+-*&|^" if kind in INTEGERS else "+-" if kind in FLOATS else ""
        return self.pick(["", self.pick(symbols)] if symbols else [""]) + "="

    def assign(self, scope):
        name = self.pick(scope.assignable())
        return [f"{name} {self.augmented(scope.variables[name].kind)} {self.new_value(scope, name)}"]

    def assign_together(self, scope):
        """A rotation or a parallel assignment, of variables and elements."""
        first = self.pick([name for name in scope.assignable() if not scope.variables[name].is_uniform])
        kind = scope.variables[first].kind
        names = [name for name in scope.assignable() if scope.variables[name] == Variable(kind)]
        places = names + [self.element(scope, memory) for memory in scope.owned() * 2 if memory.kind == kind]
        targets = self.random.sample(places, min(len(places), self.pick([2, 2, 3])))
        values = [*targets[1:], self.pick([targets[0], self.value(scope, kind, 1)])]
        return [f"{', '.join(targets)} = {', '.join(values)}"]

    # Memory

    def storable(self, scope, kind, depth=2):
        lower = [each for each in REALS if each.kind <= kind.kind < COMPLEX] if kind != PAIR else []
        return self.value(scope, self.pick([kind, self.pick(lower or [kind])]), depth)

    def store(self, scope):
        memory = self.pick(scope.owned())
        symbol = self.augmented(memory.kind)
        value = self.storable(scope, memory.kind) if symbol == "=" else self.value(scope, memory.kind)
        return [f"{self.element(scope, memory)} {symbol} {value}"]

    def vector(self, scope):
        memory = self.pick([each for each in scope.sources() if each.kind != PAIR])
        *leading, last = memory.extents
        count = self.pick([n for n in (1, 2, 4, 8) if n * memory.kind.bits <= 128 and n <= last][-2:])
        free = [self.index(scope, extent, from_end=False) for extent in (*leading, last // count)]
        place = f"{memory.name}, ({', '.join([*memory.prefix, *free])},)"
        if memory.use is Use.OWN and self.random.random() < 0.6:
            values = ", ".join(self.storable(scope, memory.kind, 0) for _ in range(count))
            return [f"simt.store_vector({place}, ({values},))"]
        names = [self.fresh("v") for _ in range(count)]
        scope.variables.update(dict.fromkeys(names, Variable(memory.kind)))
        return [f"{', '.join(names)}, = simt.load_vector({place}, {count})", *self.kept(self.pick(names), memory.kind)]

    def local(self, scope):
        name, dtype, shape = self.fresh("local"), self.pick(REALS + COMPLEXES), self.pick([(2,), (12,), (2, 4)])
        scope.memories[name] = Memory(name, dtype, (), shape, Use.OWN, is_local=True)
        return [f"{name} = simt.local({shape}, {dtype})"]

    def disjoint(self, scope):
        return [f"mine[simt.indices(3)] += {self.value(scope, int32, 1)}", *self.kept("mine[simt.indices(3)]", int32)]

    def atomic(self, scope, memory):
        value = (self.tame if memory.kind in FLOATS else self.value)(scope, memory.kind, 1)
        name = self.pick(["add", "sub"]) if memory.atomic == "add" else memory.atomic
        order = self.pick(["", "", ", memory_order=kt.MemoryOrder.ACQ_REL"])
        return [f"simt.atomic_{name}({memory.name}, ({self.key(scope, memory)},), {value}{order})"]

    def shared(self, scope):
        name, dtype = self.fresh("shared"), self.pick(REALS + WORDS)
        lines = [f"{name} = simt.shared(({self.threads}, {COLUMNS}), {dtype})"]
        lines += [f"for j in range({COLUMNS}):{KEEP}", f"    {name}[t, j] = {dtype}(t * 5 - j){KEEP}"]
        scope.memories[name] = Memory(name, dtype, ("t",), (COLUMNS,), Use.OWN, is_common=True)
        return lines

    def store_tile(self, scope, memory):
        """kt has to order it against the subscripts on either side."""
        dtype = memory.kind if memory.kind in INTEGERS else SIGNED[0]
        index, shape = self.window(memory)
        tile = f"{self.tile(scope, dtype, 1)}.astype({memory.kind}).reshape({shape})"
        return [f"kt.store({memory.name}, {index}, {tile})"]

    def phase(self, scope, memory):
        """For a while, each thread reads the rows of the others, or updates them."""
        atomic = self.pick(["", "", "add", "min", "max", "xor"]) if memory.kind in WORDS else ""
        whole = {"prefix": memory.prefix[:-1], "extents": (self.threads, COLUMNS), "atomic": atomic}
        opened = dataclasses.replace(memory, use=Use.UPDATE if atomic else Use.READ, **whole)
        inside = scope.but(memories=scope.memories | {memory.name: opened}, uniform_exits=(), depth=scope.depth - 1)
        (start,) = self.one_of((1, lambda: ["simt.sync()"]), (self.has_tiles, lambda: self.store_tile(scope, memory)))
        use = self.atomic(inside, opened) if atomic else self.kept(self.element(inside, opened), memory.kind)
        return [start + KEEP, *self.block(inside), *use, "simt.sync()" + KEEP]

    def masked(self, scope):
        """Some lanes of each warp work together."""
        mask, joins, dtype = self.fresh("mask"), self.fresh("joins"), self.pick(REALS)
        value = self.value(scope.apart(), dtype, 1)
        calls = [
            (f"simt.shuffle({value}, simt.ffs({mask}) - 1, mask={mask})", dtype),
            (f"simt.ballot({value}, mask={mask})", int64),
            (f"simt.vote_all({value}, mask={mask})", int64),
        ]
        lines = [f"{joins} = kt.bool_({self.test(scope)})", f"{mask} = simt.ballot({joins})", f"if {joins}:"]
        return lines + indented([*self.kept(*self.pick(calls)), f"simt.sync_warp({mask})"])

    # Control flow

    def leave(self, scope):
        ways = [(way, scope) for way in scope.exits]
        way, where = self.pick(ways + [(way, scope.but(wants_uniform=True)) for way in scope.uniform_exits])
        return [f"if {self.test(where)}:", f"    {way(scope) if callable(way) else way}"]

    def branch(self, scope):
        is_uniform = scope.together == Together.BLOCK and self.random.random() < 0.4
        if not is_uniform and self.in_warp(scope) and self.random.random() < 0.2:
            return [
                f"if simt.vote_any({self.term(scope)} == 7 + simt.warp()):",
                *self.nested(scope.apart(Together.WARP)),
            ]
        inside = scope if is_uniform else scope.apart()
        lines = [f"if {self.test(scope.but(wants_uniform=is_uniform))}:", *self.nested(inside)]
        if self.random.random() < 0.25:
            lines += [f"elif {self.test(inside.but(wants_uniform=is_uniform))}:", *self.nested(inside)]
        return lines + (["else:", *self.nested(inside)] if self.random.random() < 0.5 else [])

    def loop(self, scope):
        is_uniform = scope.together == Together.BLOCK and self.random.random() < 0.5
        around = scope if is_uniform else scope.apart()
        counter, steering = self.fresh("k"), around.but(wants_uniform=is_uniform)
        head, first, kind = self.one_of(
            (4, lambda: self.counting(steering, counter)),
            (1, lambda: self.counting_far(steering, counter)),
            (2, lambda: self.repeating(steering, counter)),
        )
        returns = [way for way in around.exits if way not in ("break", "continue")]
        ways = {"uniform_exits": ("break", "continue")} if is_uniform else {"exits": (*returns, "break", "continue")}
        inside = around.but(**ways, depth=scope.depth - 1)
        inside.variables[counter] = Variable(kind, is_uniform, is_fixed=True)
        body = [*first, *self.block(inside), *self.kept(counter, kind)]
        if is_uniform and self.random.random() < 0.4:  # the threads part, and meet again for the next trip
            body += self.block(inside.apart(exits=("continue",)), 2)
        return head + indented(body) + (["else:", *self.nested(around, 1)] if self.random.random() < 0.25 else [])

    def counting(self, scope, counter):
        step = self.pick([1, 2, 3, 3, -2, -3, f"{self.term(scope)} | 1", f"{self.term(scope)} % 4 + 1"])
        return [f"for {counter} in range({self.term(scope, True)}, {self.term(scope, True)}, {step}):"], [], SMALL

    def counting_far(self, scope, counter):
        """The bounds may be the least or the greatest of their dtype."""
        dtype, step = self.pick([int32, int64]), self.pick([1, 2, 4, -1, -3])
        start = self.fresh("start")
        stop = f"max({start}, min({start}, {dtype.most - 5}) + 5)" if step > 0 else f"{start} - 4"
        return (
            [f"{start} = {self.value(scope, dtype, 0)}", f"for {counter} in range({start}, {stop}, {step}):"],
            [],
            dtype,
        )

    def repeating(self, scope, counter):
        test = self.pick(["", "", f" and {self.test(scope.apart(), 0)}"])
        head = [f"{counter} = {self.term(scope)}", f"while {counter} > {self.pick(range(-4, 2))}{test}:"]
        return head, [f"{counter} -= {self.pick([2, 3])}{KEEP}"], SMALL

    # Helpers

    def call(self, scope, kinds):
        """The helper takes whatever it uses of its caller's variables and arrays."""

        def result(where):
            return f"return {self.values(where, kinds, 1)}"

        name = self.fresh("helper")
        inside = scope.but(exits=(), uniform_exits=(), depth=scope.depth - 1)
        body = self.block(inside, 1) if self.random.random() < 0.6 else []
        if self.random.random() < 0.7:
            inside = inside.apart(exits=(result,))
            body += self.leave(inside) + self.block(inside, 1)
        body.append(result(inside) + KEEP)
        words = set(re.findall(r"\w+", " ".join(body)))
        visible = (*scope.variables, *scope.memories, "me", "t", "b", "integers", "floats", "complexes", "mine")
        names = [each for each in dict.fromkeys(visible) if each in words]
        typed = [f"{each}: {scope.variables[each].dtype}" if each in scope.variables else each for each in names]
        self.helpers += [f"def {name}({', '.join(typed)}):", *indented(body)]
        return f"{name}({', '.join(names)})"

    def unpack_call(self, scope):
        kinds = [self.pick(KINDS) for _ in range(self.pick([1, 2, 3]))]
        names, call = [self.fresh("v") for _ in kinds], self.call(scope, kinds)
        scope.variables.update(zip(names, map(Variable, kinds)))
        return [f"{', '.join(names)} = {call}", *self.kept(names[-1], kinds[-1])]
