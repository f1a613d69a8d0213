"""Finds the variables that a kernel would see otherwise than in the program which its C++ was written for.

There host code sets them, and all kernels share them. Here no host code runs, and each kernel has its own copy.
"""

from __future__ import annotations

import re

from kt._core.abi import Program
from kt._core.errors import LaunchError
from kt.runtime import constant_memory
from kt.runtime.build.extern import ptx
from kt.runtime.build.extern.ptx import Access, Variable
from kt.runtime.sources import files
from kt.runtime.sources.pieces import masked

_SET_BY_THE_HOST = r"(MemcpyToSymbol(Async)?\s*\(|GetSymbolAddress\s*\([^,;]*,)[\w:&\s]*\b"
_Module = tuple[str, str, int]  # a kernel's name, and what else gives it its own copies
_users: dict[object, dict[_Module, Access]] = {}  # of each `__device__` variable of some C++


def check(program: Program, module: str, kernel: str) -> None:
    """Refuse a kernel that reads what host code would have set, or that would exchange values with another."""
    shared: list[tuple[object, Variable]] = []
    variables, assigned = ptx.variables(module, kernel), constant_memory.assigned(program)
    for source in program.foreign if variables else ():
        code = "\n".join(map(masked, [source.preamble, *files.reached([source]).values()]))
        for variable in variables:
            name = re.escape(variable.name)
            # Its first mention is its declaration. The variables of kt's and NVIDIA's headers have none.
            declared = re.search(rf"([^;{{}}()]*)(?<![\w.]){name}\b\s*(?:\[[^\]]*\]\s*)*(.)", code)
            if not declared:
                continue
            is_blank = variable.is_constant and not (variable.has_value or declared[2] in "={")
            is_the_hosts = is_blank or re.search(rf"{_SET_BY_THE_HOST}{name}\b", code)
            if is_the_hosts and Access.READ in variable.access and variable.symbol not in assigned:
                raise _not_set(program, variable)
            if not variable.is_constant and not re.search(r"\bconst(expr)?\b[^*]*$", declared[1]):
                shared.append(((constant_memory.scope_of(source), variable.identity), variable))
    own = program.name, program.source, program.shared_bytes
    for key, variable in shared:
        for other, access in list(_users.get(key, {}).items()):
            if other != own and (_passes(access, variable.access) or _passes(variable.access, access)):
                raise _cannot_share(program, variable, other[0])
    for key, variable in shared:
        _users.setdefault(key, {})[own] = variable.access


def _passes(writer: Access, reader: Access) -> bool:
    return Access.WRITE in writer and Access.READ in reader


def _not_set(program: Program, variable: Variable) -> LaunchError:
    return LaunchError(
        f"`{program.name}` reads `{variable.name}`, which is for host code to set, and kt runs none",
        help="call kt.set_constant first, even if the value is zero",
    )


def _cannot_share(program: Program, variable: Variable, other: str) -> LaunchError:
    partner = "another variant of itself" if other == program.name else f"`{other}`"
    return LaunchError(
        f"`{program.name}` shares the __device__ variable `{variable.name}` with {partner}, but each kernel has its "
        "own copy, and would not see what the other writes",
        help="pass an array in its place; if neither needs the other's values, give each a `defines=` of its own",
    )
