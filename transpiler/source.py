"""The source text of functions, as it was when they were imported. Uses no parser, so that a warm start can call it."""

from __future__ import annotations

import contextlib
import io
import linecache
import os
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

_MOST_VERSIONS = 8


class Snapshot(NamedTuple):
    code: CodeType  # a function can be given other code, as IPython's autoreload does
    lines: list[str]  # of the whole file or notebook cell
    is_file: bool  # so it may have been edited between the import and the snapshot


# Equal code objects from different files hash alike, so snapshots are kept by function.
_snapshots: weakref.WeakKeyDictionary[FunctionType, Snapshot] = weakref.WeakKeyDictionary()
_versions: dict[str, list[list[str]]] = {}  # the texts that each file has been seen to have, the latest first


def snapshot(function: FunctionType) -> Snapshot | None:
    """Return the text that `function` was compiled from, as first seen, or None if Python kept none."""
    found = _snapshots.get(function)
    if (found is None or found.code is not function.__code__) and (found := _take(function)):
        _snapshots[function] = found
    return found


def _take(function: FunctionType) -> Snapshot | None:
    code = function.__code__
    try:
        linecache.checkcache(code.co_filename)
        lines = _as_python_counts(linecache.getlines(code.co_filename, function.__globals__))
    except (OSError, UnicodeError, SyntaxError):
        lines = []
    if not lines and os.path.isfile(code.co_filename):  # unlike linecache, an import lets a comment have any bytes
        with contextlib.suppress(OSError), open(code.co_filename, encoding="utf-8-sig", errors="replace") as file:
            lines = file.readlines()
    if code.co_filename not in _versions and not os.path.isfile(code.co_filename):
        return Snapshot(code, lines, is_file=False) if lines else None
    earlier = [version for version in _versions.get(code.co_filename, ()) if version != lines]
    versions = _versions[code.co_filename] = [lines, *earlier][:_MOST_VERSIONS]
    if earlier:  # the file has been edited, but another function may have brought in the text that was imported
        lines = next((version for version in versions if _defines(version, code)), lines)
    return Snapshot(code, lines, is_file=True) if lines else None


def _as_python_counts(lines: list[str]) -> list[str]:
    """Notebooks split a cell with `splitlines`, which also breaks at a form feed or U+2028, where Python does not."""
    if all(line.endswith("\n") for line in lines[:-1]):
        return lines
    return io.StringIO("".join(lines), newline=None).readlines()


def _defines(lines: list[str], code: CodeType) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has shown them already
            module = compile("".join(lines).removeprefix("\ufeff"), code.co_filename, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return code in _with_nested(module)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    pending = [code]
    while pending:
        yield (current := pending.pop())
        pending += [constant for constant in current.co_consts if isinstance(constant, CodeType)]


def remember(function: FunctionType) -> None:
    """Snapshot a kernel and the helpers that it names so far, before anyone can edit their files."""
    pending, seen = [function], {function}
    while pending:
        if snapshot(current := pending.pop()) is not None:
            helpers = {each for each in _named_by(current) if type(each) is FunctionType} - seen
            seen |= helpers
            pending += [helper for helper in helpers if not (helper.__module__ or "").startswith("kt.")]


def _named_by(function: FunctionType) -> list[object]:
    names = {name for code in _with_nested(function.__code__) for name in code.co_names}
    found = [*map(function.__globals__.get, names), *(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # its variable is not assigned yet
            found.append(cell.cell_contents)
    modules = [each for each in found if isinstance(each, ModuleType) and each.__name__.partition(".")[0] != "kt"]
    return found + [vars(module).get(name) for module in modules for name in names]


def text_of(function: FunctionType) -> str | None:
    """Return the lines of `function`, from its first decorator to its last statement, comments included."""
    if (found := snapshot(function)) is None:
        return None
    code = function.__code__
    first = code.co_firstlineno - 1
    end = max(first + 1, *(line or 0 for each in _with_nested(code) for _, _, line in each.co_lines()))
    # The last lines may have left no instructions, as an `assert` does under `python -O`.
    for number in range(end, len(found.lines) if code.co_name != "<lambda>" else 0):
        if found.lines[number].strip()[:1] not in ("", "#"):
            if _indentation(found.lines[number]) <= _indentation(found.lines[first]):
                break
            end = number + 1
    return "".join(found.lines[first:end])


def _indentation(line: str) -> int:
    return len(line[: -len(line.lstrip()) or None].rpartition("\f")[2])
