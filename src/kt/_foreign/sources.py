"""From the options of `extern` and `load_cuda` to a description of the C++ to bring in."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections.abc import Iterable, Mapping
from typing import TypedDict

from kt._abi import Foreign
from kt._errors import CompileError, HintError, Location

PathLike = str | os.PathLike[str]


class BuildOptions(TypedDict, total=False):
    include_dirs: Iterable[PathLike]
    defines: Mapping[str, object]
    link: Iterable[PathLike]


def locate(filename: str, line: int) -> Location:
    text = linecache.getline(filename, line).rstrip()
    return Location(filename, line, len(text) - len(text.lstrip()), len(text), text)


def describe(header: str | None, text: str | None, options: BuildOptions, location: Location) -> Foreign:
    """Relative paths start at the Python file, which is also where `header` is looked for first."""
    if unknown := sorted(options.keys() - BuildOptions.__annotations__.keys()):
        raise HintError(f"`{unknown[0]}` is not an option", help="there are include_dirs, defines and link")
    folder = os.path.dirname(os.path.abspath(location.filename))

    def paths(given: Iterable[PathLike] | PathLike) -> tuple[str, ...]:
        listed = [given] if isinstance(given, str | os.PathLike) else given
        return tuple(os.path.normpath(os.path.join(folder, path)) for path in listed)

    include_dirs, link = paths(options.get("include_dirs", ())), paths(options.get("link", ()))
    for path in (*include_dirs, *link):
        if not os.path.exists(path):
            raise CompileError(f"there is no {path}", location, help="a relative path starts at this Python file")
    if header and os.path.isabs(header):
        own_folder, header = os.path.split(header)
        include_dirs, folder = (*include_dirs, folder), own_folder
    defines = tuple(_define(name, value) for name, value in _items(options.get("defines", {})))
    lines = [f"#define {each}" for each in defines]
    lines += [f'#include "{header}"'] if header else []
    lines += [textwrap.dedent(text).strip("\n").rstrip()] if text else []
    return Foreign("\n".join(lines), location, tuple(dict.fromkeys((folder, *include_dirs))), defines, link)


def _items(defines: object) -> Iterable[tuple[str, object]]:
    if not isinstance(defines, Mapping):
        raise HintError(f"defines must be a dict, but is {defines!r}", help='write defines={"RADIUS": 2}')
    return defines.items()


def _define(name: str, value: object) -> str:
    if not (isinstance(name, str) and name.isidentifier()) or "\n" in str(value):
        raise HintError(f"{name!r}: {value!r} cannot be a macro", help="give an identifier, and a value on one line")
    return name if value is None else f"{name} {int(value) if isinstance(value, bool) else value}"
