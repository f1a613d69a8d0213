"""A whole random program with its arguments: making it, running it on the model and on kt, and shrinking it."""

import dataclasses
import itertools
import math
import os
import random
import re
from unittest import mock

import numpy as np

import kt
from generated.threads import model
from generated.threads.expressions import WORDS, edges
from generated.threads.scalars import BOOL, COMPLEX, COMPLEXES, FLOAT, FLOATS, INTEGERS, REALS, int32
from generated.threads.scopes import COLUMNS, PAIR, SMALL, Memory, Scope, Together, Use, Variable
from generated.threads.statements import KEEP, Statements, indented
from generated.tiles.programs import Buffer, quietly, unsized_floats_of
from language.modules import import_text

BLOCKS = [(32, 1, 1), (64, 1, 1), (8, 4, 1), (4, 4, 4), (2, 16, 1), (1, 8, 4), (16, 2, 3), (5, 3, 2), (7, 1, 1)]
IMPORTS = "import math\nfrom dataclasses import dataclass, replace\n\nimport kt\nfrom kt import simt\n\n"
STRUCT = """\
@dataclass(frozen=True)
class Pair:
    a: {}
    b: {}

    def __add__(self, other):
        return Pair(self.a + other.a, self.b - other.b)

    def lesser(self, other):
        if other.a < self.a:
            return other
        return self
"""
ANNOTATIONS = {"pairs": ": kt.Out[Pair, int, int]", "mine": ": kt.Disjoint[kt.int32, int, int, int]"}
_serial = itertools.count()


@dataclasses.dataclass(frozen=True)
class Program:
    lines: tuple[str, ...]  # the helpers, and then the kernel with no parameters
    fields: tuple
    buffers: dict[str, Buffer]
    block: tuple[int, int, int]
    grid: tuple[int, int, int]
    is_checked: bool

    @property
    def used(self):
        words = set(re.findall(r"\w+", "\n".join(self.lines)))
        return {name: buffer for name, buffer in self.buffers.items() if name in words}

    @property
    def functions(self):
        parameters = ", ".join(name + ANNOTATIONS.get(name, "") for name in self.used)
        return "\n".join(self.lines).replace("def program():", f"def program({parameters}):") + "\n"

    @property
    def source(self):
        return f"{IMPORTS}{STRUCT.format(*self.fields)}\n{self.functions}"

    def __repr__(self):
        launch = self.used | {"block": self.block, "grid": self.grid, "KT_CHECK": int(self.is_checked)}
        return "\n".join([self.source, *(f"# {name} = {each}" for name, each in launch.items())])

    def _run(self, function):
        memories = {name: buffer.memory.copy() for name, buffer in self.used.items()}
        function(**{name: buffer.view(memories[name]) for name, buffer in self.used.items()})
        return memories

    def expected(self):
        code, outer = (
            model.compiled(self.functions),
            {"dataclass": dataclasses.dataclass, "replace": dataclasses.replace},
        )
        exec(STRUCT.format("int", "int"), outer)

        def thread(block_index, number, arrays):
            names = outer | model.module_for(model.Simt(self.block, self.grid, block_index, number))
            exec(code, names)
            return model.finished(names["program"](**arrays))

        def launch(**views):
            arrays = {name: model.Array(view, [outer["Pair"]], name == "mine") for name, view in views.items()}
            for index in np.ndindex(self.grid):
                model.run_block([thread(index, number, arrays) for number in range(math.prod(self.block))])

        fields = STRUCT.format(*self.fields) if re.search(r"\b(Pair|pairs)\b", self.functions) else ""
        with quietly(), unsized_floats_of(fields + self.functions, self.used.values()):
            return self._run(launch)

    def kernel(self, folder):
        module = import_text(folder / f"threads{next(_serial)}.py", self.source)
        return kt.transpile(block=self.block)(module.program)

    def check(self, folder, expected):
        with mock.patch.dict(os.environ, KT_CHECK=str(int(self.is_checked))):
            actual = self._run(self.kernel(folder)[self.grid])
        for name, memory in actual.items():
            for field in memory.dtype.names or [...]:
                _compare(name, *(self.buffers[name].view(each[field]) for each in (memory, expected[name])))
                _compare(f"the memory round {name}", memory[field], expected[name][field])

    def without(self, dropped):
        """Return the program without these lines and the blocks under them."""
        lines, depth = [], math.inf
        for position, line in enumerate(self.lines):
            indent = len(line) - len(line.lstrip())
            if indent <= depth:
                depth = indent if position in dropped and indent and not line.endswith(KEEP) else math.inf
                lines += [line] * (depth == math.inf)
        unused = [
            k
            for k, line in enumerate(lines)
            if (m := re.match(r"def (helper\d+\()", line)) and "".join(lines).count(m[1]) == 1
        ]
        for start in reversed(unused):
            del lines[start : next(k for k in range(start + 1, len(lines)) if lines[k].startswith("def "))]
        return dataclasses.replace(self, lines=tuple(lines))

    def fails_like(self, folder, fault):
        try:
            expected = self.expected()
        except Exception:  # it has lost a line that it needs in order to have a meaning
            return False
        try:
            self.check(folder, expected)
        except Exception as error:
            return type(error) is type(fault)
        return False

    def shrunk(self, folder, fault):
        """Drop ever shorter runs of lines that the program does not need in order to fail."""
        program, run = self, len(self.lines) // 2
        while run:
            for end in range(len(program.lines), 0, -run):
                smaller = program.without(range(end - run, end))
                if smaller.lines != program.lines and smaller.fails_like(folder, fault):
                    program = smaller
            run //= 2
        return program


