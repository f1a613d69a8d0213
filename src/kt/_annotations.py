"""`In`, `Out`, `Array` and `Constant`: one face for type checkers, and another at run time."""

from __future__ import annotations

import enum
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeAlias

from kt._dtypes import DType, as_dtype
from kt._errors import TileTypeError

_ANY: object = Any


class Access(enum.Enum):
    SHARED = "Array"
    READ = "In"
    EXCLUSIVE = "Out"


@dataclass(frozen=True)
class ArrayAnnotation:
    """What `In[...]`, `Out[...]` or `Array[...]` says. No dtype or no extents means any."""

    access: Access
    dtype: DType | typing.TypeVar | None = None
    extents: tuple[int | typing.TypeVar | None, ...] | None = None


@dataclass(frozen=True)
class ConstantAnnotation:
    """Marks a parameter as compiled in: `Constant[int]` is `Annotated[int, ConstantAnnotation()]`."""


def _array_annotation(access: Access, subscript: Any) -> ArrayAnnotation:
    dims: list[Any]
    first, *dims = subscript if isinstance(subscript, tuple) and subscript else (subscript,)
    dtype = first if isinstance(first, typing.TypeVar) else as_dtype(first)
    if dtype is None and first is not _ANY:
        raise TileTypeError(
            f"kt.{access.value}[...] starts with a dtype, but got {first!r}",
            help=f"write kt.{access.value}[kt.float32, ...], or use a TypeVar for any dtype",
        )
    extents: list[int | typing.TypeVar | None] = []
    for dim in dims:
        extent = (
            typing.get_args(dim)[0] if typing.get_origin(dim) is Literal and len(typing.get_args(dim)) == 1 else dim
        )
        if extent is int or extent is _ANY:
            extents.append(None)
        elif isinstance(extent, typing.TypeVar) or (type(extent) is int and extent >= 0):
            extents.append(extent)
        else:
            raise TileTypeError(
                f"{dim!r} is not an extent in kt.{access.value}[...]",
                help="write `int` for any extent, a TypeVar for one that others share, or Literal[3]",
            )
    return ArrayAnnotation(access, dtype, tuple(extents) if dims else None)


if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # One variable for each axis, with a default. A TypeVarTuple would read `In[float32]` as rank 0.
    _D = TypeVar("_D", default=Any)
    _A0 = TypeVar("_A0", default=Any)
    _A1 = TypeVar("_A1", default=Any)
    _A2 = TypeVar("_A2", default=Any)
    _A3 = TypeVar("_A3", default=Any)
    _A4 = TypeVar("_A4", default=Any)
    _A5 = TypeVar("_A5", default=Any)
    _A6 = TypeVar("_A6", default=Any)
    _A7 = TypeVar("_A7", default=Any)

    class In(Generic[_D, _A0, _A1, _A2, _A3, _A4, _A5, _A6, _A7]):
        dtype: Any
        shape: tuple[int, ...]
        strides: tuple[int, ...]
        ndim: int

        def __getitem__(self, index: Any) -> Any: ...

    class Array(In[_D, _A0, _A1, _A2, _A3, _A4, _A5, _A6, _A7]):
        def __setitem__(self, index: Any, value: Any) -> None: ...

    class Out(Array[_D, _A0, _A1, _A2, _A3, _A4, _A5, _A6, _A7]): ...

    Constant: TypeAlias = Annotated[_D, ConstantAnnotation()]

else:

    class _ArrayType:
        access: Access

        def __class_getitem__(cls, subscript: Any) -> Any:
            return Annotated[cls, _array_annotation(cls.access, subscript)]

    class In(_ArrayType):
        """`In[dtype, *dims]`: an array that the kernel only reads. Writing it is a compile error."""

        access = Access.READ

    class Array(_ArrayType):
        """`Array[dtype, *dims]`: an array that may be read, written, and overlap other arguments."""

        access = Access.SHARED

    class Out(_ArrayType):
        """`Out[dtype, *dims]`: an array that may be read and written, and that overlaps nothing, itself included."""

        access = Access.EXCLUSIVE

    class Constant:
        """`Constant[int]`: a value that is compiled in. Each value gets a variant of its own."""

        def __class_getitem__(cls, inner: Any) -> Any:
            return Annotated[inner, ConstantAnnotation()]


BARE: dict[Any, ArrayAnnotation | ConstantAnnotation] = {
    In: ArrayAnnotation(Access.READ),
    Array: ArrayAnnotation(Access.SHARED),
    Out: ArrayAnnotation(Access.EXCLUSIVE),
    Constant: ConstantAnnotation(),
}
