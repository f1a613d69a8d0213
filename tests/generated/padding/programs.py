"""Generates tile programs on ragged arrays, and computes their results with NumPy on the arrays as they are.

NumPy never sees a padded element, so nothing here says what becomes of one. The generator knows only where along each
axis a tile's real elements sit, so as to choose operations that have a counterpart on the unpadded array.
"""

import dataclasses
import math
import random

import numpy as np

HELPERS = """\
def shifted(t, by):
    return t - by


def larger(a, b):
    return kt.maximum(a, b)


def first(a, b):
    return b if a == 9999 else a


def last(a, b):
    return a if b == 9999 else b


def early_return(t, flag):
    if flag > 0:
        return t + 3
    return -t
"""
PARAMETERS = ("v", "w", "x", "y", "z", "items", "yes", "no", "two")
SCALARS = {"yes": 1, "no": 0, "two": 2}
LARGEST = 2**20  # every dtype that is computed in holds the integers up to here
FRONT = "front"  # the real elements come first along the axis


def make_arrays(rng):
    """`x` and `y` have one shape, and `w` is as long as their rows. Zero is far from their values or among them."""
    numbers = np.random.default_rng(rng.getrandbits(32))

    def array(*shape, dtype=None):
        low, high = rng.choice([(-9, -1), (1, 9), (-4, 4)])
        dtype = dtype or rng.choice(["float32", "float32", "int32", "float16", "float64", "int16"])
        return numbers.integers(low, high, shape, endpoint=True).astype(dtype)

    rows, cols = rng.randint(2, 21), rng.choice([rng.randint(2, 90), 8 * rng.randint(1, 12)])
    arrays = {"v": array(rng.choice([rng.randint(2, 300), 8 * rng.randint(1, 40)])), "w": array(cols)}
    arrays |= {"x": array(rows, cols), "y": array(cols, rows).T if rng.random() < 0.3 else array(rows, cols)}
    arrays["z"] = array(rng.randint(1, 5), rng.randint(2, 7), rng.randint(2, 20))
    arrays["items"] = [array(rng.randint(2, 70), dtype="float32") for _ in range(3)]
    return arrays


@dataclasses.dataclass(frozen=True)
class Tile:
    text: str
    shape: tuple[int, ...]
    real: np.ndarray  # its elements that lie in the array
    places: tuple[object, ...]  # for each axis: FRONT, or a token that tiles with the same placement share
    is_exact: bool = True


class Unsuitable(Exception):
    """The chosen operation has no counterpart for this tile."""


def need(condition):
    if not condition:
        raise Unsuitable


def without(items, axes, kept=()):
    return tuple(part for axis, item in enumerate(items) for part in (kept if axis in axes else (item,)))


def put(items, axis, *new):
    return (*items[:axis], *new, *items[axis + 1 :])


