"""A program in the making. Each statement runs on the model as it is added, which gives its variables their types."""

import contextlib
import itertools
import math

import numpy as np

from generated.tiles.programs import Buffer, as_model, model_globals
from generated.tiles.tiles import Undecided, require
from support import DTYPES, is_float, poisoned

MAX_ELEMENTS = 8192  # counting each extent as the next power of two
_EXTENTS = (1, 1, 2, 2, 4, 4, 8, 8, 16, 16, 32, 32, 64, 128, 256, 3, 5, 6, 7, 12, 17, 24, 33, 48, 80, 96, 100)
_DTYPES = (*DTYPES, *["float32", "int32"] * 3, "float16", "bfloat16")


def padded_size(shape):
    return math.prod(1 << (extent - 1).bit_length() for extent in shape)


def spelt(dtype):
    return "kt." + np.dtype(dtype).name.replace("bool", "bool_")


def listed(items):
    items = list(map(str, items))
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


class Draft:
    def __init__(self, random):
        self.random, self.choice = random, random.choice
        self.data = np.random.default_rng(random.getrandbits(64))
        self.lines, self.arguments, self.names = [], {}, model_globals()
        self.tiles, self.arrays, self.unused = [], [], set()
        self.scalars = ["kt.bid(0)"]  # small run-time integers, none negative
        self.depth = 0
        self.multiplies = self.chance(0.15)  # it is built round a loop of products
        self.blocks = self.choice((2, 3, 4, 6)) if self.chance(0.6 if self.multiplies else 0.1) else 1
        self.is_aligned = self.chance(0.8 if self.multiplies else 0.2)  # every array suits wide accesses and TMA
        self._memories, self._serial = {}, itertools.count()
        for number in (random.randrange(3), random.randrange(1, 6)):
            name = self.fresh("n")
            self.arguments[name], self.names[name] = number, as_model(number)
            self.scalars.append(name)

    def __getitem__(self, name):
        return self.names[name]

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, prefix):
        return f"{prefix}{next(self._serial)}"

    # Statements

    def run(self, *lines):
        exec("\n".join(lines), self.names)
        self.lines += lines

    def is_dull(self, expression):
        """Whether nearly all elements are equal, as when a load lies outside its array. Such a tile hides faults."""
        array = eval(expression, self.names).array.astype(np.float64)
        return array.size > 3 and np.unique(array, return_counts=True)[1].max() > 0.85 * array.size

    def let(self, expression, may_be_dull=False):
        """Add a variable. It is sized, and is no total."""
        name = self.fresh("t")
        self.run(f"{name} = {expression}")
        if self[name].is_unsized or self[name].total_of is not None:
            return self.let(self._sized(name), may_be_dull)
        require(padded_size(self[name].shape) <= MAX_ELEMENTS and len(self[name].shape) <= 4)
        require(may_be_dull or self.chance(0.15) or not self.is_dull(name))
        self.tiles.append(name)
        self.unused.add(name)
        return name

    def _sized(self, name):
        """Return a cast of an unsized tile or a total. One to the wider dtype shows the bits that it has kept."""
        tile = self[name]
        if tile.is_unsized and is_float(tile.dtype):  # its dtype depends on statements that are still to come
            return f"{name}.astype(kt.{self.choice(('float32', 'float32', 'float32', 'float64'))})"
        self.run(f"kt.static_assert({name}.dtype == {spelt(tile.dtype)})")
        return f"{name}.astype({spelt(self.choice((tile.dtype, tile.array.dtype)))})"

    def _snapshot(self):
        names, memories = dict(self.names), {name: memory.copy() for name, memory in self._memories.items()}
        lines, tiles, scalars = list(self.lines), list(self.tiles), list(self.scalars)

        def restore():
            self.lines, self.tiles, self.scalars = lines, tiles, scalars
            self.names.update(names)
            for name, memory in self._memories.items():
                memory[...] = memories.get(name, self.arguments[name].memory)

        return restore

    def attempt(self, add):
        """Let `add` write statements, and take them back if the language does not decide what they do."""
        restore, unused = self._snapshot(), set(self.unused)
        try:
            add(self)
        except Undecided:
            restore()
            self.unused = unused
            return False
        return True

    @contextlib.contextmanager
    def block(self):
        """Collect statements, indented, in the list that this yields. Their variables and effects are undone."""
        restore, start, body = self._snapshot(), len(self.lines), []
        self.depth += 1
        try:
            yield body
        finally:
            self.depth -= 1
        body += [f"    {line}" for line in self.lines[start:]]
        restore()

    # Types and arguments

    def dtype(self):
        return np.dtype(self.choice(_DTYPES))

    def extent(self):
        return self.choice(_EXTENTS)

    def shape(self):
        shape = [self.extent() for _ in range(self.choice((1, 1, 2, 2, 2, 2, 3, 3, 4)))]
        return tuple(shape) if padded_size(shape) <= MAX_ELEMENTS // 2 else self.shape()

    def permutation(self, rank):
        return tuple(self.random.sample(range(rank), rank))

    def _contents(self, shape, dtype, is_plain):
        if not is_float(dtype) and dtype.kind != "b" and not is_plain and self.chance(0.4):
            return self.data.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        limit = 1 if dtype.kind == "b" else self.choice((2, 3, 9))
        values = self.data.integers(0 if dtype.kind in "ub" else -limit, limit, shape, endpoint=True)
        if is_float(dtype) and not is_plain:
            values = values / self.choice((1, 1, 2, 4))
            if self.chance(0.15):
                values[self.data.random(shape) < 0.03] = self.choice((np.nan, np.inf, -np.inf))
        return values.astype(dtype)

    def array(self, shape, dtype, *, is_plain=False, is_output=False, is_approximate=False):
        """Add an array argument, which may be transposed, misaligned, strided or reversed."""
        rank = len(shape)
        axes = self.permutation(rank) if self.chance(0.2) and not self.is_aligned else tuple(range(rank))
        key, extents = [], []
        for extent in (shape[axis] for axis in np.argsort(axes)):
            start, step, spare = self.choice(((1, 1, 0), (0, 2, 0), (8, 1, -extent % 8), *[(0, 1, 0)] * 9))
            key.append(slice(None, None, -1) if self.chance(0.03) else slice(start, start + extent * step, step))
            if self.is_aligned:
                key[-1], spare = slice(0, extent, 1), -extent % 16 * (len(key) == rank)
            extents.append(key[-1].stop + spare if key[-1].stop else extent)
        memory = poisoned(extents, dtype) if is_output else self._contents(extents, np.dtype(dtype), is_plain)
        name = self.fresh("out" if is_output else "a")
        self.arguments[name] = buffer = Buffer(memory, tuple(key), axes, is_approximate)
        self._memories[name] = memory.copy()
        self.names[name] = as_model(buffer.view(self._memories[name]))
        self.arrays += [] if is_output else [name]
        return name

    def array_around(self, shape, dtype, **options):
        """Return an array of a few such tiles, often ragged. Reusing one makes accesses depend on each other."""
        old = [a for a in self.arrays if self[a].dtype == dtype and len(self[a].shape) == len(shape)]
        if old and not options and self.chance(0.6):
            return self.choice(old[-2:])
        counts = (1, 2) if len(shape) > 2 else (2, 3) if self.multiplies or self.blocks > 1 else (1, 2, 3)
        extents = [n * self.choice(counts) + self.choice((0, 0, 0, 1, 8, -(n // 3))) for n in shape]
        return self.array(extents, dtype, **options)

    # Operands

    def tile(self, test=lambda tile: True):
        """Return a variable, most often a recent one."""
        found = [name for name in self.tiles if test(self[name])]
        require(bool(found))
        name = self.choice(found[-2:] if self.chance(0.6) else found)
        self.unused -= {name} if self.chance(0.9) else set()
        return name

    def spread(self):
        return self.tile(lambda tile: tile.size > 1)

    def cast(self, name, dtype):
        return name if self[name].dtype == dtype else f"{name}.astype({spelt(dtype)})"

    def scalar(self):
        return self.choice(self.scalars[-2:] if self.chance(0.6) else self.scalars)

    def below(self, count):
        """Return a constant or run-time index that is less than `count`."""
        offset = self.random.randrange(count)
        return offset if self.chance(0.5) else f"({self.scalar()} + {offset}) % {count}"
