"""Read an array through DLPack, and export one.

A capsule that is read is never consumed. It is kept for as long as the view is, and its own destructor then
releases the tensor.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

from kt._core import dtypes
from kt.runtime.array_view import ANY_GPU, HOST, ArrayView, BadArray, Geometry, Library, make_geometry, require_memory
from kt.runtime.cuda import driver

_LIBRARY = Library("DLPack")
_CPU, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13  # DLDeviceType
_READ_ONLY, _COPIED = 1, 2  # the flags of a versioned tensor
_LEGACY_STREAM = 1  # DLPack forbids 0
_DTYPE_NAMES = {
    0: "int{}",
    1: "uint{}",
    2: "float{}",
    4: "bfloat{}",
    5: "complex{}",
    6: "bool_",
    10: "float8_e4m3fn",
    12: "float8_e5m2",
    14: "float8_e8m0fnu",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Private prototypes: setting `argtypes` on ctypes.pythonapi's own functions would change them for every library.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def view(array: Any, stream: int) -> ArrayView:
    """Export an array. Its producer makes `stream` wait until the contents are ready."""
    try:
        device_type, ordinal = map(int, array.__dlpack_device__())
        if device_type not in (_CPU, _CUDA, _PINNED, _MANAGED):
            raise BadArray(f"is on a device of DLPack type {device_type}, which is neither the host nor a CUDA GPU")
        device = HOST if device_type in (_CPU, _PINNED) else ordinal
        ordering = {} if device == HOST else {"stream": stream or _LEGACY_STREAM}
        try:
            capsule = array.__dlpack__(max_version=(1, 0), **ordering)
        except TypeError:  # a producer from before version 1
            capsule = array.__dlpack__(**ordering)
        tensor, flags = _open(capsule)
    except BadArray:
        raise
    except Exception as error:  # the standard asks for BufferError, but producers raise what they like
        raise BadArray(f"cannot be exported through DLPack: {error}") from error

    if flags & _COPIED and device != HOST:
        raise BadArray("is exported as a copy, which would be freed while the kernel runs", "copy it yourself")
    # JAX's arrays are immutable, but its capsules are unversioned and so cannot say it. XLA's buffers can.
    kind = type(array)
    is_immutable = kind.__module__.partition(".")[0] in ("jax", "jaxlib") and kind.__name__ != "Buffer"
    read_only = is_immutable or bool(flags & (_READ_ONLY | _COPIED))  # a write to a copy would be lost

    dtype = dtypes.BY_NAME.get(_DTYPE_NAMES.get(tensor.code, "").format(tensor.bits))
    if dtype is None or dtype.bitwidth != tensor.bits or tensor.lanes != 1:
        raise BadArray(f"has a dtype that kt lacks (DLPack code {tensor.code}, {tensor.lanes} x {tensor.bits} bits)")
    pointer = tensor.data + tensor.byte_offset if tensor.data else 0
    shape = [tensor.shape[axis] for axis in range(tensor.ndim)]
    strides = [tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim)] if tensor.strides else None
    geometry = make_geometry(pointer, dtype, shape, strides, device=device, read_only=read_only, library=_LIBRARY)
    require_memory(pointer, geometry)
    if device_type == _MANAGED:  # whose `device_id` is always 0
        geometry = geometry._replace(device=ANY_GPU if geometry.is_empty else driver.device_holding(pointer))
    return ArrayView(pointer, geometry, (array, capsule))


def _open(capsule: object) -> tuple[_Tensor, int]:
    """Return the tensor in a capsule, and its flags."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, name)), 0
    if name != b"dltensor_versioned":
        raise BadArray(f"exported a capsule named {name!r}, which is not an unused DLPack tensor")
    versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, name))
    if versioned.major != 1:
        raise BadArray(f"uses DLPack version {versioned.major}, but kt reads version 1")
    return versioned.tensor, versioned.flags


def device_of(array: Geometry) -> tuple[int, int]:
    return (_CPU, 0) if array.device == HOST else (_CUDA, array.device)


def export(array: ArrayView, *, versioned: bool) -> object:
    """Return a capsule that keeps the view's owner alive.

    A consumer may release it from any thread, even during shutdown, where a deleter written in Python would not be
    safe. So NumPy makes the capsule, for integers on the host that it never reads, and the true facts are filled in.
    """
    import numpy

    geometry, dtype = array.geometry, array.geometry.dtype
    code = next((code for code, name in _DTYPE_NAMES.items() if name.format(dtype.bitwidth) == dtype.name), None)
    if code is None:
        raise BufferError(f"kt cannot export an array of {dtype} through DLPack")
    interface = {
        "version": 3,
        "data": (array.pointer, False),
        "typestr": numpy.dtype(f"u{dtype.itemsize}" if dtype.itemsize <= 8 else "c16").str,
        "shape": geometry.shape,
        "strides": tuple(stride * dtype.itemsize for stride in geometry.strides),
    }
    disguised: Any = numpy.asarray(SimpleNamespace(__array_interface__=interface, owner=array.owner))
    try:
        capsule = disguised.__dlpack__(max_version=(1, 0) if versioned else None)
    except TypeError:  # NumPy before 2.1
        capsule = disguised.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.code = code
    tensor.device_type, tensor.device_id = device_of(geometry)
    return capsule
