"""Programs that are all products and control flow, shaped so that the passes of `transpiler/pipelining` apply.

A tame program's loops hold only what lets a product be pipelined. Most have quirks that each pass must notice, such as
a branch, an early exit, a store, or a second use of some sums. A program has few kinds of quirk and shows them often:
with many kinds, one would turn off the pass that mishandles another.
"""

import contextlib
import copy
import dataclasses
import itertools
import math
from random import Random

import numpy as np

from generated.tiles.draft import listed, spelt
from generated.tiles.programs import Buffer, Program
from generated.tiles.tiles import Undecided
from support import poisoned

TILES = 9  # along the axis of an array that loops step through; more than any pipeline has stages
MAX_BLOCKS = 6  # the CPU back end has four SMs
_ZERO = "padding_mode=kt.PaddingMode.ZERO"
_DISTURBANCES = (
    "jump",
    "return",
    "search",
    "store",
    "rewrite",
    "peek",
    "table",
    "reload",
    "overwrite",
    "atomic",
    "tile sum",
    "flag",
)
_OF_MEMORY = ("misaligned", "index", "scratch", "gather", "turned output", "cursor")
_OF_CONTROL = ("branch", "guard", "helper", "while", "countdown", "found")
_OF_ORDER = ("ticket", "atomic table", "reduced table")
_QUIRKS = (*_DISTURBANCES, *_OF_MEMORY, *_OF_CONTROL, *_OF_ORDER, "reuse", "other sums")
_SIDE_LOADS = ("row", "column", "vector", "element", "gathered")


@dataclasses.dataclass
class Scope:
    """The variables that a statement can see."""

    scalars: list[str]  # each is in range(TILES)
    operands: list[tuple[str, tuple[int, int]]] = dataclasses.field(default_factory=list)
    sums: list[str] = dataclasses.field(default_factory=list)
    totals: list[str] = dataclasses.field(default_factory=list)  # with one column
    counters: list[str] = dataclasses.field(default_factory=list)  # of the loops round it that it may leave
    leave: str = "return"  # from the function that it is in

    def inner(self):
        return copy.deepcopy(self)


