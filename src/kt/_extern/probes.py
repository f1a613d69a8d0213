"""Asks the C++ compiler for the real types of a kernel's parameters, or of a variable. See kt/probe.cuh."""

from __future__ import annotations

import enum
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kt._core import dtypes
from kt._core.abi import Foreign
from kt._core.dtypes import DType
from kt._core.errors import CompileError
from kt.runtime.build.extern import ptx
from kt.runtime.cuda import nvrtc
from kt.runtime.launch import backends

_VOID = 2
_DTYPE_NAMES = {3: "bool_", 4: "int{}", 5: "uint{}", 6: "float{}", 7: "bfloat16", 8: "float8_e4m3fn", 9: "float8_e5m2"}
_FACTS = struct.Struct("<5i")
_MEMBER = struct.Struct("<i20s")


class Passing(enum.IntEnum):
    VALUE = 0
    POINTER = 1
    CONST_POINTER = 2
    REFERENCE = 3


@dataclass(frozen=True)
class CppType:
    """A type, or for a pointer the type that it points to."""

    dtype: DType | None  # of its elements, if it is an array or a vector; None for a struct or `void`
    size_bytes: int
    passing: Passing
    is_void: bool
    alignment: int

    @property
    def is_vector(self) -> bool:
        """Whether it is several numbers of one dtype, as `float4`, `half2` and `float[3]` are."""
        return self.dtype is not None and self.dtype.itemsize != self.size_bytes

    @property
    def is_struct(self) -> bool:
        """Whether it is a value of several parts, as a vector or an array is too."""
        return self.passing is Passing.VALUE and (self.dtype is None or self.is_vector)


class Mismatch(Exception):
    """The C++ is sound, but is not as a question took it to be. Holds the compiler's reason."""


@dataclass(frozen=True)
class Symbol:
    mangled: str
    is_kernel: bool
    is_variable: bool  # in constant or global memory
    is_local: bool  # to its translation unit, and so named differently in each
    syncs_grid: bool


def address_of(name: str) -> str:
    """Return the expression for a name, which may have its parameters' types to choose among overloads."""
    if not name.endswith(")"):
        return f"&::{name}"
    start = next(at for at in reversed(range(len(name))) if name.count("(", at) == name.count(")", at))
    return f"static_cast<void (*){name[start:]}>(&::{name[:start].rstrip()})"


def target(arch: int) -> str:
    return f"sm_{arch}{'a' * (arch == 90)}"


def describe(source: Foreign, function: str, name: str, arch: int | None = None) -> tuple[Symbol, list[CppType]] | None:
    """Return the symbol that `name` stands for, and what one of kt::probe's functions says about it.

    Return None if the C++ is sound, but has no one thing of that name and kind.
    """
    try:
        output, content = _ask(source, "", f"kt::probe::{function}({address_of(name)})", name, arch)
    except Mismatch:
        return None
    types = [_type(*facts) for facts in _FACTS.iter_unpack(content) if facts[0]]
    (mangled,) = output.symbols
    is_local = re.search(r"^_Z(L|.*(INTERNAL|_GLOBAL__N))", mangled) is not None
    is_variable = re.search(rf"\.(const|global)\b[^;=]*\s{re.escape(mangled)}[\s\[;]", output.ptx) is not None
    is_kernel = re.search(rf"\.entry {re.escape(mangled)}\b", output.ptx) is not None
    return Symbol(mangled, is_kernel, is_variable, is_local, ptx.syncs_grid(output.ptx, mangled)), types


def members(
    source: Foreign, kernel: str, place: int, counts: Mapping[str, int], paths: Sequence[str]
) -> list[tuple[int, CppType]]:
    """Return the offset and the type of some members of a kernel's parameter, each given as `.origin.x`.

    Raise Mismatch unless they exist, and each struct or array in `counts` has just that many members.
    """
    lines = [f"using kt_struct = decltype(kt::probe::parameter<{place}>({address_of(kernel)}));"]
    for number, (path, count) in enumerate(counts.items()):
        test = f"auto& [{', '.join(f'kt_{each}' for each in range(count))}] = whole{path};"
        test = (
            test if count else f'static_assert(__is_empty(kt::probe::Plain<decltype(whole{path})>), "it has fields");'
        )
        lines.append(f"__device__ void kt_count{number}(kt_struct whole) {{ {test} }}")
    items = ", ".join(f"KT_MEMBER(kt_struct, {path[1:]})" for path in paths)
    _, content = _ask(source, "\n".join(lines), f"kt::probe::Members<{len(paths)}>{{{{{items}}}}}", kernel)
    return [(offset, _type(*_FACTS.unpack(facts))) for offset, facts in _MEMBER.iter_unpack(content)][: len(paths)]


def _ask(
    source: Foreign, definitions: str, question: str, name: str, arch: int | None = None
) -> tuple[nvrtc.Output, bytes]:
    """Return the compiler's output, and the bytes of a constant expression."""
    from kt.runtime.build.extern import gpu

    unit = (
        f'#include "kt/probe.cuh"\n{source.preamble}\n{definitions}\n'
        f'extern "C" {{ __device__ auto kt_facts = {question}; }}\n'
    )
    flags = nvrtc.flags(target(arch or backends.default_arch()).replace("sm", "compute"))
    try:
        output = gpu.compile_unit(unit, [source], flags, [address_of(name)]).output
    except CompileError as error:
        own = re.match(r"<generated>: [^:]*: (.*)", error.message.partition("\n")[2])
        # A template's argument may be a type from a header that was skipped, which the error names.
        arguments = re.findall(r"\w+", name.partition("<")[2])
        if own and not any(own[1] == f'identifier "{word}" is undefined' for word in arguments):
            raise Mismatch(own[1]) from None
        raise
    found = re.search(r"\bkt_facts\[(\d+)\](?: = \{([^}]*)\})?", output.ptx)
    assert found, output.ptx
    return output, bytes(map(int, re.findall(r"\d+", found[2] or ""))).ljust(int(found[1]), b"\0")


def _type(kind: int, element_bytes: int, size_bytes: int, passing: int, alignment: int) -> CppType:
    dtype = dtypes.BY_NAME.get(_DTYPE_NAMES.get(kind, "").format(8 * element_bytes))
    return CppType(dtype, size_bytes, Passing(passing), kind == _VOID, alignment)
