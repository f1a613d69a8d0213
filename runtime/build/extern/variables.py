"""Finds the variables that a kernel would see otherwise than in the program which its C++ was written for.

There host code sets them, and all kernels share them. Here no host code runs, and each kernel has its own copy.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from kt._core.abi import Program
from kt._core.errors import LaunchError
from kt.runtime import constant_memory
from kt.runtime.build.extern import ptx
from kt.runtime.build.extern.ptx import Access, Variable
from kt.runtime.sources import files
from kt.runtime.sources.pieces import masked

_SET_BY_THE_HOST = r"(MemcpyToSymbol[^(;]*\(|GetSymbolAddress[^(;]*\([^,;]*,)[^,;]*?(?<![\w.])"
_MARK = re.compile(r"\b__(constant|device|managed)__\b")
_ATTRIBUTE = r"(?:__attribute__|__align__|alignas)\s*\([^;={]*\)\s*"
_Module = tuple[str, str, int]  # a kernel's name, and what else gives it its own copies
_users: dict[object, dict[_Module, Access]] = {}  # of each `__device__` variable of some C++


class _Declaration(NamedTuple):
    is_const: bool
    has_initialiser: bool


def check(program: Program, module: str, kernel: str) -> None:
    """Refuse a kernel that reads what host code would have set, or that would exchange values with another."""
    shared: list[tuple[object, Variable]] = []
    variables, assigned = ptx.variables(module, kernel), constant_memory.assigned(program)
    for source in program.foreign if variables else ():
        code = "\n".join(map(masked, [source.preamble, *files.reached([source]).values()]))
        for variable in variables:
            declared = _declaration(code, variable.name)
            if not declared or declared.is_const:
                continue
            is_unset = Access.READ in variable.access and variable.symbol not in assigned
            if is_unset and _is_the_hosts(variable, declared, code):
                raise _not_set(program, variable)
            if not variable.is_constant:
                shared.append(((constant_memory.scope_of(source), variable.identity), variable))
    own = program.name, program.source, program.shared_bytes
    for key, variable in shared:
        for other, access in list(_users.get(key, {}).items()):
            if other != own and (_passes(access, variable.access) or _passes(variable.access, access)):
                raise _cannot_share(program, variable, other[0])
    for key, variable in shared:
        _users.setdefault(key, {})[own] = variable.access


def _declaration(code: str, name: str) -> _Declaration | None:
    """The variables of kt's and NVIDIA's headers have none. Where a macro hides the marks, it is the first mention."""
    mentions = [
        (code[max(code.rfind(stop, 0, each.start()) for stop in ";{}()") + 1 : each.start()], each[1])
        for each in re.finditer(rf"(?<![\w.]){re.escape(name)}\b\s*(?:\[[^\]]*\]\s*|{_ATTRIBUTE})*(.)", code)
    ]
    marked = [(start, end) for start, end in mentions if _defines(start, end)]
    found = marked or mentions[:1]
    is_const = all(re.search(r"\bconst(expr)?\b[^*]*$", start) for start, _ in found)
    return _Declaration(is_const, all(end in "={(" for _, end in found)) if found else None


def _defines(start: str, end: str) -> bool:
    """Whether a name between these is being defined, and not announced or used in another's initialiser."""
    is_announced = "extern" in start.split() and end == ";"
    return bool(_MARK.search(start)) and not is_announced and "=" not in start.rpartition(",")[2]


def _is_the_hosts(variable: Variable, declared: _Declaration, code: str) -> bool:
    """Whether host code sets it, or nothing else does: that code may lie in another file, or behind a macro."""
    if variable.is_in_a_function:
        return False
    if re.search(rf"{_SET_BY_THE_HOST}{re.escape(variable.name)}\b", code):
        return True
    return not (variable.has_value or declared.has_initialiser or Access.WRITE in variable.access)


def _passes(writer: Access, reader: Access) -> bool:
    return Access.WRITE in writer and Access.READ in reader


def _not_set(program: Program, variable: Variable) -> LaunchError:
    return LaunchError(
        f"`{program.name}` reads `{variable.name}`, which is for host code to set, and kt runs none",
        help="call kt.set_constant first, even if the value is zero; no other kernel can set this one's copy",
    )


def _cannot_share(program: Program, variable: Variable, other: str) -> LaunchError:
    partner = "another variant of itself" if other == program.name else f"`{other}`"
    return LaunchError(
        f"`{program.name}` shares the __device__ variable `{variable.name}` with {partner}, but each kernel has its "
        "own copy, and would not see what the other writes",
        help="pass an array in its place; if neither needs the other's values, give each a `defines=` of its own",
    )
