"""Read which Python line each line of generated C++ came from, for errors and for `#line` directives.

A statement ends in a comment such as `// softmax.py:20`. Within a function, a line that has none belongs to the next
one that does, as do the first lines of a wrapped statement and the head of a loop over registers.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from kt._core import source_lines
from kt._core.abi import Program
from kt._core.errors import CompileError, Location, TileCompilerExecutionError

Origin = tuple[str, int]  # a file's base name, and a line

_TRACE = re.compile(r"\S  // (?:.*  // )?([^/]+):(\d+)$")
_UNSPEAKABLE = re.compile(r'["\\\x00-\x1f]')  # ptxas fails on these in a file's name, even escaped


def origins(source: str) -> list[Origin | None]:
    """Return the origin of each line, or None outside functions and on blank lines."""
    lines = source.split("\n")
    found: list[Origin | None] = [None] * len(lines)
    waiting: list[int] = []
    last: Origin | None = None
    for index, line in enumerate(lines):
        if trace := _TRACE.search(line):
            last = trace[1], int(trace[2])
            for each in (*waiting, index):
                found[each] = last
            waiting = []
        elif line.lstrip().startswith("}"):
            for each in (*waiting, index):
                found[each] = last
            waiting, last = [], last if line.startswith(" ") else None
        elif line.startswith(" ") or (line.endswith((",", "{")) and not line.startswith("//")):
            waiting.append(index)
        elif line:
            waiting = []
    return found


def origin_of(source: str, number: int) -> Location | None:
    """Return the origin of one line, counting from 1. It has only the file's base name, which `citing` completes."""
    found = origins(source)[number - 1 : number]
    return Location(*found[0]) if found and found[0] else None


def locate(filename: str, line: int) -> Location:
    """Return the span of a whole line of Python."""
    text = "".join(source_lines.lines_of(filename)[line - 1 : line]).rstrip()
    return Location(filename, line, len(text) - len(text.lstrip()), len(text), text)


@contextmanager
def citing(kernel: Location | None) -> Iterator[None]:
    """Give the errors of the back ends, which know a program but not its Python function, their place in a kernel."""
    try:
        yield
    except CompileError as error:
        if error.loc is None:
            error.loc = kernel
        elif kernel and isinstance(error, TileCompilerExecutionError) and not error.loc.text:
            if error.loc.filename == os.path.basename(kernel.filename):
                # The kernel may have come from another machine, or its file may have been edited.
                is_same_file = locate(kernel.filename, kernel.line).text == kernel.text
                error.loc = (locate if is_same_file else Location)(kernel.filename, error.loc.line)
            else:
                error.loc = dataclasses.replace(error.loc, caller=kernel)
        raise


def with_python_lines(program: Program, files: Mapping[str, str]) -> Program:
    """Return a program that profilers and debuggers attribute to Python. `files` has each base name's path."""
    lines, moved = [], False
    pairs = zip(program.source.split("\n"), origins(program.source), strict=True)
    for number, (line, origin) in enumerate(pairs, 1):
        if origin:
            path = os.path.abspath(files.get(origin[0], origin[0])).replace(os.sep, "/")
            lines.append(f'#line {origin[1]} "{_UNSPEAKABLE.sub("_", path)}"')
        elif moved:
            lines.append(f'#line {number} "{program.name}.cu"')
        lines.append(line)
        moved = origin is not None
    return dataclasses.replace(program, source="\n".join(lines), line_info=True)