def _compare(name, actual, expected):
    """NaN equals NaN, and the two zeros are equal."""
    with quietly():
        wrong = np.argwhere((actual != expected) & ((actual == actual) | (expected == expected)))
    if len(wrong):
        first = tuple(wrong[0].tolist())
        raise AssertionError(f"{name}{list(first)} is {actual[first]}, not {expected[first]}; {len(wrong)} differ")


def _numbers(chance, dtype, count):
    def number():
        if dtype.kind == COMPLEX:
            return complex(chance.randint(-8, 8) / 4, chance.randint(-8, 8) / 4)
        if dtype.kind == BOOL:
            return chance.random() < 0.5
        if dtype.kind == FLOAT:
            rare = [math.nan, math.inf, -math.inf] if chance.random() < 0.05 else []
            return chance.choice(rare or [chance.gauss(0, 50), chance.randint(-9, 9) / 2, chance.choice(edges(dtype))])
        return chance.choice(
            [chance.randint(dtype.least, dtype.most), chance.randint(-9, 9), chance.choice(edges(dtype))]
        )

    pool = np.array([dtype.held(number()) for _ in range(101)], dtype)
    return np.random.default_rng(chance.getrandbits(32)).choice(pool, count)


def _buffer(chance, shape, fill):
    """A view with this shape: dense, padded, misaligned, strided, reversed or transposed. `fill` makes its memory."""
    axes = tuple(range(len(shape)))[:: chance.choice([1, 1, 1, -1])]
    extents, key = [], []
    for extent in (shape[axis] for axis in axes):
        start, step, spare = chance.choice([(0, 1, 0)] * 6 + [(0, 1, 16), (1, 1, 0), (0, 2, 0), (None, -1, 0)])
        extents.append((start or 0) + extent * abs(step) + spare)
        key.append(slice(start, extent if spare else None, step))
    return Buffer(fill(math.prod(extents)).reshape(extents), tuple(key), axes)


