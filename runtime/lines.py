"""Read which Python line each line of generated C++ came from, and tell compilers through `#line` directives.

A statement ends in a comment such as `// softmax.py:20`. Within a function, a line that has none belongs to the next
one that does, as do the first lines of a wrapped statement and the head of a loop over registers.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping

from kt._abi import Program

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