class Writer:
    def __init__(self, random):
        self.random, self.choice = random, random.choice
        self.data = np.random.default_rng(random.getrandbits(64))
        self.lines, self.arguments, self.depth, self._serial = [], {"n": 3, "first": 1}, 0, itertools.count()
        self.quirks = random.sample(_QUIRKS, self.choice((0, 1, 2, 2, 3, 3, 5, len(_QUIRKS))))
        self.wildness = self.choice((0.05, 0.15) if len(self.quirks) > 5 else (0.25, 0.5))
        rare = ("int8", "float8_e4m3fn", "float32", "float64")
        dtype = self.choice(("float16", "bfloat16") * 3 + ("tfloat32",) * 2 + rare)
        self.dtype, self.cast = np.dtype(dtype.removeprefix("t")), ".astype(kt.tfloat32)" * (dtype == "tfloat32")
        self.sum_dtype = np.dtype({"int8": "int32", "float64": "float64"}.get(dtype, "float32"))
        self.m, self.n = (
            self.choice((64, 64, 64, 64, 128, 128, 48, 24, 16, 4, 1)),
            self.choice((32, 32, 64, 64, 48, 40, 128)),
        )
        self.k = self.choice((32, 32, 32, 64, 64, 40, 48))
        self.is_wide = self.dtype.itemsize <= 2 and self.chance(0.04)  # so that a second accumulator has no room
        if self.is_wide:
            self.m, self.n, self.k = self.choice(((256, 128, 32), (128, 256, 32), (200, 128, 32)))
        self.is_tall = self.dtype.itemsize == 2 and not self.is_wide and self.chance(0.2)
        if self.is_tall:  # so that two warpgroups have an SM to themselves, and often a plain loop
            self.m, self.k, self.quirks = 128, 32, self.quirks[:1]
        if dtype == "float64":  # in as many bytes as float32
            self.m, self.n, self.k = min(self.m, 64), min(self.n, 64), self.k // 2
        self.axes = self.choice((1, 1, 2, 3))  # of the grid
        self.owner = "kt.bid(0)"  # the row of tiles that this block alone writes
        self.scratch = {}  # arrays that are both read and written, by tile shape

    def chance(self, probability):
        return self.random.random() < probability

    def shows(self, quirk):
        assert quirk in _QUIRKS
        return quirk in self.quirks and self.chance(self.wildness)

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
        extents = (*outer, -(-last // 16) * 16 + self.shows("misaligned") * self.chance(0.3))
        memory = poisoned(extents, dtype) if is_output else self.data.integers(-1, 2, extents).astype(dtype)
        key = tuple(slice(0, extent) for extent in (*outer, last))
        name = self.fresh("out" if is_output else "a")
        self.arguments[name] = Buffer(memory, key, tuple(range(len(shape)))[:: -1 if is_turned else 1])
        return name

    def part_of(self, shape, dtype, **options):
        """A slice of about that shape, whose bounds are known only at run time."""
        name = self.array([extent + 32 for extent in shape], dtype, **options)
        for axis in self.choice(((0,), (0,), (1,), (0, 1), (0, 0))):
            unit = self.choice((1, 16, 16)) if axis else self.choice((1, 3))
            start = self.choice(("first", "first" if options else f"{self.owner} // {self.choice((1, 2))} % 3"))
            name += f".slice({axis}, {unit} * ({start}), {unit} * ({shape[axis] // unit} + {start} - n % 2))"
        return name

    def ragged(self, extent):
        return max(1, extent - self.choice((0, 0, 8, 5 if self.shows("misaligned") else 0)))

    def index(self, scope):
        latest, other = scope.scalars[-1], self.choice(scope.scalars)
        if self.shows("index"):
            return self.choice((other, f"({latest} + {other}) % {TILES}", f"{TILES - 1} - {latest}", "0"))
        return latest

    def test(self, scope):
        a, b = self.choice((scope.scalars[-1],) * 3 + ("n",)), self.choice(scope.scalars)
        if scope.sums and self.chance(0.15):
            return f"kt.max({self.choice(scope.sums)}, None) > {self.choice((10, 20, 30))}"
        return self.choice((f"{a} % 2 == 0", f"{a} % 3 == 1", f"{a} > {b}", f"{a} == 2", f"{b} < 2", f"{a} >= first"))

    def looked_up(self, scope):
        """A scalar from a table, as the page of a paged cache is."""
        if self.shows("found"):  # by a search that would not end for a key out of range
            table, page = self.table(self.data.permutation(TILES)), self.let("page", "n - n")
            with self.block(f"while kt.load({table}, ({page},), (), {_ZERO}) != {scope.scalars[-1]}:"):
                self.write(f"{page} += 1")
        else:
            table = self.table(self.data.integers(0, TILES, TILES))
            item = f"kt.load({table}, ({scope.scalars[-1]},), ())"
            if self.shows("atomic table"):  # which only the consumers can make
                item = f"kt.atomic_add({table}, ({scope.scalars[-1]},), 0)"
            elif self.shows("reduced table"):
                item = f"kt.max(kt.load({table}, ({scope.scalars[-1]} // 4,), (4,), {_ZERO}), None)"
            page = self.let("page", item)
        scope.scalars.append(page)

    def table(self, numbers):
        name = self.fresh("table")
        self.arguments[name] = Buffer(numbers.astype("int32"), (slice(0, len(numbers)),), (0,))
        return name

    # Operands

    def loaded(self, scope, shape, dtype, step_axis, way=None):
        """One axis of tiles is stepped through. The other is the block's own, or is the same for several blocks."""
        if self.shows("scratch") and dtype == self.dtype:
            return f"kt.load({self.scratch_for(shape)}, ({self.owner}, 0), {shape}, {_ZERO})"
        shared = (f"{self.owner} // 2", f"{self.owner} % 2", "0", f"kt.bid({self.random.randrange(self.axes)})")
        shared = shared[:-1] if "ticket" in self.quirks else shared  # then any block may get the tile
        index = [self.choice((self.owner, *shared))] * 2
        counts = [MAX_BLOCKS] * 2
        index[step_axis], counts[step_axis] = self.index(scope), TILES
        extents = [self.ragged(count * extent) for count, extent in zip(counts, shape)]
        ways = ("plain",) * 6 + ("turned", "transposed", "batched", "sliced", "part", "stepped", "paged", "gathered")
        way = way or ("gathered" if self.shows("gather") else self.choice(ways))
        if way == "part":
            return f"kt.load({self.part_of(extents, dtype)}, {listed(index)}, {shape}, {_ZERO})"
        if way == "stepped":
            steps = (max(1, shape[0] + self.choice((-3, 0, 1))), self.choice((16, shape[1], shape[1] + 16, 3)))
            view = f"{self.array(extents, dtype)}.tiled_view({shape}, traversal_steps={steps}, {_ZERO})"
            return f"{view}.load(({index[0]} - first, {index[1]}))"
        if way == "paged":  # some pages lie outside the array
            page, table = self.choice((4, 8, 16, 16, 128)), self.table(self.data.integers(-1, 8, TILES))
            rows, cols = (f"(({i}) * {n} + kt.arange({n}, dtype=kt.int32))" for i, n in zip(index, shape))
            pages = f"kt.gather({table}, ({rows}[:, None] // {page} % {TILES + 1},))"
            array = self.array((7, page, extents[1]), dtype)
            return f"kt.gather({array}, ({pages}, {rows}[:, None] % {page}, {cols}[None, :]))"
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
            order = self.table(self.data.permutation(counts[0] * shape[0]))
            listing = f"kt.load({order}, ({index[0]},), ({shape[0]},), {_ZERO})"
            rows = self.choice(
                (rows, f"({rows} ^ 1)", listing, f"kt.gather({order}, ({rows},))")
            )  # TMA follows the first
            return f"kt.gather({array}, ({rows}[:, None], {cols}[None, :]))"
        return f"kt.load({array}, {listed(index)}, {shape}, {_ZERO})"

    def scaled(self, scope, value, shape, dtype, probability):
        """Perhaps multiply a matrix by a side load, which has a statement of its own or stands where it is used."""
        if not self.chance(probability):
            return value
        (rows, columns), way, step = shape, self.choice(_SIDE_LOADS), self.index(scope)
        if way == "column":
            array = self.array((self.ragged(MAX_BLOCKS * rows), TILES), dtype, is_turned=self.chance(0.6))
            scale = f"kt.load({array}, ({self.owner}, {step}), ({rows}, 1), {_ZERO})"
        elif way == "row":
            scale = (
                f"kt.load({self.array((TILES - 1, self.ragged(columns)), dtype)}, ({step}, 0), (1, {columns}), {_ZERO})"
            )
        else:
            array = self.array((self.ragged(TILES * columns),), dtype)
            scale = {
                "vector": f"kt.load({array}, ({step},), ({columns},), {_ZERO})",
                "element": f"kt.load({array}, ({step},), (), {_ZERO})",
                "gathered": f"kt.gather({array}, ({step} + kt.arange({rows}, dtype=kt.int32)[:, None],))",
            }[way]
        return f"({value} * {self.let('scale', scale) if self.chance(0.5) else scale})"

    def scratch_for(self, shape):
        if shape not in self.scratch:
            self.scratch[shape] = self.array((MAX_BLOCKS * shape[0], shape[1]), self.dtype)
        return self.scratch[shape]

    def operand(self, scope, shape, step_axis):
        known = [name for name, its in scope.operands if its == shape]
        known += [f"{name}.T" for name, its in scope.operands if its == shape[::-1] and self.shows("reuse")]
        if known and self.chance(0.35):
            return self.choice(known)
        if self.chance(0.1):  # as by dequantising
            value = f"(-{self.loaded(scope, shape, np.dtype('int8'), step_axis)})"
            value = f"{self.scaled(scope, value, shape, np.dtype('int8'), 0.5)}.astype({spelt(self.dtype)})"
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
        shapes = (self.m, self.k), (self.k, self.n)
        if self.chance(0.15):  # as in a convolution
            pairs = zip(shapes, (1, 0), self.random.sample(("gathered", "plain"), 2))
            left, right = (self.let("t", self.loaded(scope, shape, self.dtype, *how)) for shape, *how in pairs)
        else:
            left, right = self.operand(scope, shapes[0], 1), self.operand(scope, shapes[1], 0)
        acc = self.choice(scope.sums)
        before = self.choice(scope.sums) if self.shows("other sums") else acc
        if self.chance(0.8 if self.is_wide else 0.2):  # as with block scales
            part = self.mma(left, right, self.filled((self.m, self.n)))
            self.write(f"{acc} = {before} + {self.scaled(scope, part, (self.m, self.n), self.sum_dtype, 1)}")
        else:
            self.write(f"{acc} = {self.added(left, right, before)}")

    def chain(self, scope):
        """The shape of attention: a product, vector work on its result, and a product of that."""
        width, acc = self.choice((32, 64)), self.choice(scope.sums)
        left, right = self.operand(scope, (self.m, self.k), 1), self.operand(scope, (self.k, width), 1)
        values = self.operand(scope, (width, self.n), 0) if self.chance(0.3) else None
        product = self.mma(left, right, self.filled((self.m, width)))
        scores = self.let("s", self.scaled(scope, product, (self.m, width), self.sum_dtype, 0.3))
        if self.chance(0.3):
            with self.block(f"if {self.test(scope)}:"):
                self.write(f"{scores} = kt.maximum({scores}, 0)")
        if self.chance(0.3):  # as in the backward pass, a second product that needs nothing from the first
            left, right = self.operand(scope, (self.m, self.k), 1), self.operand(scope, (self.k, width), 1)
            self.write(f"{scores} = {scores} - {self.mma(left, right, self.filled((self.m, width)))}")
        sign = self.let("sign", f"kt.where(kt.max({scores}, 1, keepdims=True) > 8, 1, -1).astype({scores}.dtype)")
        if self.chance(0.7):
            total = self.choice(scope.totals)
            self.write(f"{total} = {total}{f' * {sign}' * self.chance(0.7)} + kt.sum({scores}, 1, keepdims=True)")
        self.disturb(scope)
        weights = self.let("p", self.narrowed(scores))
        values = values or self.operand(scope, (width, self.n), 0)
        self.write(f"{acc} = {self.added(weights, values, acc + f' * {sign}' * self.chance(0.6))}")
        scope.operands += [(weights, (self.m, width))] * self.shows("reuse")

    def store(self, scope, name, shape):
        column = self.index(scope) if self.chance(0.6) else "0"
        dtype = self.sum_dtype if self.chance(0.6) else np.dtype("float16")
        extents = (self.ragged(MAX_BLOCKS * shape[0]), (TILES if column != "0" else 1) * shape[1])
        make = self.part_of if self.chance(0.15) else self.array
        out = make(extents, dtype, is_output=True, is_turned=self.shows("turned output"))
        name = f"(3 - abs({name} - 1))" if self.is_tall or self.chance(0.1) else name  # an epilogue worth hiding
        self.write(f"kt.store({out}, ({self.owner}, {column}), {name}.astype({spelt(dtype)}))")

    def add_tile(self, scope, acc):
        """Several blocks and iterations add to the same place."""
        extents = (self.ragged(2 * self.m), TILES * self.n)
        sums = self.array(extents, self.sum_dtype, is_turned=self.chance(0.3))
        place = ((f"{self.owner} % 2", self.m), (self.index(scope), self.n))
        rows, cols = (f"(({i}) * {n} + kt.arange({n}, dtype=kt.int32))" for i, n in place)
        order = "memory_order=kt.MemoryOrder.RELAXED"
        self.write(f"kt.atomic_add({sums}, ({rows}[:, None], {cols}[None, :]), {acc} % 5, {order})")

    def disturb(self, scope):
        kind = self.choice([quirk for quirk in self.quirks if quirk in _DISTURBANCES] or _DISTURBANCES)
        if not self.shows(kind):
            return
        acc, total = self.choice(scope.sums), self.choice(scope.totals)
        if kind == "return" or (kind == "jump" and scope.counters):
            with self.block(f"if {self.test(scope)}:"):
                self.write(scope.leave if kind == "return" else self.choice(("break", "continue")))
        elif kind == "search":  # a loop with no product
            inner = scope.inner()
            inner.scalars.append(self.fresh("j"))
            with self.block(f"for {inner.scalars[-1]} in range({self.choice((3, *scope.scalars))}):"):
                with self.block(f"if {self.test(inner)}:"):
                    self.write(self.choice(("break", "continue", scope.leave)))
                self.write(f"{total} = {total} + 1")
        elif kind == "store":
            self.store(scope, acc, (self.m, self.n))
        elif kind == "rewrite":
            self.write(f"{acc} = {self.choice((f'1 - {acc}', f'{acc} - {self.choice(scope.sums)}', f'{acc}[::-1]'))}")
        elif kind == "peek":
            self.write(f"{total} = {total} + kt.max({acc}, 1, keepdims=True)")
        elif kind == "table":
            self.looked_up(scope)
        elif kind == "reload" and scope.operands:  # the operand then goes round any loop that it was made outside
            name, shape = self.choice(scope.operands)
            self.write(f"{name} = {self.loaded(scope, shape, self.dtype, 0)}")
        elif kind == "overwrite" and scope.operands:
            name, shape = self.choice(scope.operands)
            self.write(f"kt.store({self.scratch_for(shape)}, ({self.owner}, 0), {name}[::-1])")
        elif kind == "flag":  # which is set already
            with self.block(f"while kt.atomic_add({self.table(np.ones(TILES))}, (0,), 0) == 0:"):
                self.write("pass")
        elif kind == "tile sum":
            self.add_tile(scope, acc)
        elif kind == "atomic":
            counts = self.array((self.m,), np.dtype("int32"))
            rows = f"(kt.arange({self.m}, dtype=kt.int32),)"
            self.write(f"kt.atomic_add({counts}, {rows}, kt.sum({acc}.astype(kt.int32), 1))")

    def products(self, scope):
        for _ in range(self.choice((1, 1, 1, 2))):
            self.disturb(scope)
            add = self.accumulate if self.is_tall else self.choice((self.accumulate, self.chain))
            self.wrapped(scope, add, "branch")
        self.disturb(scope)

    def wrapped(self, scope, write, branching):
        """Call `write`, perhaps within a function, or for each side of a branch."""
        if self.shows(branching):
            for header in (f"if {self.test(scope)}:", "else:")[: self.choice((1, 2))]:
                with self.block(header):
                    write(scope.inner())
        elif self.shows("helper"):
            name, results = self.fresh("helper"), ", ".join(scope.sums + scope.totals)
            call = f"{name}({', '.join([results, *(operand for operand, _ in scope.operands)])})"
            inner = dataclasses.replace(scope.inner(), counters=[], leave=f"return {results}")
            with self.block(f"def {call}:"):
                write(inner)
                self.write(inner.leave)
            self.write(f"{results} = {call}")
        else:
            write(scope)

    def loop(self, outer):
        scope, counter = outer.inner(), self.fresh("k")
        stop = self.choice(("n", "n", "n", 5, self.choice(scope.scalars)))
        upwards = (stop, stop, stop, f"first, {stop}", f"0, {stop}, 2")
        bounds = f"{stop}, 0, -1" if self.shows("countdown") else self.choice(upwards)
        header, is_while = f"for {counter} in range({bounds}):", self.shows("while")
        if is_while:
            self.write(f"{counter} = n - n")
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
                if self.chance(0.6 if "found" in self.quirks else 0.15):
                    self.looked_up(scope)
                self.products(scope)

    def tile_of_work(self, scope):
        for _ in range(1 if self.is_wide else self.choice((1, 1, 1, 2))):
            scope.sums.append(self.let("acc", self.filled((self.m, self.n), self.choice((0, 0, 0, 3)))))
        scope.totals.append(self.let("total", self.filled((self.m, 1), self.choice((0, 0, 2)))))
        if self.chance(0.6):
            self.operand(scope, (self.m, self.k), 1)
        cursors = self.table(self.data.integers(0, 3, TILES)) if "cursor" in self.quirks else None
        for _ in range(self.choice((1, 1, 1, 2))):
            if cursors:  # a scalar that the block reads, and overwrites after the loop
                scope.scalars.append(self.let("cursor", f"kt.load({cursors}, ({self.owner},), ())"))
            if {"atomic table", "reduced table"} & {*self.quirks}:
                self.looked_up(scope)
            self.disturb(scope)
            self.wrapped(scope, self.loop, "guard")
            if cursors:
                self.write(f"kt.store({cursors}, ({self.owner},), ({scope.scalars[-1]} + 1) % {TILES})")
            self.disturb(scope)
            if self.chance(0.15):
                self.products(scope)
        for name in scope.sums:
            if self.shows("tile sum"):
                self.add_tile(scope, name)
            self.store(scope, name, (self.m, self.n))
        self.store(scope, scope.totals[0], (self.m, 1))

    def program(self):
        blocks = "kt.num_blocks(0)"
        for axis in range(1, self.axes):
            self.owner = self.let("block", f"{self.owner} + kt.bid({axis}) * {blocks}")
            blocks += f" * kt.num_blocks({axis})"
        if self.chance(0.25):  # through a helper that stays a function
            with self.block("def place():"):
                self.write(f"return ({self.owner} - kt.bid(0)) + kt.bid(0) % kt.num_blocks(0)")
            self.owner = self.let("block", "place()")
        if "ticket" in self.quirks:
            self.owner, ticket = "index", f"kt.atomic_add({self.table(np.zeros(TILES))}, (0,), 1)"
            with self.block(
                f"{self.choice(('while', 'while', 'if'))} (index := {ticket}) < {self.choice((5, MAX_BLOCKS))}:"
            ):
                self.tile_of_work(Scope(["n", "first", "index"]))
        elif self.chance(0.3):
            start, self.owner = self.owner, "index"
            with self.block(f"for index in range({start}, {self.choice((5, MAX_BLOCKS))}, {blocks}):"):
                self.tile_of_work(Scope(["n", "first", "index"]))
        else:
            self.tile_of_work(Scope(["n", "first", self.owner]))
        hints = self.choice(({}, {}, {"occupancy": 1}, {"occupancy": 4}, {"num_worker_warps": self.choice((4, 8))}))
        hints |= self.choice(({}, {}, {"num_ctas": 2}, {"num_ctas": 4}, {"num_stages": self.choice((1, 2, 8))}))
        hints |= self.choice(({},) * 5 + ({"max_tier": "mma.sync"},) * 2 + ({"max_tier": "fma"},))
        hints |= {"occupancy": 1, "num_stages": self.choice((3, 4)), "max_tier": None} if self.is_tall else {}
        return Program(tuple(self.lines), self.arguments, hints, self.grid(2))

    def grid(self, blocks):
        grids = itertools.product(range(1, blocks + 1), repeat=self.axes)
        return (*self.choice([grid for grid in grids if math.prod(grid) == blocks]), 1, 1)[:3]


def launches(seed):
    """Return launches of one program, with its expected results for each. They differ in their grids and iterations."""
    for attempt in itertools.count():
        random = Random(f"{seed}/{attempt}")
        writer = Writer(random)
        program = writer.program()
        iterations = [
            (TILES - 1, 2),
            (random.randrange(2, 5), MAX_BLOCKS),
            (random.randrange(2), random.randrange(1, 6)),
        ]
        programs = [
            dataclasses.replace(
                program, arguments=program.arguments | {"n": n, "first": first}, grid=writer.grid(blocks)
            )
            for first, (n, blocks) in zip(random.sample(range(3), 3), iterations)
        ]
        with contextlib.suppress(Undecided):  # some sum is too large to be exact
            return [(each, each.expected()) for each in programs]
