"""The source text of functions, as it was when they were imported. Uses no parser, so that a warm start can call it."""

from __future__ import annotations

import io
import linecache
import os
import weakref
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType


@dataclass(frozen=True)
class Snapshot:
    lines: list[str]  # of the whole file or notebook cell
    is_file: bool  # so it may have been edited between the import and the snapshot


# Equal code objects from different files hash alike, so snapshots are kept by function.
_snapshots: weakref.WeakKeyDictionary[FunctionType, Snapshot] = weakref.WeakKeyDictionary()


def snapshot(function: FunctionType) -> Snapshot | None:
    """Return the text that `function` was compiled from, as first seen, or None if Python kept none."""
    if function not in _snapshots:
        filename = function.__code__.co_filename
        try:
            linecache.checkcache(filename)
            lines = linecache.getlines(filename, function.__globals__)
        except (OSError, UnicodeError, SyntaxError):
            return None
        if not lines:
            return None
        _snapshots[function] = Snapshot(_as_python_counts(lines), os.path.isfile(filename))
    return _snapshots[function]


def _as_python_counts(lines: list[str]) -> list[str]:
    """Notebooks split a cell with `splitlines`, which also breaks at a form feed or U+2028, where Python does not."""
    if all(line.endswith("\n") for line in lines[:-1]):
        return lines
    return io.StringIO("".join(lines), newline=None).readlines()


def remember(function: FunctionType) -> None:
    """Snapshot a kernel and the helpers that it names so far, before anyone can edit their files."""
    pending, seen = [function], {function}
    while pending:
        current = pending.pop()
        if snapshot(current) is None:
            continue
        names = current.__code__.co_names
        found = [current.__globals__.get(name) for name in names]
        modules = [each for each in found if isinstance(each, ModuleType) and each.__name__.partition(".")[0] != "kt"]
        found += [vars(module).get(name) for module in modules for name in names]
        helpers = {each for each in found if isinstance(each, FunctionType)} - seen
        seen |= helpers
        pending += [helper for helper in helpers if not (helper.__module__ or "").startswith("kt.")]


def text_of(function: FunctionType) -> str | None:
    """Return the lines of `function`, from its first decorator to its last statement, comments included."""
    found = snapshot(function)
    code = function.__code__
    return None if found is None else "".join(found.lines[code.co_firstlineno - 1 : _last_line(code)])


def _last_line(code: CodeType) -> int:
    nested = [_last_line(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return max([code.co_firstlineno, *nested, *(line for _, _, line in code.co_lines() if line)])
