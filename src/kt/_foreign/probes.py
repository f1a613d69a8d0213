"""Asks the C++ compiler for the real types of a kernel's parameters, or of a variable. See kt/probe.cuh."""

from __future__ import annotations

import enum
import re
import struct
from dataclasses import dataclass

from kt import _dtypes
from kt._abi import Foreign
from kt._dtypes import DType
from kt._errors import CompileError
from kt.runtime import backends, nvrtc

_VOID = 2
_DTYPE_NAMES = {3: "bool_", 4: "int{}", 5: "uint{}", 6: "float{}", 7: "bfloat16", 8: "float8_e4m3fn", 9: "float8_e5m2"}
_FACTS = struct.Struct("<4i")


class Passing(enum.IntEnum):
    VALUE = 0
    POINTER = 1
    CONST_POINTER = 2


@dataclass(frozen=True)
class CppType:
    """A type, or for a pointer the type that it points to."""

    dtype: DType | None  # of its elements, if it is an array or a vector; None for a struct or `void`
    size_bytes: int
    passing: Passing
    is_void: bool


@dataclass(frozen=True)
class Symbol:
    mangled: str
    is_kernel: bool
    is_constant: bool
    is_local: bool  # to its translation unit, so that the compiler may fold its value


def describe(source: Foreign, function: str, name: str) -> tuple[Symbol, list[CppType]] | None:
    """Return the symbol that `name` stands for, and what one of kt::probe's functions says about it.

    Return None if the C++ is sound, but has no one thing of that name and kind.
    """
    from kt.runtime.foreign import gpu

    unit = (
        f'#include "kt/probe.cuh"\n{source.preamble}\n'
        f'extern "C" {{ __device__ auto kt_facts = kt::probe::{function}(&{name}); }}\n'
    )
    flags = nvrtc.flags(f"compute_{backends.default_arch()}")
    try:
        output = gpu.compile_unit(unit, [source], flags, [f"&{name}"]).output
    except CompileError as error:
        if error.message.partition("\n")[2].startswith("<generated>"):
            return None
        raise
    found = re.search(r"\bkt_facts\[(\d+)\](?: = \{([^}]*)\})?", output.ptx)
    assert found, output.ptx
    content = bytes(map(int, re.findall(r"\d+", found[2] or ""))).ljust(int(found[1]), b"\0")
    types = [
        CppType(_dtypes.BY_NAME.get(_DTYPE_NAMES.get(kind, "").format(8 * each)), size, Passing(how), kind == _VOID)
        for kind, each, size, how in _FACTS.iter_unpack(content)
        if kind
    ]
    (mangled,) = output.symbols
    is_local = re.search(r"^_Z(L|.*(INTERNAL|_GLOBAL__N))", mangled) is not None
    is_constant = re.search(rf"\.const\b[^;=]*\s{re.escape(mangled)}[\s\[;]", output.ptx) is not None
    return Symbol(mangled, f".entry {mangled}(" in output.ptx, is_constant, is_local), types