def _arguments(chance, writer, blocks):
    """Yield each array as the generator sees it, with its shape and its contents."""
    everyone = blocks * writer.threads

    def numbers(dtype):
        return lambda count: _numbers(chance, dtype, count)

    def pairs(count):
        memory = np.zeros(count, np.dtype([(name, each.dtype) for name, each in zip("ab", writer.fields)], align=True))
        memory["a"], memory["b"] = (_numbers(chance, each, count) for each in writer.fields)
        return memory

    dtypes = writer.allowed(REALS + COMPLEXES)
    for dtype in dtypes:
        shape = (320,) if dtype is int32 else chance.choice([(320,), (16, 24)])
        yield Memory(f"table_{dtype.name}", dtype, (), shape, Use.READ), shape, numbers(dtype)
    for dtype in {int32: None} | dict.fromkeys(chance.sample(dtypes, 4)):
        yield Memory(f"rows_{dtype.name}", dtype, ("me",), (12,), Use.OWN), (everyone, 12), numbers(dtype)
    yield Memory("pairs", PAIR, ("me",), (3,), Use.OWN), (everyone, 3), pairs
    dtype, shape = chance.choice(INTEGERS), (blocks, writer.threads, COLUMNS)
    yield Memory("board", dtype, ("b", "t"), (COLUMNS,), Use.OWN, is_common=True), shape, numbers(dtype)
    for name in chance.sample(["add", "min", "max", "and", "or", "xor"], 3):
        dtype = writer.pick(WORDS + {"add": FLOATS[2:], "min": FLOATS, "max": FLOATS}.get(name, []))
        fill = (lambda count, dtype=dtype: np.zeros(count, dtype)) if dtype in FLOATS else numbers(dtype)
        yield Memory(f"totals_{name}", dtype, (), (16,), Use.UPDATE, name), (16,), fill


def generate(seed, length=16):
    chance = random.Random(seed)
    block = chance.choice(BLOCKS)
    threads = math.prod(block)
    grid = chance.choice([(1, 1, 1), (2, 1, 1), (1, 2, 1)]) if threads <= 32 else (1, 1, 1)
    writer = Statements(chance, threads, chance.random() < 0.3, chance.random() < 0.7)
    arguments = list(_arguments(chance, writer, math.prod(grid)))
    variables = {name: Variable(SMALL, is_uniform=name == "u") for name in ("p", "q", "u")}
    scope = Scope(variables, {memory.name: memory for memory, _, _ in arguments}, Together.BLOCK, depth=3)
    body = [
        f"t = simt.thread_idx() + {block[0]} * (simt.thread_idx(1) + {block[1]} * simt.thread_idx(2))",
        "b = simt.block_idx() + simt.grid_dim() * simt.block_idx(1)",
        f"me = b * {threads} + t",
        "p, q, u = simt.lane() % 8, simt.index() // 4 % 11 - 3, table_int32[b] % 8 - 2",
    ]
    for kind in (None, None, None, int32):
        body += writer.define(scope, kind)
    body += writer.shared(scope) + writer.block(scope, length)
    for name, variable in list(scope.variables.items()):
        body += writer.kept(name, variable.kind)
    body += writer.block(scope.apart(exits=("return",)), 3)

    buffers = {memory.name: _buffer(chance, shape, fill) for memory, shape, fill in arguments}
    floats, complexes = (writer.allowed(each)[-1] for each in (FLOATS, COMPLEXES))
    for name, dtype in {"integers": np.int64, "floats": floats, "complexes": complexes}.items():
        shape = (math.prod(grid) * threads, writer.records + 1)
        buffers[name] = Buffer(np.zeros(shape, dtype), (slice(None),) * 2, (0, 1))
    short = [max(1, extent * count - 1) for extent, count in zip(block, grid)]
    buffers["mine"] = _buffer(chance, short[::-1], lambda count: _numbers(chance, int32, count))
    lines = (*writer.helpers, "def program():", *indented(body))
    return Program(lines, writer.fields, buffers, block, grid, writer.is_checked)
