"""A launcher's twin with C linkage and C's types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kt._core.dtypes import StructDType
from kt._export.arguments import Argument, host_type
from kt._export.text import listed
from kt.transpiler.cpp.names import Names


@dataclass(frozen=True)
class CInterface:
    name: str
    declaration: str
    body: str
    has_arrays: bool = False


def c_interface(qualified_name: str, arguments: Sequence[Argument], *, takes_grid: bool) -> CInterface:
    names = Names(argument.name for argument in arguments)
    parameters, passed = [], []
    if takes_grid:
        extents = [names.local(f"grid_{axis}") for axis in "xyz"]
        parameters.append(", ".join(f"unsigned {extent}" for extent in extents))
        is_hidden = any(argument.name == "dim3" for argument in arguments)
        passed.append(f"{'::' * is_hidden}dim3({', '.join(extents)})")
    _add_arguments(qualified_name, arguments, names, parameters, passed)
    stream, name = names.local("stream"), f"{qualified_name.replace('::', '_')}_launch"
    call = listed(f"return ::{qualified_name}(", [*passed, f"static_cast<cudaStream_t>({stream})"], ");", indent=2)
    has_arrays = any(argument.array and not argument.is_pointer for argument in arguments)
    return CInterface(name, listed(f"int {name}(", [*parameters, f"void* {stream}"], ")"), call, has_arrays)


def c_query(qualified_name: str, question: str, arguments: Sequence[Argument]) -> CInterface:
    """The twin of a function that tells a number about a launch on these arguments."""
    names = Names(argument.name for argument in arguments)
    result, name = names.local("result"), f"{qualified_name.replace('::', '_')}_launch_{question}"
    parameters, passed = [f"int* {result}"], [result]
    _add_arguments(qualified_name, arguments, names, parameters, passed)
    call = listed(f"return ::{qualified_name}_{question}(", passed, ");", indent=2)
    return CInterface(name, listed(f"int {name}(", parameters, ")"), call)


def _add_arguments(
    qualified_name: str, arguments: Sequence[Argument], names: Names, parameters: list[str], passed: list[str]
) -> None:
    """Add the C function's parameters for these arguments, and what it passes on for them."""
    for argument in arguments:
        name, type = argument.name, host_type(argument.dtype)
        if argument.array is None and argument.dtype.name.startswith("complex"):
            parts = [names.local(f"{name}_{part}") for part in ("real", "imag")]
            parameters.append(", ".join(f"{'float' if argument.dtype.itemsize == 8 else 'double'} {p}" for p in parts))
            passed.append(f"{type}{{{', '.join(parts)}}}")
            continue
        if argument.array is None:  # C has no narrow floats
            parameters.append(f"{'float' if argument.header else type.removeprefix('std::')} {name}")
            passed.append(f"{type}({name})" if argument.header else name)
            continue
        const, array = "const " * (not argument.is_written), argument.item_type
        element = const + ("void" if argument.header else type.removeprefix("std::"))
        if argument.is_pointer:
            parameters.append(f"{element}* {name}")
            passed.append(f"static_cast<{array}>({name})" if argument.header else name)
            continue
        if isinstance(argument.dtype, StructDType):
            scope = f"::{qualified_name}".rpartition("::")[0]
            element, array = f"{const}void", f"kt::Array<{const}{scope}::{type}, {argument.array.rank}>"
        shape, strides = names.local(f"{name}_shape"), names.local(f"{name}_strides")
        geometry = f"const int64_t* {shape}, const int64_t* {strides}"
        if argument.is_list:
            count, maker = names.local(f"{name}_count"), f"::{qualified_name}_variants::kt::arrays_from"
            parameters.append(f"int {count}, {element}* const* {name}, {geometry}")
            passed.append(f"{maker}<{array}, {argument.array.rank}>({count}, {name}, {shape}, {strides})")
        else:
            parameters.append(f"{element}* {name}, {geometry}")
            passed.append(f"{array}::from({name}, {shape}, {strides})")
