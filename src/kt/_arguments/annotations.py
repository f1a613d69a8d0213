"""The annotations of a kernel's parameters: one face for type checkers, and another at run time."""

from __future__ import annotations

import enum
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeAlias

from kt._core.dtypes import DType, as_dtype, as_element_dtype, int32, int64
from kt._core.errors import TileTypeError

_ANY: object = Any


class Access(enum.Enum):
    SHARED = "Array"
    READ = "In"
    EXCLUSIVE = "Out"
    PER_BLOCK = "Partition"
    PER_THREAD = "Disjoint"

    @property
    def is_exclusive(self) -> bool:
        return self not in (Access.SHARED, Access.READ)


@dataclass(frozen=True, kw_only=True)
class ArrayAnnotation:
    """Says how an array is indexed: `Annotated[kt.Array, kt.ArrayAnnotation(static_shape_dims=(-1,))]`.

    Attributes:
        index_dtype: Of `shape` and `strides`: int32, or int64 for extents that int32 cannot hold.
        static_shape_dims: The axes whose extents are compiled in, with a variant for each value.
        static_stride_dims: The same for strides.
    """

    index_dtype: Any = int32
    static_shape_dims: tuple[int, ...] = ()
    static_stride_dims: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if (dtype := as_dtype(self.index_dtype)) not in (int32, int64):
            raise TileTypeError(f"index_dtype must be int32 or int64, but is {self.index_dtype!r}")
        object.__setattr__(self, "index_dtype", dtype)
        for name in ("static_shape_dims", "static_stride_dims"):
            axes = getattr(self, name)
            if not (isinstance(axes, tuple | list) and all(type(axis) is int for axis in axes)):
                raise TileTypeError(f"{name} must be a tuple of axes, but is {axes!r}")
            object.__setattr__(self, name, tuple(axes))


@dataclass(frozen=True)
class DeclaredArray:
    """What `In[...]`, `Out[...]` or `Array[...]` says. No dtype or no extents means any."""

    access: Access = Access.SHARED
    dtype: DType | typing.TypeVar | None = None
    extents: tuple[int | typing.TypeVar | None, ...] | None = None
    indexing: ArrayAnnotation = ArrayAnnotation()


@dataclass(frozen=True)
class DeclaredScalar:
    dtype: DType | typing.TypeVar
    is_unsized: bool = False


@dataclass(frozen=True)
class Specialized:
    """A run-time parameter of a Triton kernel, which takes an array as a pointer and gives each number a dtype."""

    dtype: DType | None = None  # of a scalar; None leaves it to the value
    pointee: DType | None = None  # None leaves it to the array
    on_value: bool = True  # a variant knows whether an integer is a size, and with no `dtype` whether it is 1
    on_alignment: bool = True  # a variant knows an integer's factor, and whether an address is aligned


@dataclass(frozen=True)
class DeclaredTuple:
    """What `tuple[...]` says: a `Parameter` for each item, or one that `repeats`."""

    items: tuple[Any, ...]
    repeats: bool


@dataclass(frozen=True, kw_only=True)
class ListAnnotation:
    """Says what a list holds: `Annotated[list, kt.ListAnnotation(element=kt.IndexedWithInt64)]`."""

    element: Any


@dataclass(frozen=True)
class ConstantAnnotation:
    """Marks a parameter as compiled in: `Constant[int]` is `Annotated[int, ConstantAnnotation()]`."""


class _FromForeign:
    """`Array.from_foreign`, which belongs to the language and is loaded with it."""

    def __get__(self, instance: object, owner: type) -> Any:
        from kt.transpiler.ops import pointers

        return pointers.from_foreign


def _array_annotation(access: Access, subscript: Any) -> DeclaredArray:
    dims: list[Any]
    first, *dims = subscript if isinstance(subscript, tuple) and subscript else (subscript,)
    dtype = first if isinstance(first, typing.TypeVar) else as_element_dtype(first)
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
    return DeclaredArray(access, dtype, tuple(extents) if dims else None)


if TYPE_CHECKING:
    from collections.abc import Iterator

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
        size: int
        foreign_pointer: Any
        T: Any

        @staticmethod
        def from_foreign(pointer: Any, shape: Any, strides: Any) -> Any: ...

        def __len__(self) -> int: ...

        def __getitem__(self, index: Any) -> Any: ...

        def __iter__(self) -> Iterator[Any]: ...

        def reshape(self, *shape: Any) -> Any: ...

        def view(self, dtype: Any) -> Any: ...

        def slice(self, axis: int, start: Any, stop: Any) -> Any: ...

        def tiled_view(self, tile_shape: Any, **options: Any) -> Any: ...

        def get_raw_memory(self) -> Any: ...

    class Array(In[_D, _A0, _A1, _A2, _A3, _A4, _A5, _A6, _A7]):
        def __setitem__(self, index: Any, value: Any) -> None: ...

    class Out(Array[_D, _A0, _A1, _A2, _A3, _A4, _A5, _A6, _A7]): ...

    class Disjoint(Array[_D, _A0, _A1, _A2, _A3, _A4, _A5, _A6, _A7]): ...

    class Partition(Generic[_D, _A0, _A1, _A2, _A3, _A4, _A5, _A6, _A7]):
        dtype: Any
        shape: tuple[int, ...]
        index: tuple[int, ...]
        ndim: int

        def load(self, **options: Any) -> Any: ...

        def store(self, tile: Any, **options: Any) -> None: ...

    Scalar: TypeAlias = Any
    IndexedWithInt64: TypeAlias = Annotated[_D, ArrayAnnotation(index_dtype=int64)]
    ScalarInt64: TypeAlias = Annotated[_D, DeclaredScalar(int64)]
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
        from_foreign = _FromForeign()

    class Out(_ArrayType):
        """`Out[dtype, *dims]`: an array that may be read and written, and that overlaps nothing, itself included."""

        access = Access.EXCLUSIVE

    class Partition(_ArrayType):
        """`Partition[dtype, *dims]`: the block's own piece of an array that was passed through `kt.partition`.

        `.load()` reads the piece as a tile, and `.store(tile)` writes it. `.index` is its place among the pieces;
        `.shape`, `.ndim` and `.dtype` are the tile's.
        """

        access = Access.PER_BLOCK

    class Disjoint(_ArrayType):
        """`Disjoint[dtype, *dims]`: an `Out` in which each thread touches only its own index."""

        access = Access.PER_THREAD

    _Inner = typing.TypeVar("_Inner")
    Scalar = int | float
    IndexedWithInt64 = Annotated[_Inner, ArrayAnnotation(index_dtype=int64)]
    ScalarInt64 = Annotated[_Inner, DeclaredScalar(int64)]

    class Constant:
        """`Constant[int]`: a value that is compiled in. Each value gets a variant of its own."""

        def __class_getitem__(cls, inner: Any) -> Any:
            return Annotated[inner, ConstantAnnotation()]


BARE: dict[Any, DeclaredArray | ConstantAnnotation] = {
    In: DeclaredArray(Access.READ),
    Array: DeclaredArray(Access.SHARED),
    Out: DeclaredArray(Access.EXCLUSIVE),
    Partition: DeclaredArray(Access.PER_BLOCK),
    Disjoint: DeclaredArray(Access.PER_THREAD),
    Constant: ConstantAnnotation(),
}
