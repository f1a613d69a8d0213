"""The lines of a Python file or a notebook cell, as they are now."""

from __future__ import annotations

import functools
import io
import linecache
import os
import tokenize
from typing import Any


def lines_of(filename: str, namespace: dict[str, Any] | None = None) -> list[str]:
    """Return the lines, or none if they cannot be had. The loader in a module's `namespace` reads from archives."""
    is_cell = linecache.cache.get(filename, ())[1:2] == (None,)  # an entry with no time was not read from a file
    try:
        if is_cell or not os.path.isfile(filename):
            linecache.checkcache(filename)
            return _as_python_counts(linecache.getlines(filename, namespace))
        with open(filename, "rb") as file:
            return _decoded(file.read())
    except (OSError, UnicodeError, SyntaxError):
        return []


@functools.lru_cache(maxsize=16)
def _decoded(data: bytes) -> list[str]:
    """An import lets a comment hold any bytes, so those that the file's encoding lacks are replaced."""
    lines = (line.decode(errors="replace").encode() for line in data.splitlines(keepends=True))
    encoding, _ = tokenize.detect_encoding(lines.__next__)
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").readlines()


def _as_python_counts(lines: list[str]) -> list[str]:
    """Notebooks split a cell with `splitlines`, which also breaks at a form feed or U+2028, where Python does not."""
    if all(line.endswith("\n") for line in lines[:-1]):
        return lines
    return io.StringIO("".join(lines), newline=None).readlines()
