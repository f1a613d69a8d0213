"""A generated program and its arguments: running it on the model and on kt, comparing the two, and shrinking it."""

import contextlib
import contextvars
import dataclasses
import hashlib
import re
import textwrap
import warnings

import numpy as np

import kt
from generated.tiles import model
from generated.tiles.tiles import FLOAT32, FLOAT64, UNSIZED_FLOAT
from language.modules import import_text
from support import assert_close, assert_equal

HELPERS = """\
def clamp(x, low, high):
    if x < low:
        return low
    return high if x > high else x


def last_nonzero(a, b):
    return kt.where(b != 0, b, a)
"""


@dataclasses.dataclass(frozen=True)
class Buffer:
    """An array argument: a view of `memory`, all of which is compared."""

    memory: np.ndarray
    key: tuple[slice, ...]
    axes: tuple[int, ...]
    is_approximate: bool = False

    def view(self, memory):
        return memory[self.key].transpose(self.axes)

    def __str__(self):
        key = ", ".join(f"{k.start or ''}:{k.stop or ''}:{k.step or ''}" for k in self.key)
        return f"{self.memory.dtype}{list(self.memory.shape)}[{key}].transpose{self.axes}"


def model_globals():
    names = {"__builtins__": model.BUILTINS, "kt": model}
    exec(HELPERS, names)
    return names


@contextlib.contextmanager
def quietly():
    """Overflow and NaN are part of what is modelled."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


@contextlib.contextmanager
def unsized_floats_of(source, arguments):
    """They are float64 throughout a kernel that has any float64 or complex128 value."""
    dtypes = " ".join(str(each.memory.dtype) for each in arguments if isinstance(each, Buffer))
    token = UNSIZED_FLOAT.set(FLOAT64 if re.search("float64|complex128", source + dtypes) else FLOAT32)
    try:
        yield
    finally:
        UNSIZED_FLOAT.reset(token)


@dataclasses.dataclass(frozen=True)
class Program:
    lines: tuple[str, ...]
    arguments: dict[str, Buffer | int]
    hints: dict[str, int]
    grid: tuple[int, int, int]

    @property
    def used(self):
        words = set(re.findall(r"\w+", "\n".join(self.lines)))
        return {name: argument for name, argument in self.arguments.items() if name in words}

    @property
    def source(self):
        return f"def program({', '.join(self.used)}):\n" + textwrap.indent("\n".join(self.lines), "    ") + "\n"

    def __repr__(self):
        launch = self.used | self.hints | {"grid": self.grid}
        return "\n".join([self.source, *(f"# {name} = {each}" for name, each in launch.items())])

    def _run(self, function):
        memories = {name: each.memory.copy() for name, each in self.used.items() if isinstance(each, Buffer)}
        function(*(each.view(memories[name]) if name in memories else each for name, each in self.used.items()))
        return memories

    def expected(self):
        names = model_globals()
        exec(self.source, names)

        def run_block(block, arguments):
            model.BLOCK.set(block)
            model.GRID.set(self.grid)
            names["program"](*map(as_model, arguments))

        def run_grid(*arguments):
            for block in np.ndindex(self.grid):
                contextvars.copy_context().run(run_block, block, arguments)

        with quietly(), unsized_floats_of(self.source, self.used.values()):
            return self._run(run_grid)

    def check(self, folder, expected):
        # The same text gets the same name, so that another launch of it finds its binary in the cache.
        path = folder / f"program_{hashlib.sha256(self.source.encode()).hexdigest()[:16]}.py"
        module = import_text(path, f"import kt\n\n\n{HELPERS}\n\n{self.source}")
        actual = self._run(kt.transpile(**self.hints)(module.program)[self.grid])
        for name, memory in actual.items():
            if self.arguments[name].is_approximate:
                assert_close(memory, expected[name].astype(np.float64), ulps=4, what=name)
            else:
                assert_equal(memory, expected[name], name)

    def without(self, position):
        """Return the program without one line, and the block under it."""
        depth, end = _depth(self.lines[position]), position + 1
        while end < len(self.lines) and _depth(self.lines[end]) > depth:
            end += 1
        return dataclasses.replace(self, lines=self.lines[:position] + self.lines[end:])

    def shrunk(self, folder, fault):
        """Drop each line that the program does not need in order to fail with this kind of error."""
        program = self
        for position in reversed(range(len(self.lines))):
            smaller = program.without(position)
            try:
                expected = smaller.expected()
            except Exception:  # the line was needed for the program to have a meaning
                continue
            try:
                smaller.check(folder, expected)
            except Exception as error:
                program = smaller if type(error) is type(fault) else program
        return program


def as_model(argument):
    return model.Array(argument) if isinstance(argument, np.ndarray) else model.unsized(argument)


def _depth(line):
    return len(line) - len(line.lstrip())
