"""Element types, and their names in NumPy, PyTorch and C++."""

from __future__ import annotations

import dataclasses
import enum
import functools
from typing import Any, NamedTuple, Union

from kt._core.arrivals import field_annotations


class Kind(enum.IntEnum):
    """The families of dtypes, in the order in which they promote."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3
    STRUCT = 4


class DType:
    """An element type. In a kernel, calling it casts; on the host, calling it makes a NumPy scalar."""

    def __init__(
        self, name: str, kind: Kind, bitwidth: int, cpp: str, *, signed: bool = True, restricted: bool = False
    ) -> None:
        self.name = name
        self.kind = kind
        self.bitwidth = bitwidth
        self.itemsize = max(1, bitwidth // 8)  # a 4-bit element has a byte to itself
        self.cpp = cpp
        self.signed = signed
        self.restricted = restricted  # can be moved, cast, compared and given to `mma`, but has no arithmetic
        self.is_bool = kind is Kind.BOOL
        self.is_integer = kind is Kind.INTEGER
        self.is_float = kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX
        self.is_compound = kind > Kind.FLOAT  # only thread kernels have it, and only in scalars
        self.alignment = self.itemsize
        if type(self) is DType:
            BY_NAME[name] = self

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or bool dtype."""
        if self.is_bool:
            return 0, 1
        if self.signed:
            return -(1 << self.bitwidth - 1), (1 << self.bitwidth - 1) - 1
        return 0, (1 << self.bitwidth) - 1

    def to_numpy(self) -> Any:
        """Return the NumPy dtype that stores this one."""
        import numpy

        if self is bfloat16 or self.name.startswith(("float8", "float4", "int4", "uint4")):
            import ml_dtypes

            return numpy.dtype(getattr(ml_dtypes, self.name))
        return numpy.dtype("float32" if self is tfloat32 else self.name)

    def __call__(self, value: Any, /) -> Any:
        return self.to_numpy().type(value)

    def __eq__(self, other: object) -> bool:
        """It equals NumPy's and PyTorch's dtypes of its name. As in NumPy, `float` is float64 and `int` int64."""
        if isinstance(other, DType):
            return self is other
        return self is (float64 if other is float else int64 if other is int else as_dtype(other))

    __hash__ = object.__hash__

    def __or__(self, other: Any) -> Any:
        """For annotations such as `float16 | None`."""
        return Union[self, other]  # noqa: UP007

    def __ror__(self, other: Any) -> Any:
        return Union[other, self]  # noqa: UP007

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


class PointerDType(DType):
    """The address of an element in global memory. `bitcast` turns it into a 64-bit integer and back."""

    def __init__(self, pointee: DType) -> None:
        super().__init__(
            f"foreign_pointer[{pointee}]", Kind.INTEGER, 64, "unsigned long long", signed=False, restricted=True
        )
        self.pointee = pointee

    def to_numpy(self) -> Any:
        return uint64.to_numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return pointer_to, (self.pointee,)


@functools.cache
def pointer_to(pointee: DType) -> PointerDType:
    return PointerDType(pointee)


class Field(NamedTuple):
    name: str
    dtype: DType


class StructDType(DType):
    """Named fields, laid out as C does: NumPy's structured dtype with `align=True`. `record` is its dataclass."""

    def __init__(self, fields: tuple[Field, ...], record: type | None) -> None:
        self.fields, self.record, self.title = fields, record, record.__name__ if record else "Element"
        self.offsets, end = list[int](), 0
        for _, dtype in fields:
            self.offsets.append(end + -end % dtype.alignment)
            end = self.offsets[-1] + dtype.itemsize
        alignment = max(dtype.alignment for _, dtype in fields)
        members = ", ".join(f"{name}: {dtype}" for name, dtype in fields)
        name = f"{record.__name__ if record else ''}{{{members}}}"
        super().__init__(name, Kind.STRUCT, 8 * (end + -end % alignment), f"::{self.title}", restricted=True)
        self.alignment = alignment

    @property
    def anonymous(self) -> StructDType:
        """The dtype of an array with these fields."""
        fields = (Field(name, each.anonymous if isinstance(each, StructDType) else each) for name, each in self.fields)
        return struct_of(tuple(fields), None)

    def to_numpy(self) -> Any:
        import numpy

        names, formats = zip(*((name, dtype.to_numpy()) for name, dtype in self.fields), strict=True)
        return numpy.dtype({"names": names, "formats": formats, "offsets": self.offsets, "itemsize": self.itemsize})

    def __reduce__(self) -> tuple[Any, ...]:
        return struct_of, (self.fields, self.record)


