"""Generated subscripts stop a kernel just where CPython raises `IndexError`, whichever tests kt has moved or left out.

Each program runs on arrays that are just long enough, and then with each axis one too short. By default a few fixed
ones run. `KT_INDEX_PROGRAMS=500` runs that many, and `KT_INDEX_PROGRAMS=12:13` just one.
"""

import builtins
import contextlib
import itertools
import os
import random
import types

import numpy as np
import pytest

import kt
from language.modules import import_text
from support import assert_equal

SEEDS = range(*map(int, os.environ.get("KT_INDEX_PROGRAMS", "6").split(":")))
THREADS, BLOCKS = 4, 3
LONGEST = 4000
ARGUMENTS = [*range(-2, 14)] * 4 + [2**31 - 1, 2**31 - 3, -(2**31), 2**30, 2**16, -(2**16)]
HEAD = """\
# A generated program.
import kt
from kt import simt


def clamped(i, n):
    if i >= n:
        return n - 1
    return i if i > 0 else n * 0


def get(x, i, n):
    return x[i] if 0 <= i < n else 0


def kernel(x, y, table, out, n, m):
    i, t, b = simt.index(), simt.thread_idx(), simt.block_idx()
    s = 0
"""


class Writer:
    def __init__(self, seed):
        self.rng, self.count = random.Random(seed), itertools.count()

    def known(self):
        return self.rng.choice(["n", "m", "n", "m", "n - 1", "n + m", "n * m", "m // 2", "n - b", "b * 64", "5", "9"])

    def index(self, names, depth=2):
        rng = self.rng
        if depth == 0 or rng.random() < 0.3:
            return rng.choice(names[-3:] if rng.random() < 0.7 else names)
        a, b = (self.index(names, depth - 1) for _ in range(2))
        n, c = f"({self.known()})", rng.randint(1, 4)
        forms = [f"{a} + {c}", f"{a} - {c}", f"{a} + {b}", f"{a} + {n}", f"{n} - {a}", f"{a} * {c}", f"{a} * {n} + {b}"]
        forms += [f"{a} * {n} + {b}", f"{a} // {c}", f"{a} // {n}", f"{a} % {n}", f"{a} >> 1", f"{a} << 2", f"{a} & 7"]
        forms += [f"min({a}, {n})", f"max({a}, {b})", f"clamped({a}, {n})", f"{a} if {self.test(names, 0)} else {b}"]
        return f"({rng.choice([*forms, f'{a} - {b}', f'{a} * 1073741824', f'{a} + 2147483640'])})"

    def test(self, names, depth=1, index=None):
        a, n = index or self.index(names, depth), self.known()
        forms = [f"{a} < {n}", f"0 <= {a} < {n}", f"{a} <= {n}", f"{a} > 0", f"{a} >= {n}", f"0 < {a} < {n}"]
        return self.rng.choice([*forms, f"{a} < {n} and {a} != {n} - 1", f"{a} < {self.index(names, 0)}"])

    def block(self, names, depth):
        for _ in range(self.rng.randint(1, 3)):
            yield from self.statement(names, depth)

    def statement(self, names, depth):
        rng, new, index = self.rng, f"v{next(self.count)}", self.index(names)
        kind = rng.choice(["read", "guarded", "guarded", "name"] + ["if", "for", "for"] * bool(depth))
        read = rng.choice([f"x[{index}]", f"y[{index}, {self.index(names, 1)}]", f"get(x, {index}, {self.known()})"])
        read = read if rng.random() < 0.9 else f"y[table[i], {index}]"
        if kind == "read":
            yield f"s += {read}"
        elif kind == "guarded":
            yield from (f"if {self.test(names, index=index)}:", f"    s += {read}")
        elif kind == "name":
            yield f"{new} = {index}"
            yield from self.statement([*names, new], depth)
        elif kind == "if":
            yield f"if {self.test(names)}:"
            yield from (f"    {line}" for line in self.block(names, depth - 1))
        else:
            start = rng.choice(["0", "1", "table[i] - 2", self.index(names, 1)])
            stop = rng.choice([self.known(), self.index(names, 1)])
            ends = rng.choice([f"{start}, {stop}, {step}" for step in (1, 1, 4, "m", "simt.grid_dim() * 4")])
            yield f"for {new} in range({ends if rng.random() < 0.9 else f'{stop}, {start}, -1'}):"
            yield from (f"    {line}" for line in self.block([*names, new], depth - 1))

    def program(self):
        lines = ["for once in range(1 + (n == 3)):", *(f"    {line}" for line in self.block(["b", "t", "i"], 2))]
        ends = [["out[i] = s"], ["if i < n:", "    out[i] = s", "    return", "else:", "    out[i] = -s", "    return"]]
        ends.append(["while True:", "    out[i] += s", "    return"])
        return HEAD + "".join(f"    {line}\n" for line in [*lines, *self.rng.choice(ends)])


