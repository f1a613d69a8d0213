"""The source text of functions, as it was when they were imported. Uses no parser, so that a warm start can call it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import os
import warnings
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from kt._core import arrivals, forks, source_lines
from kt._core.arrivals import with_nested
from kt._core.errors import Location
from kt.transpiler import annotation_names

_MAX_VERSIONS = 8


class Snapshot(NamedTuple):
    code: CodeType  # a function can be given other code, as IPython's autoreload does
    lines: list[str]  # of the whole file or notebook cell
    is_file: bool  # so it may have been edited between the import and the snapshot
    filename: str


# Equal code objects from different files hash alike, so snapshots are kept by function.
_snapshots: weakref.WeakKeyDictionary[FunctionType, Snapshot] = weakref.WeakKeyDictionary()
_versions: dict[str, list[list[str]]] = {}  # the texts that each file has been seen to have, the latest first


def snapshot(function: FunctionType) -> Snapshot | None:
    """Return the text that `function` was compiled from, as first seen, or None if Python kept none."""
    code, found = function.__code__, _snapshots.get(function)
    if found is not None and found.code is code:
        return found
    if origin := arrivals.origin_of(code):
        arrivals.add_globals(function, origin.names)
        # A class that a worker sends back replaces its methods at home, so they must not return without their text.
        vars(function).setdefault("__kt_parcel__", arrivals.Parcel([(code, origin)]))
        found = Snapshot(code, _split(origin.text), origin.is_file, origin.filename) if origin.text else None
    else:
        found = snapshot_of_code(code, function.__globals__)
    if found:
        _snapshots[function] = found
    return found


@functools.lru_cache(maxsize=64)
def _split(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def filename_of(code: CodeType, namespace: dict[str, Any]) -> str:
    is_lost = code.co_filename == arrivals.NO_FILE
    return str(is_lost and namespace.get("__file__") or code.co_filename)


def snapshot_of_code(code: CodeType, namespace: dict[str, Any]) -> Snapshot | None:
    """Look for the text of code whose globals are `namespace` on this machine."""
    filename = filename_of(code, namespace)
    lines = source_lines.lines_of(filename, namespace)
    if filename not in _versions and not os.path.isfile(filename):
        return Snapshot(code, lines, False, filename) if lines else None
    earlier = [version for version in _versions.get(filename, ()) if version != lines]
    versions = _versions[filename] = [lines, *earlier][:_MAX_VERSIONS]
    if earlier:  # the file has been edited, but another function may have brought in the text that was imported
        lines = next((version for version in versions if _defines(version, code)), lines)
    return Snapshot(code, lines, True, filename) if lines else None


def lacking_names(function: FunctionType) -> list[str]:
    """Return the names in the annotations of a function that may have stayed behind in another process."""
    if not arrivals.is_stray(function) or (found := snapshot(function)) is None:
        return []
    wanted = {name.text for name in annotation_names.in_code(found.code, "".join(found.lines))}
    known = {name for code in with_nested(found.code) for name in (*code.co_freevars, *code.co_varnames)}
    return sorted(wanted.difference(known, function.__globals__, function.__builtins__))  # type: ignore[attr-defined, unused-ignore]


def annotations_of(owner: Any) -> dict[str, Any]:
    """Return the annotations of a function or class, or none if Python 3.14 cannot evaluate them yet."""
    try:
        return inspect.get_annotations(owner)
    except NameError:
        return {}


def location_of(function: FunctionType) -> Location:
    """Return the span of a function's first line, which has no text if Python kept none."""
    code, found = function.__code__, snapshot(function)
    text = "".join(found.lines[code.co_firstlineno - 1 : code.co_firstlineno]).rstrip() if found else ""
    filename = filename_of(code, function.__globals__)
    return Location(filename, code.co_firstlineno, len(text) - len(text.lstrip()), len(text), text)


def _defines(lines: list[str], code: CodeType) -> bool:
    try:
        with forks.brief, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has shown them already
            module = compile("".join(lines).removeprefix("\ufeff"), code.co_filename, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return code in with_nested(module)


def remember(function: FunctionType) -> None:
    """Snapshot a kernel and the helpers that it names so far, before anyone can edit their files."""
    pending, seen = [function], {function}
    while pending:
        if snapshot(current := pending.pop()) is not None:
            helpers = {each for each in named_by(current) if type(each) is FunctionType} - seen
            seen |= helpers
            pending += [helper for helper in helpers if not (helper.__module__ or "").startswith("kt.")]


def named_by(function: FunctionType) -> list[object]:
    """Return the globals, defaults and cells that a function may read, and what it may read of those modules."""
    names = {name for code in with_nested(function.__code__) for name in code.co_names}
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
    end = max(first + 1, *(line or 0 for each in with_nested(code) for _, _, line in each.co_lines()))
    # The last lines may have left no instructions, as an `assert` does under `python -O`.
    for number in range(end, len(found.lines) if code.co_name != "<lambda>" else 0):
        if found.lines[number].strip()[:1] not in ("", "#"):
            if _indentation(found.lines[number]) <= _indentation(found.lines[first]):
                break
            end = number + 1
    return "".join(found.lines[first:end])


def _indentation(line: str) -> int:
    return len(line[: -len(line.lstrip()) or None].rpartition("\f")[2])