class Program:
    def __init__(self, seed, arrays):
        self.seed, self.arrays, self.rng = seed, arrays, random.Random(f"program {seed}")
        self.dtype = self.rng.choice(["float32", "float32", "int32", "float64"])
        self.lines, self.tiles, self.results = [], [], []
        tile = self._attempt([self.load, self.load, self.load, self.load_rows, self.load_pair])
        for _ in range(self.rng.randint(1, 5)):
            tile = self._attempt(self._steps(), tile if self.rng.random() < 0.8 else self.rng.choice(self.tiles))
        for each in (tile, self.rng.choice(self.tiles)):
            self.results.append(self._attempt([self.reduce, self.reduce, self.order, self.statistic], each, final=True))
        self.results += [tile] if set(tile.places) <= {FRONT} else []
        self.results += [self._attempt([self.chunks])] if self.rng.random() < 0.15 else []

    def _steps(self):
        views = [self.permute, self.slice, self.reverse, self.flatten, self.split, self.repeat, self.cat, self.pick]
        computed = [self.unary, self.unary, self.binary, self.binary, self.centre, self.with_formula, self.outer]
        return [*views, *computed, self.reduce, self.scan, self.scan, self.order, self.branch, self.loop]

    def _attempt(self, steps, *tiles, final=False):
        while True:
            lines, known = len(self.lines), len(self.tiles)
            try:
                with np.errstate(all="ignore"):
                    made = self.rng.choice(steps)(*tiles)
                need(not final or set(made.places) <= {FRONT})
                return self.named(made)
            except Unsuitable:
                del self.lines[lines:], self.tiles[known:]

    def named(self, tile):
        need(tile.real.size and np.abs(tile.real).max() <= LARGEST and math.prod(tile.shape) <= 1024)
        need(len(tile.shape) <= 3)
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {tile.text}")
        self.tiles.append(dataclasses.replace(tile, text=name))
        return self.tiles[-1]

    def _axis(self, t, *, front=False):
        need(t.shape)
        axis = self.rng.randrange(len(t.shape))
        need(not front or t.places[axis] == FRONT)
        return axis

    def _number(self, number):
        """A constant, or the same at run time."""
        return self.rng.choice([f"{number}", f"no + {number}"])

    # Loads

    def _extents(self, array):
        choices = [[4, 8, 16, 32, 64, 128, 256, 512, 6, 24, 100], [1, 2, 4, 8, 16, 3, 12, 32, 64], [1, 2, 4, 8, 3, 16]]
        return tuple(self.rng.choice(choices[array.ndim - 1]) for _ in array.shape)

    def _index(self, extents, steps):
        counts = [-(-extent // step) for extent, step in zip(extents, steps)]
        return tuple(count - 1 if self.rng.random() < 0.85 else self.rng.randrange(count) for count in counts)

    def _loaded(self, text, shape, real, places=None):
        return Tile(f"{text}.astype(kt.{self.dtype})", shape, real.astype("float64"), places or (FRONT,) * len(shape))

    def load(self, name=None, shape=None, index=None):
        rng, is_free = self.rng, name is None
        name = name or rng.choice(["v", "v", "x", "x", "y", "z", "items"])
        array = self.arrays[name]
        if name == "items":
            name, array = "items[two]", array[2]
        if is_free and rng.random() < 0.15:
            start, stop = rng.randrange(2), rng.randint(1, len(array))
            name, array = f"{name}[{self._number(start)} : {self._number(stop)}]", array[start:stop]
            need(array.size)
        shape = shape or self._extents(array)
        kind = rng.choice(["plain"] * 3 + ["order", "atomic", "view"] + ["steps"] * is_free)
        steps = tuple(rng.randint(1, extent + 2) for extent in shape) if kind == "steps" else shape
        index = index or self._index(array.shape, steps)
        real = array[tuple(slice(i * step, i * step + n) for i, step, n in zip(index, steps, shape))]
        at = f"({''.join(f'{self._number(i)}, ' for i in index)})"
        text = {
            "plain": f"kt.load({name}, {at}, {shape})",
            "order": f"kt.load({name}, {at}[::-1], {shape[::-1]}, order='F').T",
            "atomic": f"kt.load({name}, {at}, {shape}, memory_order=RELAXED, memory_scope=DEVICE)",
            "view": f"{name}.tiled_view({shape}).load({at})",
            "steps": f"{name}.tiled_view({shape}, traversal_steps={steps}).load({at})",
        }[kind]
        return self._loaded(text, shape, real)

    def load_rows(self):
        rng, x = self.rng, self.arrays["x"]
        shape, start = self._extents(x), rng.randint(-3, x.shape[1] - 1)
        rows = [rng.randint(-2, len(x) + 2) for _ in range(min(shape[0], 8))]
        real = x[[row for row in rows if 0 <= row < len(x)], max(start, 0) : max(start + shape[1], 0)]
        indices = f"(kt.astile({tuple(rows)}, dtype=kt.int32), kt.Slice({self._number(start)}, {shape[1]}))"
        places = (object(), FRONT if start >= 0 else object())
        return self._loaded(f"kt.load_advanced_indexing(x, {indices})", (len(rows), shape[1]), real, places)

    def load_pair(self):
        shape = self._extents(self.arrays["x"])
        index = self._index(self.arrays["x"].shape, shape)
        tile = self.named(self.load("x", shape, index))
        for other in self.rng.sample([("y", shape, index), ("w", shape[1:], index[1:])], self.rng.randint(1, 2)):
            tile = self.named(self._combined(tile, self.named(self.load(*other))))
        return tile

    # Views

    def permute(self, t):
        axes = tuple(self.rng.sample(range(len(t.shape)), len(t.shape)))
        need(len(axes) > 1)
        shape, places = (tuple(items[axis] for axis in axes) for items in (t.shape, t.places))
        return Tile(f"kt.permute({t.text}, {axes})", shape, t.real.transpose(axes), places)

    def slice(self, t):
        rng, axis = self.rng, self._axis(t, front=True)
        extent, before = t.shape[axis], (slice(None),) * axis
        if extent % 2 == 0 and rng.random() < 0.4:
            shape, half = put(t.shape, axis, extent // 2), rng.randrange(2)
            index = "".join(f"{self._number(half) if k == axis else 0}, " for k in range(len(shape)))
            real = t.real[(*before, slice(half * extent // 2, (half + 1) * extent // 2))]
            return Tile(f"kt.extract({t.text}, ({index}), {shape})", shape, real, t.places)
        part = slice(rng.randrange(min(extent, 4)), rng.randint(1, extent), rng.choice([1, 1, 2, 3]))
        text = f"{t.text}[{':, ' * axis}{part.start}:{part.stop}:{part.step}]"
        return Tile(text, put(t.shape, axis, len(range(extent)[part])), t.real[(*before, part)], t.places)

    def pick(self, t):
        axis = self._axis(t, front=True)
        place = self.rng.randrange(t.real.shape[axis])
        text = f"{t.text}[{':, ' * axis}{self._number(place)}]"
        need(len(t.shape) > 1)
        return Tile(text, without(t.shape, [axis]), t.real.take(place, axis), without(t.places, [axis]))

    def reverse(self, t):
        axis = self._axis(t)
        return Tile(f"{t.text}[{':, ' * axis}::-1]", t.shape, np.flip(t.real, axis), put(t.places, axis, object()))

    def flatten(self, t):
        axis = self._axis(t)
        need(axis + 1 < len(t.shape))
        shape, real = ((*s[:axis], s[axis] * s[axis + 1], *s[axis + 2 :]) for s in (t.shape, t.real.shape))
        places = (*t.places[:axis], object(), *t.places[axis + 2 :])
        return Tile(f"{t.text}.reshape({shape})", shape, t.real.reshape(real), places)

    def split(self, t):
        axis, group = self._axis(t, front=True), self.rng.choice([2, 3, 4, 8])
        need(t.shape[axis] % group == 0)
        shape = put(t.shape, axis, t.shape[axis] // group, group)
        text = f"{t.text}.reshape({shape})"
        if t.real.shape[axis] % group == 0:
            real = t.real.reshape(put(t.real.shape, axis, -1, group))
            return Tile(text, shape, real, put(t.places, axis, FRONT, FRONT))
        groups = np.split(t.real, range(group, t.real.shape[axis], group), axis)  # the last is short
        real = np.concatenate([part - part.max(axis, keepdims=True) for part in groups], axis)
        text = f"({text} - kt.max({text}, {axis + 1}, keepdims=True)).reshape({t.shape})"
        return Tile(text, t.shape, real, t.places)

    def repeat(self, t):
        axis, count = self.rng.randint(0, len(t.shape)), self.rng.choice([1, 2, 3])
        shape, places = (*t.shape[:axis], count, *t.shape[axis:]), (*t.places[:axis], FRONT, *t.places[axis:])
        real = np.expand_dims(t.real, axis).repeat(count, axis)
        return Tile(f"kt.broadcast_to(kt.expand_dims({t.text}, {axis}), {shape})", shape, real, places)

    def cat(self, t):
        other, axis = self.rng.choice(self.tiles), self._axis(t)
        need(len(other.shape) == len(t.shape))
        for mine, theirs in ((t.shape, other.shape), (t.real.shape, other.real.shape), (t.places, other.places)):
            need(without(mine, [axis]) == without(theirs, [axis]))
        shape, real = put(t.shape, axis, t.shape[axis] + other.shape[axis]), np.concatenate([t.real, other.real], axis)
        return Tile(f"kt.cat(({t.text}, {other.text}), {axis})", shape, real, put(t.places, axis, object()))

    # Elementwise operations

    def unary(self, t):
        text, function = self.rng.choice(
            [
                ("-{}", np.negative),
                ("abs({})", np.abs),
                ("{} + 5", lambda a: a + 5),
                ("{} * 2", lambda a: a * 2),
                ("{} * two - 7", lambda a: a * 2 - 7),
                ("{0} * {0}", np.square),
                ("{} % 3", lambda a: a % 3),
                ("{} // 2", lambda a: a // 2),
                ("kt.minimum({}, -2)", lambda a: np.minimum(a, -2)),
                (f"({{}} < 2).astype(kt.{self.dtype})", lambda a: 1.0 * (a < 2)),
                ("shifted({}, 3)", lambda a: a - 3),
                ("early_return({}, yes)", lambda a: a + 3),
                ("early_return({}, no)", np.negative),
            ]
        )
        return dataclasses.replace(t, text=text.format(t.text), real=np.asarray(function(t.real)))

    def _combined(self, a, b):
        text, function = self.rng.choice(
            [("{} + {}", np.add), ("{} - {}", np.subtract), ("{} * {}", np.multiply), ("larger({}, {})", np.maximum)]
        )
        rank = max(len(a.shape), len(b.shape))
        sides = [[(1, 1, FRONT)] * (rank - len(t.shape)) + [*zip(t.shape, t.real.shape, t.places)] for t in (a, b)]
        need(all(mine == theirs or 1 in (mine[0], theirs[0]) for mine, theirs in zip(*sides)))
        axes = [max(pair, key=lambda axis: axis[0]) for pair in zip(*sides)]
        shape, places = (tuple(axis[k] for axis in axes) for k in (0, 2))
        return Tile(text.format(a.text, b.text), shape, np.asarray(function(a.real, b.real)), places)

    def binary(self, t):
        return self._combined(*self.rng.sample([t, self.rng.choice(self.tiles)], 2))

    def centre(self, t):
        return self._combined(t, self.named(self.reduce(t, keep=True)))

    def with_formula(self, t):
        axis = self._axis(t, front=True)
        ones = (1,) * (len(t.shape) - axis - 1)
        text = f"kt.arange({t.shape[axis]}, dtype=kt.{self.dtype}).reshape({(t.shape[axis], *ones)})"
        real = np.arange(t.real.shape[axis]).reshape(-1, *ones)
        return self._combined(t, Tile(text, (t.shape[axis], *ones), real, (FRONT,) * (1 + len(ones))))

    def outer(self, t):
        column = Tile(f"kt.expand_dims({t.text}, -1)", (*t.shape, 1), t.real[..., None], (*t.places, FRONT))
        return self._combined(column, self.named(self.load("v", (self.rng.choice([4, 8, 12]),))))

    # Reductions, scans and sorts

    def reduce(self, t, keep=None):
        rng = self.rng
        keep, name = keep or rng.random() < 0.4, rng.choice(["sum", "max", "min", "prod", "arg", "custom"])
        if not t.shape:
            return t
        axes = tuple(sorted(rng.sample(range(len(t.shape)), rng.choice([1, rng.randint(1, len(t.shape))]))))
        if name == "arg":
            name, axes = rng.choice(["argmax", "argmin"]), (self._axis(t, front=True),)
            text = f"kt.{name}({t.text}, {axes[0]}, keepdims={keep}).astype(kt.{self.dtype})"
            real = getattr(np, name)(t.real, axes[0], keepdims=keep)
        elif name == "custom":
            (name, place), axes = rng.choice([("first", 0), ("last", -1)]), axes[:1]
            need(9999 not in t.real)
            text = f"kt.reduce({t.text}, {axes[0]}, {name}, 9999, keepdims={keep})"
            real = t.real.take([place] if keep else place, axes[0])
        else:
            partial = {"sum": np.abs(t.real).sum(axes), "prod": np.maximum(np.abs(t.real), 1).prod(axes)}
            need(np.max(partial.get(name, 0)) <= LARGEST)
            text, real = f"kt.{name}({t.text}, {axes}, keepdims={keep})", getattr(np, name)(t.real, axes, keepdims=keep)
        shape, places = without(t.shape, axes, (1,) * keep), without(t.places, axes, (FRONT,) * keep)
        return Tile(text, shape, np.asarray(real, "float64"), places)

    def scan(self, t):
        axis, reverse = self._axis(t), self.rng.random() < 0.5
        text, function = self.rng.choice(
            [
                ("kt.cumsum({}, {}, reverse={})", np.add),
                ("kt.cumprod({}, {}, reverse={})", np.multiply),
                (f"kt.scan({{}}, {{}}, larger, {-LARGEST}, reverse={{}})", np.maximum),
            ]
        )
        need(function.reduce(np.maximum(np.abs(t.real), 1), axis).max() <= LARGEST)
        flipped = (axis,) * reverse
        real = np.flip(function.accumulate(np.flip(t.real, flipped), axis), flipped)
        return Tile(text.format(t.text, axis, reverse), t.shape, real, t.places)

    def order(self, t):
        kind, down = self.rng.choice(["sort", "argsort", "values", "indices"]), self.rng.random() < 0.5
        axis = self._axis(t, front=kind in ("argsort", "indices"))
        need(math.prod(t.shape) <= 256)  # larger sorts take NVRTC long
        real = np.argsort(-t.real if down else t.real, axis, kind="stable")
        real = np.take_along_axis(t.real, real, axis) if kind in ("sort", "values") else real.astype("float64")
        if kind.endswith("sort"):
            text, count = f"kt.{kind}({t.text}, {axis}, descending={down})", t.shape[axis]
        else:
            count = self.rng.randint(1, t.shape[axis])
            text = f"kt.topk({t.text}, {count}, {axis}, largest={down})[{int(kind == 'indices')}]"
        real = real[(*[slice(None)] * axis, slice(count))]
        return Tile(f"{text}.astype(kt.{self.dtype})", put(t.shape, axis, count), real, put(t.places, axis, FRONT))

    def statistic(self, t):
        axis = self._axis(t)
        need(np.abs(t.real).max() <= 64)
        wide, count = f"{t.text}.astype(kt.float32)", t.real.shape[axis]
        if self.rng.random() < 0.5:
            centred = f"({wide} - kt.sum({wide}, {axis}, keepdims=True) / {count})"
            text, real = f"kt.sum({centred} * {centred}, {axis}) / {count}", t.real.var(axis)
        else:
            text = f"kt.sum(kt.exp({wide} - kt.max({wide}, {axis}, keepdims=True)), {axis})"
            real = np.exp(t.real - t.real.max(axis, keepdims=True)).sum(axis)
        return Tile(text, without(t.shape, [axis]), np.asarray(real), without(t.places, [axis]), is_exact=False)

    # Control flow

    def _alike(self, t):
        """A tile of the same shape, with other real elements if there is one."""
        if 1 <= len(t.shape) <= 3 and self.rng.random() < 0.6:
            return self.load("vxz"[len(t.shape) - 1], t.shape)
        return self.rng.choice([tile for tile in self.tiles if tile.shape == t.shape])

    def branch(self, t):
        first, second = self.rng.sample([t, self._alike(t)], 2)
        flag, name = self.rng.choice(["yes", "no"]), f"t{len(self.lines)}"
        self.lines += self.rng.choice(
            [
                [f"if {flag} > 0:", f"    {name} = {first.text}", "else:", f"    {name} = {second.text}"],
                [f"{name} = {first.text} if {flag} > 0 else {second.text}"],
                [f"{name} = ({second.text}, {first.text})[{flag}]"],
            ]
        )
        return dataclasses.replace(first if SCALARS[flag] else second, text=name)

    def loop(self, t):
        name, other, trips = f"t{len(self.lines)}", self._alike(t), self.rng.choice(list(SCALARS))
        body, results = self.rng.choice(
            [
                ([f"{name} = {name} + 1"], [dataclasses.replace(t, real=t.real + n) for n in range(3)]),
                ([f"{name} = {other.text}"], [t, other, other]),
                (["if k == 1:", f"    {name} = {other.text}", "    break"], [t, t, other]),
                (["if k == 1:", "    continue", f"{name} = {other.text}"], [t, other, other]),
            ]
        )
        head = self.rng.choice([[f"for k in range({trips}):"], ["k = -1", f"while k + 1 < {trips}:", "    k += 1"]])
        self.lines += [f"{name} = {t.text}", *head, *(f"    {line}" for line in body)]
        chosen = results[SCALARS[trips]]
        return dataclasses.replace(chosen, text=name, real=np.asarray(chosen.real))

    def chunks(self):
        """The denominator of an online softmax over the rows of `x`."""
        x, shape = self.arrays["x"].astype("float64"), (self.rng.choice([2, 4, 32]), self.rng.choice([4, 16, 24]))
        self.lines += [
            f"top, total = kt.full({shape[0], 1}, -99.0, kt.float32), kt.zeros({shape[0], 1}, kt.float32)",
            f"for j in range(kt.cdiv(x.shape[1], {shape[1]})):",
            f"    chunk = kt.load(x, (0, j), {shape}).astype(kt.float32)",
            "    new_top = kt.maximum(top, kt.max(chunk, 1, keepdims=True))",
            "    total = total * kt.exp(top - new_top) + kt.sum(kt.exp(chunk - new_top), 1, keepdims=True)",
            "    top = new_top",
        ]
        real = np.exp(x - x.max(1, keepdims=True)).sum(1, keepdims=True)[: shape[0]]
        return Tile("total", (shape[0], 1), real, (FRONT, FRONT), is_exact=False)
