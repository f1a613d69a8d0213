"""Recognise Triton's objects. Triton is never imported here: whoever passes one has done that."""

from __future__ import annotations

import sys
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from kt._core import dtypes
from kt._core.contents import loaded
from kt._core.dtypes import DType

# By the names that Triton prints, and by those that it takes in a string annotation.
DTYPES: dict[str, DType] = {
    **dict.fromkeys(("int1", "i1", "u1"), dtypes.bool_),
    **{f"{sign}{bits}": dtypes.BY_NAME[f"int{bits}"] for sign in ("int", "i") for bits in (8, 16, 32, 64)},
    **{f"{sign}{bits}": dtypes.BY_NAME[f"uint{bits}"] for sign in ("uint", "u") for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": dtypes.BY_NAME[f"float{bits}"] for bits in (16, 32, 64)},
    "bf16": dtypes.bfloat16,
    "fp8e4nv": dtypes.float8_e4m3fn,
    "fp8e5": dtypes.float8_e5m2,
}


class HostDescriptor(NamedTuple):
    """A `TensorDescriptor` argument, as the compiler gets it. The last two are constants."""

    base: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block_shape: tuple[int, ...]
    padding: str


def dtype_of(value: object) -> DType | None:
    """Return kt's dtype for one of Triton's, or for anything else that `as_dtype` knows."""
    is_tritons = isinstance(value, loaded("triton.language", "dtype"))
    return DTYPES.get(str(value)) if is_tritons else dtypes.as_dtype(value)


def is_jitted(value: object) -> bool:
    """Whether a value is what `@triton.jit` returns, with or without TRITON_INTERPRET=1."""
    kinds = loaded("triton.runtime.jit", "JITFunction"), loaded("triton.runtime.interpreter", "InterpretedFunction")
    return isinstance(value, kinds)


def is_constant(value: object) -> bool:
    """Whether an argument is compiled in even if its parameter is no `tl.constexpr`."""
    return isinstance(value, loaded("triton.language", "constexpr")) or is_jitted(value)


def is_of_the_language(value: object) -> bool:
    """Whether a value is one of Triton's own modules, functions or dtypes, which a program does not change."""
    if isinstance(value, FunctionType) or is_jitted(value):
        value = sys.modules.get(value.__module__)
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] == "triton"
    return isinstance(value, loaded("triton.language", "dtype"))


def is_reinterpreted(value: object) -> bool:
    return isinstance(value, loaded("triton.runtime.jit", "TensorWrapper"))


def is_descriptor(value: object) -> bool:
    return isinstance(value, loaded("triton.tools.tensor_descriptor", "TensorDescriptor"))


def unwrapped(value: Any) -> Any:
    """Return a `tl.constexpr`'s value, a `@triton.jit` function's Python function, and any other value as it is."""
    while is_constant(value):
        value = value.fn if is_jitted(value) else value.value
    return value
