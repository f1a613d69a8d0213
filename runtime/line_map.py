"""Uses a program's table of the Python line behind each line of its C++, for errors and for `#line` directives."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from kt._core import source_lines
from kt._core.abi import Origins, Program
from kt._core.errors import CompileError, Location, TileCompilerExecutionError


def origin_of(origins: Origins, number: int) -> Location | None:
    """Return the origin of one line, counting from 1. It has only the file's base name, which `citing` completes."""
    origin = origins[number - 1] if 0 < number <= len(origins) else None
    return Location(*origin) if origin else None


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
    from kt.runtime.sources.files import cited  # which a warm start does not need

    lines, moved = [], False
    pairs = zip(program.source.split("\n"), program.origins, strict=True)
    for number, (line, origin) in enumerate(pairs, 1):
        if origin:
            path = os.path.abspath(files.get(origin[0], origin[0]))
            lines.append(f'#line {origin[1]} "{cited(path)}"')
        elif moved:
            lines.append(f'#line {number} "{program.name}.cu"')
        lines.append(line)
        moved = origin is not None
    return dataclasses.replace(program, source="\n".join(lines), line_info=True)