@functools.cache
def struct_of(fields: tuple[Field, ...], record: type | None) -> StructDType:
    return StructDType(fields, record)


BY_NAME: dict[str, DType] = {}

bool_ = DType("bool_", Kind.BOOL, 8, "bool", signed=False)
int8 = DType("int8", Kind.INTEGER, 8, "signed char")
int16 = DType("int16", Kind.INTEGER, 16, "short")
int32 = DType("int32", Kind.INTEGER, 32, "int")
int64 = DType("int64", Kind.INTEGER, 64, "long long")
uint8 = DType("uint8", Kind.INTEGER, 8, "unsigned char", signed=False)
uint16 = DType("uint16", Kind.INTEGER, 16, "unsigned short", signed=False)
uint32 = DType("uint32", Kind.INTEGER, 32, "unsigned", signed=False)
uint64 = DType("uint64", Kind.INTEGER, 64, "unsigned long long", signed=False)
# Each is held as the 8-bit integer of the same value, and no array has them.
int4 = DType("int4", Kind.INTEGER, 4, "signed char", restricted=True)
uint4 = DType("uint4", Kind.INTEGER, 4, "unsigned char", signed=False, restricted=True)
float16 = DType("float16", Kind.FLOAT, 16, "kt::float16")
bfloat16 = DType("bfloat16", Kind.FLOAT, 16, "kt::bfloat16")
float32 = DType("float32", Kind.FLOAT, 32, "float")
float64 = DType("float64", Kind.FLOAT, 64, "double")
tfloat32 = DType("tfloat32", Kind.FLOAT, 32, "kt::tfloat32", restricted=True)
float8_e4m3fn = DType("float8_e4m3fn", Kind.FLOAT, 8, "kt::float8_e4m3", restricted=True)
float8_e5m2 = DType("float8_e5m2", Kind.FLOAT, 8, "kt::float8_e5m2", restricted=True)
float8_e8m0fnu = DType("float8_e8m0fnu", Kind.FLOAT, 8, "kt::float8_e8m0", signed=False, restricted=True)
float8_e5m3fnu = DType("float8_e5m3fnu", Kind.FLOAT, 8, "kt::float8_e5m3", signed=False, restricted=True)
float4_e2m1fn = DType("float4_e2m1fn", Kind.FLOAT, 4, "kt::float4_e2m1", restricted=True)
complex64 = DType("complex64", Kind.COMPLEX, 64, "kt::complex64", restricted=True)
complex128 = DType("complex128", Kind.COMPLEX, 128, "kt::complex128", restricted=True)

_BUILTINS = {bool: bool_, int: int32, float: float32, complex: complex128}


# Older releases of NumPy turn each of these into one of its dtypes, as `floating` into float64.
_ABSTRACT = {"generic", "number", "integer", "signedinteger", "unsignedinteger", "inexact", "floating"}
_ABSTRACT |= {"complexfloating", "flexible", "character"}


def as_dtype(value: object) -> DType | None:
    """Return the dtype that a kt, NumPy or PyTorch dtype, a Python number type or a name stands for."""
    if isinstance(value, DType):
        return value
    if isinstance(value, type) and value in _BUILTINS:
        return _BUILTINS[value]
    if isinstance(value, type) and value.__module__.partition(".")[0] in ("numpy", "ml_dtypes"):
        import numpy

        if value.__name__ in _ABSTRACT or not issubclass(value, numpy.generic):
            return None
        name = numpy.dtype(value).name
    elif isinstance(value, str) or any(base.__name__ == "dtype" for base in type(value).__mro__):
        if getattr(value, "names", None):
            return _structured(value)
        name = str(value).removeprefix("torch.")
    else:
        return None
    return bool_ if name == "bool" else BY_NAME.get(name)


def _structured(dtype: Any) -> StructDType | None:
    members = {name: as_dtype(dtype[name]) for name in dtype.names}
    fields = tuple(Field(name, member) for name, member in members.items() if member and name.isidentifier())
    struct = struct_of(fields, None) if len(fields) == len(members) else None
    return struct if struct and struct.to_numpy() == dtype else None


def as_element_dtype(value: object) -> DType | None:
    """As `as_dtype`, and for a frozen dataclass whose fields all have dtypes, the struct that holds it."""
    if not (isinstance(value, type) and dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen):  # type: ignore[attr-defined]
        return as_dtype(value)
    hints = field_annotations(value)
    members = {field.name: as_element_dtype(hints[field.name]) for field in dataclasses.fields(value)}
    fields = tuple(Field(name, member) for name, member in members.items() if member)
    return struct_of(fields, value) if fields and len(fields) == len(members) else None