class Unsuitable(Exception):
    """The run is too long, needs a huge array, or divides by zero."""


class Measuring:
    """Stands for an array, and finds the least shape that has all the elements that are read."""

    def __init__(self, rank):
        self.shape = [0] * rank

    def __getitem__(self, key):
        indices = map(int, key if isinstance(key, tuple) else (key,))
        self.shape = [max(extent, k + 1, -k) for extent, k in zip(self.shape, indices, strict=True)]
        return 0


def run_in_python(module, x, y, table, n, m):
    """NumPy's int32 wraps as kt's unsized integers do."""
    trips, out = itertools.count(), np.zeros(THREADS * BLOCKS, np.int32)

    def counted(*ends):
        for count in builtins.range(*ends):
            if next(trips) > LONGEST:
                raise Unsuitable
            yield np.int32(count)

    scope = {"range": counted, "min": lambda *a: np.int32(min(a)), "max": lambda *a: np.int32(max(a))}
    kernel = types.FunctionType(module.kernel.__code__, vars(module) | scope)
    for b, t in np.int32(list(itertools.product(range(BLOCKS), range(THREADS)))):
        places = {"index": b * THREADS + t, "thread_idx": t, "block_idx": b, "grid_dim": np.int32(BLOCKS)}
        kernel.__globals__["simt"] = types.SimpleNamespace(**{name: k.copy for name, k in places.items()})
        try:
            with np.errstate(over="ignore", divide="raise"):
                kernel(x, y, table, out, np.int32(n), np.int32(m))
        except (FloatingPointError, ValueError, OverflowError):
            raise Unsuitable from None
    return out


def strided(rng, shape):
    """One variant of the kernel takes every such array, and a stray read finds memory round it."""
    room = rng.integers(1, 1000, [2 * extent + 8 for extent in shape], np.int32)
    return room[tuple(slice(3, 3 + 2 * extent, 2) for extent in shape)]


@pytest.fixture
def nvrtc_is_strict():
    return False


@pytest.mark.parametrize("seed", SEEDS)
def test_a_kernel_stops_just_where_python_does(seed, on_cpu, tmp_path):
    module, rng = import_text(tmp_path / "program.py", Writer(seed).program()), np.random.default_rng(seed)
    check_bounds = seed % 4 != 3
    kernel = kt.transpile(block=THREADS, check_bounds=check_bounds)(module.kernel)
    table = rng.integers(0, 5, THREADS * BLOCKS, np.int32)

    def launch(x, y, n, m):
        out = np.zeros(THREADS * BLOCKS, np.int32)
        kernel[BLOCKS](x, y, table, out, n, m)
        return out

    for n, m in rng.choice(ARGUMENTS, (30, 2)).tolist():
        x, y = Measuring(1), Measuring(2)
        with contextlib.suppress(Unsuitable):
            run_in_python(module, x, y, table, n, m)
            needed = np.array(x.shape + y.shape)
            is_possible = needed.max() <= 300
            roomy = np.where(needed > 300, 100, needed + 100)
            for axis, extent in enumerate(needed):
                for length in {max(min(extent, 300) - 1, 2), max(min(extent, 300), 2)}:
                    shape = np.where(np.arange(3) == axis, length, roomy)
                    x, y = strided(rng, shape[:1]), strided(rng, shape[1:])
                    if is_possible and length >= extent:
                        assert_equal(launch(x, y, n, m), run_in_python(module, x, y, table, n, m))
                    elif check_bounds:
                        with pytest.raises(kt.LaunchError, match="out of range"):
                            launch(x, y, n, m)
