"""Programs that are all products and control flow, shaped so that the passes of `transpiler/products` apply.

Half are tame: their loops hold only what lets a product be pipelined. The others have one or two things thrown in that
each pass must notice, such as a branch, an early exit, a store, or a second use of some sums.
"""

import contextlib
import dataclasses
import itertools
from random import Random

import numpy as np

from differential.draft import listed, spelt
from differential.programs import Buffer, Program
from differential.tiles import Undecided
from support import poisoned

TILES = 9  # along the axis of an array that loops step through; more than any ring has stages
MOST_BLOCKS = 6  # the CPU back end has four multiprocessors
_ZERO = "padding_mode=kt.PaddingMode.ZERO"


@dataclasses.dataclass
class Scope:
    """The variables that a statement can see."""

    scalars: list[str]  # each is in range(TILES)
    operands: list[tuple[str, tuple[int, int]]] = dataclasses.field(default_factory=list)
    sums: list[str] = dataclasses.field(default_factory=list)
    totals: list[str] = dataclasses.field(default_factory=list)  # with one column
    counters: list[str] = dataclasses.field(default_factory=list)  # of the loops round it that it may leave

    def inner(self):
        return Scope(*(list(getattr(self, field.name)) for field in dataclasses.fields(self)))


class Writer:
    def __init__(self, random):
        self.random, self.choice = random, random.choice
        self.data = np.random.default_rng(random.getrandbits(64))
        self.lines, self.arguments, self.depth, self._serial = [], {"n": 3, "first": 1}, 0, itertools.count()
        self.wildness = self.choice((0.0, 0.05, 0.15, 0.3))
        dtype = self.choice(("float16", "bfloat16") * 3 + ("tfloat32",) * 2 + ("int8", "float8_e4m3fn", "float32"))
        self.dtype, self.cast = np.dtype(dtype.removeprefix("t")), ".astype(kt.tfloat32)" * (dtype == "tfloat32")
        self.sum_dtype = np.dtype("int32" if self.dtype == "int8" else "float32")
        self.m, self.n = self.choice((64, 64, 64, 128, 48, 16, 4)), self.choice((32, 32, 64, 64, 48, 40))
        self.k = self.choice((32, 32, 32, 64, 64, 40, 48))
        self.owner = "kt.bid(0)"  # the row of tiles that this block alone writes
        self.scratch = {}  # arrays that are both read and written, by tile shape

    def chance(self, probability):
        return self.random.random() < probability

    def is_wild(self):
        return self.chance(self.wildness)

    def fresh(self, prefix):
        return f"{prefix}{next(self._serial)}"

    def write(self, line):
        self.lines.append("    " * self.depth + line)

    def let(self, prefix, expression):
        name = self.fresh(prefix)
        self.write(f"{name} = {expression}")
        return name

    @contextlib.contextmanager
    def block(self, header):
        self.write(header)
        self.depth += 1
        yield
        self.depth -= 1

    # Arrays and scalars

    def array(self, shape, dtype, *, is_output=False, is_turned=False):
        *outer, last = shape[::-1] if is_turned else shape
        extents = (*outer, -(-last // 16) * 16 + self.is_wild() * self.chance(0.3))
        memory = poisoned(extents, dtype) if is_output else self.data.integers(-1, 2, extents).astype(dtype)
        key = tuple(slice(0, extent) for extent in (*outer, last))
        name = self.fresh("out" if is_output else "a")
        self.arguments[name] = Buffer(memory, key, tuple(range(len(shape)))[:: -1 if is_turned else 1])
        return name

    def ragged(self, extent):
        return extent - self.choice((0, 0, 8, 5 if self.is_wild() else 0))

    def index(self, scope):
        latest, other = scope.scalars[-1], self.choice(scope.scalars)
        if self.is_wild():
            return self.choice((other, f"({latest} + {other}) % {TILES}", f"{TILES - 1} - {latest}", "0"))
        return latest

    def test(self, scope):
        a, b = scope.scalars[-1], self.choice(scope.scalars)
        if scope.sums and self.chance(0.15):
            return f"kt.max({self.choice(scope.sums)}, None) > {self.choice((10, 20, 30))}"
        return self.choice((f"{a} % 2 == 0", f"{a} % 3 == 1", f"{a} > {b}", f"{a} == 2", f"{b} < 2", f"{a} >= first"))

    def looked_up(self, scope):
        """A scalar from a table, as the page of a paged cache is."""
        table = self.fresh("table")
        self.arguments[table] = Buffer(self.data.integers(0, TILES, TILES).astype("int32"), (slice(0, TILES),), (0,))
        scope.scalars.append(self.let("page", f"kt.load({table}, ({scope.scalars[-1]},), ())"))

    # Operands

    def loaded(self, scope, shape, dtype, step_axis):
        """One axis of tiles is stepped through. The other is the block's own, or is the same for several blocks."""
        if self.is_wild() and self.chance(0.5) and dtype == self.dtype:
            return f"kt.load({self.scratch_for(shape)}, ({self.owner}, 0), {shape}, {_ZERO})"
        index = [self.choice((self.owner, f"{self.owner} // 2", f"{self.owner} % 2", "0"))] * 2
        counts = [MOST_BLOCKS] * 2
        index[step_axis], counts[step_axis] = self.index(scope), TILES
        extents = [self.ragged(count * extent) for count, extent in zip(counts, shape)]
        ways = ("turned", "transposed", "batched", "sliced", "gathered" if self.wildness else "plain")
        way = self.choice(("plain",) * 5 + ways)
        if way == "sliced":
            wide = tuple(extent * (1 if axis == step_axis else 2) for axis, extent in enumerate(shape))
            length = shape[1 - step_axis]
            start = self.choice((0, length, length, length // 2))
            key = ":, " * (1 - step_axis) + f"{start}:{start + length}"
            return f"kt.load({self.array(extents, dtype)}, {listed(index)}, {wide}, {_ZERO})[{key}]"
        if way == "transposed":
            return f"kt.load({self.array(extents[::-1], dtype)}, {listed(index[::-1])}, {shape[::-1]}, {_ZERO}).T"
        if way == "batched":
            load = f"kt.load({self.array([2, *extents], dtype)}, {listed([1, *index])}, {(1, *shape)}, {_ZERO})"
            return f"{load}.reshape({shape})"
        array = self.array(extents, dtype, is_turned=way == "turned")
        if way == "gathered":
            rows, cols = (f"(({i}) * {n} + kt.arange({n}, dtype=kt.int32))" for i, n in zip(index, shape))
            return f"kt.gather({array}, ({rows}[:, None], {cols}[None, :]))"
        return f"kt.load({array}, {listed(index)}, {shape}, {_ZERO})"

    def scratch_for(self, shape):
        if shape not in self.scratch:
            self.scratch[shape] = self.array((MOST_BLOCKS * shape[0], shape[1]), self.dtype)
        return self.scratch[shape]

    def operand(self, scope, shape, step_axis):
        known = [name for name, its in scope.operands if its == shape]
        known += [f"{name}.T" for name, its in scope.operands if its == shape[::-1] and self.is_wild()]
        if known and self.chance(0.35):
            return self.choice(known)
        if self.chance(0.1):  # as by dequantising
            value = f"(-{self.loaded(scope, shape, np.dtype('int8'), step_axis)}).astype({spelt(self.dtype)})"
        else:
            value = self.loaded(scope, shape, self.dtype, step_axis)
        scope.operands.append((self.let("t", value), shape))
        return scope.operands[-1][0]

    def narrowed(self, sums):
        return self.choice((f"({sums} > 1).astype(kt.int32)", f"({sums}.astype(kt.int32) % 3 - 1)")) + (
            f".astype(kt.float32).astype({spelt(self.dtype)})"
        )

    def filled(self, shape, value=0):
        return f"kt.full({shape}, {value}, {spelt(self.sum_dtype)})"

    def mma(self, left, right, sums):
        return f"kt.mma({left}{self.cast}, {right}{self.cast}, {sums})"

    def added(self, left, right, sums):
        if self.chance(0.8):
            return self.mma(left, right, sums)
        return f"{sums} + {self.mma(left, right, self.filled((self.m, self.n)))}"

    # Statements

    def accumulate(self, scope):
        left, right = self.operand(scope, (self.m, self.k), 1), self.operand(scope, (self.k, self.n), 0)
        acc = self.choice(scope.sums)
        self.write(f"{acc} = {self.added(left, right, self.choice(scope.sums) if self.is_wild() else acc)}")

    def chain(self, scope):
        """The shape of attention: a product, vector work on its result, and a product of that."""
        width, acc = self.choice((32, 64)), self.choice(scope.sums)
        left, right = self.operand(scope, (self.m, self.k), 1), self.operand(scope, (self.k, width), 1)
        values = self.operand(scope, (width, self.n), 0) if self.chance(0.3) else None
        scores = self.let("s", self.mma(left, right, self.filled((self.m, width))))
        if self.chance(0.3):
            with self.block(f"if {self.test(scope)}:"):
                self.write(f"{scores} = kt.maximum({scores}, 0)")
        sign = self.let("sign", f"kt.where(kt.max({scores}, 1, keepdims=True) > 8, 1, -1).astype({scores}.dtype)")
        if self.chance(0.7):
            total = self.choice(scope.totals)
            self.write(f"{total} = {total}{f' * {sign}' * self.chance(0.7)} + kt.sum({scores}, 1, keepdims=True)")
        self.disturb(scope)
        weights = self.let("p", self.narrowed(scores))
        values = values or self.operand(scope, (width, self.n), 0)
        self.write(f"{acc} = {self.added(weights, values, acc + f' * {sign}' * self.chance(0.6))}")
        scope.operands += [(weights, (self.m, width))] * self.is_wild()

    def store(self, scope, name, shape):
        column = self.index(scope) if self.chance(0.6) else "0"
        dtype = self.sum_dtype if self.chance(0.6) else np.dtype("float16")
        extents = (self.ragged(MOST_BLOCKS * shape[0]), (TILES if column != "0" else 1) * shape[1])
        out = self.array(extents, dtype, is_output=True, is_turned=self.is_wild())
        self.write(f"kt.store({out}, ({self.owner}, {column}), {name}.astype({spelt(dtype)}))")

    def disturb(self, scope):
        if not self.is_wild():
            return
        acc, total, kind = self.choice(scope.sums), self.choice(scope.totals), self.random.randrange(9)
        if kind < 2:
            with self.block(f"if {self.test(scope)}:"):
                self.write(self.choice(("break", "continue") * 2 * bool(scope.counters) + ("return",)))
        elif kind == 2:
            self.store(scope, acc, (self.m, self.n))
        elif kind == 3:
            self.write(f"{acc} = {self.choice((f'1 - {acc}', f'{acc} - {self.choice(scope.sums)}', f'{acc}[::-1]'))}")
        elif kind == 4:
            self.write(f"{total} = {total} + kt.max({acc}, 1, keepdims=True)")
        elif kind == 5:
            self.looked_up(scope)
        elif kind == 6 and scope.operands:  # the operand then goes round any loop that it was made outside
            name, shape = self.choice(scope.operands)
            self.write(f"{name} = {self.loaded(scope, shape, self.dtype, 0)}")
        elif kind == 7 and scope.operands:
            name, shape = self.choice(scope.operands)
            self.write(f"kt.store({self.scratch_for(shape)}, ({self.owner}, 0), {name}[::-1])")
        else:
            counts = self.array((self.m,), np.dtype("int32"))
            rows = f"(kt.arange({self.m}, dtype=kt.int32),)"
            self.write(f"kt.atomic_add({counts}, {rows}, kt.sum({acc}.astype(kt.int32), 1))")

    def products(self, scope):
        for _ in range(self.choice((1, 1, 1, 2))):
            self.disturb(scope)
            add = self.choice((self.accumulate, self.chain))
            if self.is_wild():
                for header in (f"if {self.test(scope)}:", "else:")[: self.choice((1, 2))]:
                    with self.block(header):
                        add(scope.inner())
            else:
                add(scope)
        self.disturb(scope)

    def loop(self, outer):
        scope, counter = outer.inner(), self.fresh("k")
        stop = self.choice(("n", "n", "n", 5, self.choice(scope.scalars)))
        bounds = self.choice(
            (stop, stop, f"first, {stop}", f"0, {stop}, 2", f"{stop}, 0, -1" if self.wildness else stop)
        )
        header, is_while = f"for {counter} in range({bounds}):", self.is_wild() and self.chance(0.5)
        if is_while:
            self.write(f"{counter} = kt.bid(1)")
            header = f"while {counter} < {stop}:"
        scope.scalars.append(counter)
        scope.counters.append(counter)
        with self.block(header):
            if is_while:
                self.write(f"{counter} += 1")
            if len(scope.counters) == 1 and self.chance(0.15):
                self.operand(scope, (self.m, self.k), 1)
                self.loop(scope)
                self.disturb(scope)
            else:
                if self.chance(0.15):
                    self.looked_up(scope)
                self.products(scope)

    def tile_of_work(self, scope):
        for _ in range(self.choice((1, 1, 1, 2))):
            scope.sums.append(self.let("acc", self.filled((self.m, self.n), self.choice((0, 0, 0, 3)))))
        scope.totals.append(self.let("total", self.filled((self.m, 1), self.choice((0, 0, 2)))))
        if self.chance(0.6):
            self.operand(scope, (self.m, self.k), 1)
        for _ in range(self.choice((1, 1, 1, 2))):
            self.loop(scope)
            if self.chance(0.15):
                self.products(scope)
        for name in scope.sums:
            self.store(scope, name, (self.m, self.n))
        self.store(scope, scope.totals[0], (self.m, 1))

    def program(self):
        if self.chance(0.3):
            self.owner = "index"
            with self.block(f"for index in range(kt.bid(0), {self.choice((5, MOST_BLOCKS))}, kt.num_blocks(0)):"):
                self.tile_of_work(Scope(["n", "first", "index"]))
        else:
            self.tile_of_work(Scope(["n", "first", "kt.bid(0)"]))
        hints = self.choice(({}, {}, {"occupancy": 1}, {"occupancy": 1}, {"num_worker_warps": self.choice((4, 8))}))
        return Program(tuple(self.lines), self.arguments, hints, 2)


def launches(seed):
    """Return launches of one program, with its expected results for each. They differ in their grids and trips."""
    for attempt in itertools.count():
        random = Random(f"{seed}/{attempt}")
        program = Writer(random).program()
        trips = [(TILES - 1, 2), (random.randrange(2, 5), MOST_BLOCKS), (random.randrange(2), random.randrange(1, 6))]
        programs = [
            dataclasses.replace(program, arguments=program.arguments | {"n": n, "first": first}, blocks=blocks)
            for first, (n, blocks) in zip(random.sample(range(3), 3), trips)
        ]
        with contextlib.suppress(Undecided):  # some sum is too large to be exact
            return [(each, each.expected()) for each in programs]
