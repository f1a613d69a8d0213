"""Recognise arrays, and read them: PyTorch, CuPy and NumPy directly, and the rest through the two protocols.

No library is imported here before one of its arrays is passed. A fact that a reader takes from an array needs a guard
in `kt._launch.guards` too, or a launch that repeats would not see it change.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from kt._core.abi import exports_dlpack
from kt._core.dtypes import DType, as_dtype
from kt._core.errors import LaunchError
from kt.runtime.array_view import ANY_GPU, HOST, ArrayView, BadArray, Library, element_dtype, make_geometry
from kt.runtime.arrays import array_interface, dlpack, tensors

NUMPY = Library("NumPy")
_STAND_IN = Library("ArrayLike")

_Reader = Callable[[Any], ArrayView]


class ArrayLike:
    """Stands for a contiguous, aligned array in `emit`, `compile` and `max_resident_blocks`, which need no memory."""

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

    def stride(self, axis: int | None = None) -> Any:
        """Return the strides in elements, or one of them, as Triton's heuristics and descriptors ask of a tensor."""
        strides = _view_stand_in(self).geometry.strides
        return strides if axis is None else strides[axis]

    def numel(self) -> int:
        """Return the number of elements."""
        return math.prod(self.shape)

    def data_ptr(self) -> int:
        """Return zero, which is an aligned address."""
        return 0

    def __repr__(self) -> str:
        return f"ArrayLike({self.dtype}, {self.shape})"


# CuPy


@functools.cache
def _cupy_library() -> Library:
    current = sys.modules["cupy"].cuda.get_current_stream
    return Library("CuPy", lambda ordinal: current(ordinal).ptr)


def _view_cupy(array: Any) -> ArrayView:
    pointer, dtype = array.data.ptr, element_dtype(array.dtype)
    device = array.data.device_id if array.data.device_id >= 0 else ANY_GPU
    geometry = make_geometry(
        pointer, dtype, array.shape, array.strides, device=device, read_only=False, library=_cupy_library()
    )
    return ArrayView(pointer, geometry, array)


# NumPy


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


# By the module and the name of a class.
_DIRECT: dict[tuple[str, str], _Reader] = {
    ("torch", "Tensor"): tensors.view,
    ("cupy", "ndarray"): _view_cupy,
    ("numpy", "ndarray"): _view_numpy,
}


def register(kind: type, view: _Reader) -> None:
    """Read the arrays of one more class directly."""
    _DIRECT[kind.__module__, kind.__name__] = view


def _direct_base(kind: type) -> tuple[str, str] | None:
    for module, name in tuple(_DIRECT):
        base = getattr(sys.modules.get(module), name, None)
        if isinstance(base, type) and issubclass(kind, base):
            return module, name
    return None


def direct_library(kind: type) -> str | None:
    """Return the package that owns a class of arrays, if they are read directly."""
    return base[0].partition(".")[0] if (base := _direct_base(kind)) else None


def uses_dlpack(value: object) -> bool:
    """Return whether `view` reads a value through DLPack, and so needs the stream of the launch."""
    return not _direct_base(type(value)) and exports_dlpack(value)


def view(value: Any, stream: int = 0) -> ArrayView | None:
    """Read an array, or return None if the value is not one. Raises BadArray."""
    if base := _direct_base(type(value)):
        return _DIRECT[base](value)
    if isinstance(value, ArrayLike):
        return _view_stand_in(value)
    if isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise BadArray("is being traced by JAX, and has no memory yet", "launch through kt.jax.cutile_call")
    if exports_dlpack(value):
        return dlpack.view(value, stream)
    return array_interface.view(value)
