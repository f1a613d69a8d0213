"""A kernel's arguments as a C++ caller sees them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from kt._arguments.annotations import DeclaredArray
from kt._arguments.flatten import Leaves
from kt._arguments.parameters import Parameters
from kt._core.abi import ArraySpec, ConstantSpec, ListSpec, Program, ScalarParameter, ScalarSpec, Signature
from kt._core.dtypes import BY_NAME, DType, StructDType, int32
from kt._core.errors import Error
from kt.transpiler.cpp.names import Names, identifier

# The type that CUDA programs hold each dtype in, where it is not kt's own, and its header.
_CUDA_TYPES = {
    "float16": ("__half", "cuda_fp16.h"),
    "bfloat16": ("__nv_bfloat16", "cuda_bf16.h"),
    "float8_e4m3fn": ("__nv_fp8_e4m3", "cuda_fp8.h"),
    "float8_e5m2": ("__nv_fp8_e5m2", "cuda_fp8.h"),
    "float8_e8m0fnu": ("__nv_fp8_e8m0", "cuda_fp8.h"),
    "float8_e5m3fnu": ("std::uint8_t", ""),
    "float4_e2m1fn": ("std::uint8_t", ""),
    "tfloat32": ("float", ""),
    "complex64": ("cuFloatComplex", "cuComplex.h"),
    "complex128": ("cuDoubleComplex", "cuComplex.h"),
}


def types_in(dtype: DType) -> Iterator[DType]:
    """Yield the dtypes inside a struct, innermost first, and then the dtype itself."""
    for field in dtype.fields if isinstance(dtype, StructDType) else ():
        yield from types_in(field.dtype)
    yield dtype


def host_type(dtype: DType) -> str:
    if isinstance(dtype, StructDType):
        if dtype.record is None:
            raise Error(f"the struct {dtype} has no name for C++", help="annotate its array with a frozen dataclass")
        return identifier(dtype.title, is_global=True)
    if dtype.is_integer and dtype is not int32:
        return f"std::{'' if dtype.signed else 'u'}int{dtype.bitwidth}_t"
    if dtype.name in _CUDA_TYPES:
        return _CUDA_TYPES[dtype.name][0]
    if BY_NAME.get(dtype.name) is not dtype or "::" in dtype.cpp:
        raise Error(f"a launcher cannot take {dtype}, which has no type in CUDA's headers", help="pass its parts apart")
    return dtype.cpp


@dataclass(frozen=True)
class Argument:
    """One run-time parameter of a launcher."""

    index: int  # into Signature.arguments
    name: str
    dtype: DType
    array: ArraySpec | None = None
    is_written: bool = False
    is_exclusive: bool = False
    is_list: bool = False  # `array` is then true of each of its items

    @property
    def element_type(self) -> str:
        return "const " * (not self.is_written) + host_type(self.dtype)

    @property
    def type(self) -> str:
        return f"const std::vector<{self.item_type}>&" if self.is_list else self.item_type

    @property
    def is_pointer(self) -> bool:
        return self.array is not None and self.array.is_pointer

    @property
    def item_type(self) -> str:
        if self.is_pointer:
            return f"{self.element_type}*"
        return f"kt::Array<{self.element_type}, {self.array.rank}>" if self.array else host_type(self.dtype)

    @property
    def header(self) -> str:
        return _CUDA_TYPES.get(self.dtype.name, ("", ""))[1]

    @property
    def headers(self) -> set[str]:
        """With those for the fields of a struct, and for a list."""
        found = {_CUDA_TYPES.get(each.name, ("", ""))[1] for each in types_in(self.dtype)}
        return (found | {"vector" * self.is_list}) - {""}


def as_passed(leaves: Leaves, signature: Signature) -> Signature:
    """Return the signature without what holds only for the values of the examples' integers, such as being 1."""
    specs = [
        ScalarSpec(int32) if leaf.takes_pointers and spec == ConstantSpec(1) else spec
        for leaf, spec in zip(leaves, signature.with_any_integers().arguments, strict=False)
    ]
    return replace(signature, arguments=tuple(specs))


def arguments_of(leaves: Leaves, signature: Signature, programs: Sequence[Program], names: Names) -> list[Argument]:
    written: Collection[int] = {index for program in programs for index in program.written}
    passed = [each for program in programs for each in program.parameters if isinstance(each, ScalarParameter)]
    found = []
    for index, (leaf, spec) in enumerate(zip(leaves, signature.arguments, strict=False)):
        if isinstance(spec, ConstantSpec):
            continue
        name = names.local(leaf.name.replace("]", ""), from_user=True)
        if isinstance(spec, ScalarSpec):
            dtypes = [spec.dtype, *(each.dtype for each in passed if each.argument == index)]
            found.append(Argument(index, name, max(dtypes, key=lambda dtype: dtype.bitwidth)))
        else:
            array = spec.element if isinstance(spec, ListSpec) else spec
            annotation = leaves.items_of(index) or leaf.annotation
            is_declared = isinstance(annotation, DeclaredArray) and annotation.access.is_exclusive
            is_exclusive = is_declared or bool(leaf.partition)
            found.append(Argument(index, name, array.dtype, array, index in written, is_exclusive, array is not spec))
    return found


def constants_of(leaves: Parameters, signature: Signature) -> list[str]:
    """Declare each constant that C++ has a literal for."""
    lines = []
    for leaf, spec in zip(leaves, signature.arguments, strict=False):
        value = spec.value if isinstance(spec, ConstantSpec) else None
        items = value if isinstance(value, tuple) else (value,)
        literals = [literal for item in items if (literal := _literal(item))]
        if len(literals) == len(items) and len({type for type, _ in literals}) == 1:
            name, text = identifier(leaf.name.replace("]", "")), ", ".join(text for _, text in literals)
            definition = f"{name}[] = {{{text}}}" if isinstance(value, tuple) else f"{name} = {text}"
            lines.append(f"inline constexpr {literals[0][0]} {definition};")
    return lines


def _literal(value: object) -> tuple[str, str] | None:
    if isinstance(value, bool):
        return "bool", str(value).lower()
    if isinstance(value, int) and abs(value) < 2**63:
        return "int" if abs(value) < 2**31 else "std::int64_t", str(int(value))
    if isinstance(value, float) and math.isfinite(value):
        return "double", repr(float(value))
    return None
