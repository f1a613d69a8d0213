"""Recognise arrays, and read them: PyTorch, CuPy and NumPy directly, and the rest through the two protocols.

Each library has two readers. Its `peek` runs at every launch, and returns the pointer and a cheap key that changes
whenever the geometry does. Its `view` runs when that key is new, and checks everything. No library is imported here
before one of its arrays is passed.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from kt._core.abi import exports_dlpack
from kt._core.dtypes import DType, as_dtype
from kt._core.errors import LaunchError
from kt.runtime.array_view import ANY_CARD, HOST, ArrayView, BadArray, Library, element_dtype, make_geometry
from kt.runtime.arrays import array_interface, dlpack, tensors

NUMPY = Library("NumPy")
_STAND_IN = Library("ArrayLike")

_Peek = Callable[[Any], tuple[Any, object]]


class ArrayLike:
    """Stands for a contiguous, aligned array in `emit` and `compile`, which need no memory."""

    def __init__(self, dtype: object, shape: int | Iterable[int]) -> None:
        found = as_dtype(dtype)
        if found is None:
            raise LaunchError(f"ArrayLike needs a dtype, but got {dtype!r}")
        try:
            extents = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        except TypeError:
            extents = (-1,)
        if min(extents, default=0) < 0:
            raise LaunchError(f"ArrayLike needs a shape of non-negative integers, but got {shape!r}")
        self.dtype: DType = found
        self.shape = extents
        self.ndim = len(extents)

    def __repr__(self) -> str:
        return f"ArrayLike({self.dtype}, {self.shape})"


# CuPy


@functools.cache
def _cupy_library() -> Library:
    current = sys.modules["cupy"].cuda.get_current_stream
    return Library("CuPy", lambda ordinal: current(ordinal).ptr)


def _peek_cupy(array: Any) -> tuple[int, object]:
    memory = array.data
    pointer = memory.ptr
    return pointer, (array.dtype, array.shape, array.strides, memory.device_id, pointer & 15)


def _view_cupy(array: Any) -> ArrayView:
    pointer, dtype = array.data.ptr, element_dtype(array.dtype)
    device = array.data.device_id if array.data.device_id >= 0 else ANY_CARD
    geometry = make_geometry(
        pointer, dtype, array.shape, array.strides, device=device, read_only=False, library=_cupy_library()
    )
    return ArrayView(pointer, geometry, array)


# NumPy


def _peek_numpy(array: Any) -> tuple[int, object]:
    pointer = array.ctypes.data
    return pointer, (array.dtype, array.shape, array.strides, "numpy", array.flags.writeable, pointer & 15)


def _view_numpy(array: Any) -> ArrayView:
    if hasattr(type(array), "mask"):
        raise BadArray("is a masked array, whose mask a kernel would not see", "pass its .data or its .filled()")
    pointer, dtype, read_only = array.ctypes.data, element_dtype(array.dtype), not array.flags.writeable
    geometry = make_geometry(
        pointer, dtype, array.shape, array.strides, device=HOST, read_only=read_only, library=NUMPY
    )
    return ArrayView(pointer, geometry, array)


# Stand-ins, and the choice of a reader


def _view_stand_in(array: ArrayLike) -> ArrayView:
    return ArrayView(
        0, make_geometry(0, array.dtype, array.shape, None, device=HOST, read_only=False, library=_STAND_IN)
    )


def _peek_other(value: object) -> tuple[object, object]:
    return value, type(value)


_DIRECT: list[tuple[str, str, _Peek, Callable[[Any], ArrayView]]] = [
    ("torch", "Tensor", tensors.peek, tensors.view),
    ("cupy", "ndarray", _peek_cupy, _view_cupy),
    ("numpy", "ndarray", _peek_numpy, _view_numpy),
]


def register(kind: type, peek: _Peek, view: Callable[[Any], ArrayView]) -> None:
    """Read the arrays of one more class directly."""
    _DIRECT.append((kind.__module__, kind.__name__, peek, view))


def _direct_readers(kind: type) -> tuple[_Peek, Callable[[Any], ArrayView]] | None:
    for module, name, peek, read in _DIRECT:
        base = getattr(sys.modules.get(module), name, None)
        if isinstance(base, type) and issubclass(kind, base):
            return peek, read
    return None


class _Peekers(dict[type, _Peek]):
    def __missing__(self, kind: type) -> _Peek:
        readers = _direct_readers(kind)
        # A masked array must not share the key of a plain one.
        peek = readers[0] if readers and not hasattr(kind, "mask") and not tensors.is_fake(kind) else _peek_other
        if len(self) < 256:
            self[kind] = peek
        return peek


# `PEEK[type(value)](value)` is an array's pointer and key, or any other value and its type.
PEEK = _Peekers()


def is_direct(value: object) -> bool:
    """Return whether a value is an array whose `PEEK` key describes it."""
    return _direct_readers(type(value)) is not None


def uses_dlpack(value: object) -> bool:
    """Return whether `view` reads a value through DLPack, and so needs the stream of the launch."""
    return not is_direct(value) and exports_dlpack(value)


def view(value: Any, stream: int = 0) -> ArrayView | None:
    """Read an array, or return None if the value is not one. Raises BadArray."""
    if readers := _direct_readers(type(value)):
        return readers[1](value)
    if isinstance(value, ArrayLike):
        return _view_stand_in(value)
    if isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise BadArray("is being traced by JAX, and has no memory yet", "launch through kt.jax.cutile_call")
    if exports_dlpack(value):
        return dlpack.view(value, stream)
    return array_interface.view(value)
