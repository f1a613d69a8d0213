"""The variables of C++ that Python has set. Each loaded kernel has its own copy, and every copy gets the value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from kt._core import forks
from kt._core.abi import Foreign, Program

Writer = Callable[[str, bytes], None]  # takes a mangled name, and does nothing if its kernel has no such variable

_lock = forks.postponing_lock()
_contents: defaultdict[object, dict[str, bytes]] = defaultdict(dict)
_writers: defaultdict[object, list[Writer]] = defaultdict(list)


def scope_of(source: Foreign) -> object:
    """Declarations that bring in the same C++ share its variables."""
    return source.preamble, source.include_dirs


def scopes(program: Program) -> tuple[object, ...]:
    """Return what two programs with the same binary must also agree on, if they are to share its variables."""
    return tuple(dict.fromkeys(map(scope_of, program.foreign)))


def attach(program: Program, write: Writer) -> None:
    """Give a kernel that has just been loaded the values so far, and those to come."""
    with _lock:
        for key in scopes(program):
            _writers[key].append(write)
            for symbol, content in _contents[key].items():
                write(symbol, content)


def assign(source: Foreign, symbol: str, content: bytes) -> None:
    with _lock:
        _contents[scope_of(source)][symbol] = content
        for write in _writers[scope_of(source)]:
            write(symbol, content)


def assigned(program: Program) -> set[str]:
    """Return the mangled names of the variables that have been set."""
    with _lock:
        return {symbol for key in scopes(program) for symbol in _contents[key]}


def are_assigned(source: Foreign | None = None) -> bool:
    """Return whether a variable of this C++, or else of any, has been set."""
    return any(list(_contents.values())) if source is None else bool(_contents.get(scope_of(source)))
