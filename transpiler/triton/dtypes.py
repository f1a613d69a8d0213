"""Triton's types, and the casts between them. A scalar type is one of kt's dtypes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kt._core.dtypes import DType, PointerDType, bfloat16, float16, float32, float64, pointer_to
from kt._core.errors import TileTypeError, TileValueError
from kt._core.triton_values import DTYPES
from kt.transpiler import language
from kt.transpiler.ir.types import Shape
from kt.transpiler.ops import arguments
from kt.transpiler.ops.composites import FIXED, Composite
from kt.transpiler.ops.enums import RoundingMode
from kt.transpiler.ops.registry import host_builtin
from kt.transpiler.triton import pointers
from kt.transpiler.triton.names import Missing, provides
from kt.transpiler.triton.numbers import converted, tensor

PRINTED = {dtype: name for name, dtype in reversed(DTYPES.items())}  # the first name of each
_MANTISSA_BITS = {"fp8e5": 2, "fp8e4nv": 3, "bf16": 7, "fp16": 10, "fp32": 23, "fp64": 52}
_ROUNDINGS = {"rtne": RoundingMode.RN, "rtz": RoundingMode.RZ}


@dataclass(frozen=True)
class BlockType(Composite):
    """The `type` of a tensor that is not a scalar."""

    element_ty: DType = field(metadata=FIXED)
    shape: Shape = field(metadata=FIXED)


@provides()
def block_type(element_ty: Any, shape: Any) -> BlockType:
    return BlockType(scalar_type(element_ty), arguments.shape(shape))


@provides()
def pointer_type(element_ty: Any, address_space: Any = 1, const: Any = False) -> DType:
    return pointer_to(scalar_type(element_ty))


@provides()
def get_int_dtype(bitwidth: Any, signed: Any) -> DType | Missing:
    bits = arguments.integer(bitwidth, "`bitwidth`")
    return named_dtype(f"{'int' if arguments.flag(signed, '`signed`') or bits == 1 else 'uint'}{bits}")


@provides("dtype")
def named_dtype(name: str) -> DType | Missing:
    return DTYPES.get(name) or Missing(name)


def scalar_type(item: Any) -> DType:
    return item.element_ty if isinstance(item, BlockType) else arguments.dtype(item)


def dtype_of(item: Any) -> DType:
    return pointer_to(pointers.as_pointers(item).base.dtype) if pointers.is_pointer(item) else tensor(item).dtype


def type_of(item: Any) -> DType | BlockType:
    return BlockType(dtype_of(item), shape) if (shape := pointers.shape_of(item)) else dtype_of(item)


def _answer(value: Any) -> Callable[[], Any]:
    return host_builtin(lambda: value)


def attribute(kind: DType | BlockType, name: str) -> Any:
    """An attribute of a type, or NotImplemented."""
    if isinstance(kind, BlockType):
        own = {"scalar": kind.element_ty, "element_ty": kind.element_ty, "shape": kind.shape}
        return own.get(name, _answer(name == "is_block") if name.startswith("is_") else NotImplemented)
    is_pointer = isinstance(kind, PointerDType)
    own_name, is_int = PRINTED.get(kind, ""), not (kind.is_float or is_pointer)
    bits = 1 if kind.is_bool else kind.bitwidth
    values: dict[str, Any] = {
        "scalar": kind,
        "value": kind,
        "name": own_name,
        "primitive_bitwidth": bits,
        "itemsize": bits // 8,
    }
    answers: dict[str, Any] = {
        **{f"is_{each}": each == own_name for each in (*DTYPES, "fp8e4b15", "fp8e4b8", "fp8e5b16")},
        **{"is_ptr": is_pointer, "is_block": False, "is_bool": kind.is_bool, "is_floating": kind.is_float},
        **{"is_int": is_int, "is_int_signed": is_int and kind.signed, "is_int_unsigned": is_int and not kind.signed},
        "is_fp8": kind.is_float and bits == 8,
        "is_standard_floating": kind in (float16, bfloat16, float32, float64),
    }
    if isinstance(kind, PointerDType):
        values["element_ty"] = kind.pointee
    elif is_int:
        values["int_bitwidth"] = bits
        answers["get_int_min_value"], answers["get_int_max_value"] = kind.limits
    elif mantissa := _MANTISSA_BITS.get(own_name):
        values.update(fp_mantissa_width=mantissa, exponent_bias=2 ** (bits - mantissa - 2) - 1)
    return _answer(answers[name]) if name in answers else values.get(name, NotImplemented)


@provides("cast", "to")
def cast(input: Any, dtype: Any, fp_downcast_rounding: Any = None, bitcast: Any = False) -> Any:
    target = scalar_type(dtype)
    if isinstance(target, PointerDType):
        convert = pointers.pointing_to if pointers.is_pointer(input) else pointers.at_address
        return convert(input, target.pointee)
    value = pointers.address_of(input) if pointers.is_pointer(input) else tensor(input, "the value to cast")
    if arguments.flag(bitcast, "`bitcast`") and target is not value.dtype:
        return tensor(language.bitcast(value, target))
    if fp_downcast_rounding is None:
        return converted(value, target)
    if fp_downcast_rounding not in _ROUNDINGS:
        raise TileValueError(f"`fp_downcast_rounding` must be rtne or rtz, but it is {fp_downcast_rounding!r}")
    if not (value.dtype.is_float and target.is_float):
        raise TileTypeError(f"`fp_downcast_rounding` applies to floats, not to a cast from {value.dtype} to {target}")
    return tensor(language.astype(value, target, rounding_mode=_ROUNDINGS[fp_downcast_rounding]))
