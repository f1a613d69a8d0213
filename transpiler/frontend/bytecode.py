"""What compiled Python mentions, with the functions and comprehensions that are nested in it."""

from __future__ import annotations

import dis
import functools
from types import CodeType

from kt._core.arrivals import with_nested

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


def _instructions(code: CodeType) -> list[dis.Instruction]:
    steps = (each for part in with_nested(code) for each in dis.get_instructions(part))
    return [step for step in steps if step.opname != "EXTENDED_ARG"]


def names_in(code: CodeType) -> list[str]:
    """Its variables and attributes. A `match` statement keeps the latter in tuples among its constants."""
    parts = with_nested(code)
    listed = (name for part in parts for each in part.co_consts if type(each) is tuple for name in each)
    names = (*(name for part in parts for name in (*part.co_names, *part.co_freevars)), *listed)
    return list(dict.fromkeys(name for name in names if type(name) is str))


@functools.lru_cache(maxsize=1024)
def variables_in(code: CodeType) -> tuple[str, ...]:
    """The globals and the captured variables that it reads."""
    loaded = (each.argval for each in _instructions(code) if each.opname in _LOADS)
    return tuple(dict.fromkeys((*loaded, *code.co_freevars)))


@functools.lru_cache(maxsize=1024)
def imports_in(code: CodeType) -> tuple[str, ...]:
    """The modules that its `import` statements name, with the dots of a relative one."""
    steps = _instructions(code)  # the level and then the list of names come just before each
    places = [place for place, step in enumerate(steps) if step.opname == "IMPORT_NAME"]
    return tuple("." * steps[place - 2].argval + steps[place].argval for place in places)
