"""Read an array through `__cuda_array_interface__`, versions 0 to 3."""

from __future__ import annotations

import operator
from typing import Any

from kt.runtime.array_view import ANY_GPU, ArrayView, BadArray, Library, element_dtype, make_geometry, require_memory
from kt.runtime.cuda import driver

_LIBRARY = Library("__cuda_array_interface__")
_NEWEST_VERSION = 3


def view(array: object) -> ArrayView | None:
    """Read an array, or return None if the object has no such interface."""
    try:
        interface = getattr(array, "__cuda_array_interface__", None)
    except Exception as error:  # the producer's own code
        raise BadArray(f"cannot be exported through __cuda_array_interface__: {error}") from error
    if interface is None:
        return None
    try:
        return _read(array, interface)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BadArray(f"has a malformed __cuda_array_interface__: {error!r}") from None


def _read(array: object, interface: Any) -> ArrayView:
    if (version := interface.get("version", 0)) > _NEWEST_VERSION:
        raise BadArray(f"has version {version} of __cuda_array_interface__, but kt reads up to {_NEWEST_VERSION}")
    if interface.get("mask") is not None:
        raise BadArray("is a masked array, whose mask a kernel would not see")
    (pointer, read_only), strides = interface["data"], interface.get("strides")
    pointer = _address(pointer or 0)  # before version 2, an empty array's could be None
    if (stream := interface.get("stream")) is not None and (stream := _address(stream)) == 0:
        raise BadArray("names stream 0 in its __cuda_array_interface__, which the protocol forbids as ambiguous")
    geometry = make_geometry(
        pointer,
        element_dtype(_numpy_dtype(interface)),
        tuple(map(operator.index, interface["shape"])),
        None if strides is None else tuple(map(operator.index, strides)),
        device=ANY_GPU,
        read_only=bool(read_only),
        library=_LIBRARY,
    )
    require_memory(pointer, geometry)
    if not geometry.is_empty:
        geometry = geometry._replace(device=driver.device_holding(pointer))
    return ArrayView(pointer, geometry, array, stream)


def _address(value: Any) -> int:
    if not 0 <= (address := operator.index(value)) < 2**64:
        raise ValueError(f"{value} is no address")
    return address


def _numpy_dtype(interface: Any) -> Any:
    import numpy

    dtype = numpy.dtype(interface["typestr"])
    if dtype.kind == "V" and any(field[0] for field in interface.get("descr") or ()):
        record = numpy.lib.format.descr_to_dtype(list(interface["descr"]))
        if record.itemsize != dtype.itemsize:
            raise ValueError(f"its descr has {record.itemsize} bytes, and its typestr {dtype.itemsize}")
        return record
    return dtype
