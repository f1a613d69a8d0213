"""What a container or a buffer holds at this moment, in a form that a later look can be compared with."""

from __future__ import annotations

import collections
import ctypes
import gc
import io
import sys
import weakref
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

CONTAINERS: tuple[Any, ...] = (list, set, collections.deque, collections.OrderedDict, dict)


class Buffer(NamedTuple):
    read: Callable[[Any], tuple[object, ...]]  # returns the bytes, and then all that gives them a meaning
    size_bytes: int


def members_of(owner: Any) -> tuple[Any, ...]:
    """Return a container's items, with a dict's keys before its values, and run no method of a subclass.

    Of any other object, return what the garbage collector sees in it, in an order that its use does not change.
    """
    for kind in CONTAINERS:
        if isinstance(owner, kind):
            return (*kind.keys(owner), *kind.values(owner)) if isinstance(owner, dict) else tuple(kind.__iter__(owner))
    if isinstance(owner, loaded("numpy", "ndarray")):
        return tuple(sys.modules["numpy"].asarray(owner).ravel().tolist())
    if isinstance(owner, weakref.ref):
        return (weakref.ref.__call__(owner),)
    return tuple(sorted(gc.get_referents(owner), key=id))


def as_buffer(value: Any) -> Buffer | None:
    """Return how to read an array or a buffer on the host, or None if the value is neither."""
    if isinstance(value, loaded("numpy", "ndarray")):
        return Buffer(_read_array if type(value) is loaded("numpy", "ndarray") else _read_derived_array, value.nbytes)
    if isinstance(value, loaded("numpy", "generic")):  # a record is a view of its array, and other scalars are fixed
        return Buffer(_read_array, value.nbytes) if value.dtype.kind == "V" else None
    if is_tensor(value):
        return Buffer(_read_tensor, value.nbytes) if _is_dense_on_host(value) else None
    if isinstance(value, io.StringIO | io.BytesIO):
        return None if value.closed else Buffer(_read_stream, len(value.getvalue()))
    try:
        with memoryview(value) as view:
            return None if isinstance(value, bytes) else Buffer(_read_memory, view.nbytes)
    except (TypeError, ValueError, BufferError):
        return None


def loaded(module: str, name: str) -> Any:
    """Return a library's class for `isinstance`, or no class if the library has not been imported."""
    return getattr(sys.modules.get(module), name, ())


def is_tensor(value: object) -> bool:
    return isinstance(value, loaded("torch", "Tensor"))


def is_plain_tensor(value: object) -> bool:
    """Any other subclass can compute its shape, pointer or elements in Python."""
    return type(value) is loaded("torch", "Tensor") or type(value) is loaded("torch.nn", "Parameter")


def _read_array(array: Any) -> tuple[object, ...]:
    return array.tobytes(), array.shape, array.strides, array.dtype, array.flags.num


def _read_derived_array(array: Any) -> tuple[object, ...]:
    return _read_array(sys.modules["numpy"].asarray(array))


def _read_stream(stream: io.StringIO | io.BytesIO) -> tuple[object, ...]:
    content = stream.getvalue()
    return (content if isinstance(content, bytes) else content.encode(errors="surrogatepass"),)


def _read_memory(buffer: Any) -> tuple[object, ...]:
    with memoryview(buffer) as view:  # while a view lives, a bytearray cannot grow
        return view.tobytes(), view.shape, view.format


def _is_dense_on_host(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return is_plain_tensor(tensor) and tensor.is_cpu and is_dense


def _read_tensor(tensor: Any) -> tuple[object, ...]:
    """Its version counter would miss an edit through `.data` or through NumPy, so this reads the memory."""
    shape, strides, width = tensor.shape, tensor.stride(), tensor.element_size()
    is_whole = tensor.is_contiguous() or 0 in shape
    span = tensor.numel() if is_whole else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    if tensor.untyped_storage().nbytes() < (tensor.storage_offset() + span) * width:  # it has been freed
        content = b""
    else:
        dense = tensor if is_whole else tensor.detach().contiguous()
        content = bytes((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())) if span else b""
    return content, shape, strides, tensor.dtype, tensor.requires_grad, tensor.is_conj(), tensor.is_neg()


def is_kts(value: object) -> bool:
    """Return whether a module or function is part of kt, whose sources are in every key and are never rebound."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] == "kt"
    return isinstance(value, FunctionType) and is_kts(sys.modules.get(value.__globals__.get("__name__", "")))
