"""A copy of an array, on the host or on a GPU, that tells whether the array has been edited since."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from kt._core.contents import as_buffer, is_plain_tensor, is_tensor, loaded

_MAX_TENSOR_BYTES = 1 << 16  # on a GPU. Beyond that, as for a model's weights, their version counters must do


class Copy:
    def __init__(self, array: Any, read: Callable[[Any], object], size_bytes: int) -> None:
        self._array, self._read, self._value, self.size_bytes = array, read, read(array), size_bytes

    def changed(self) -> bool:
        try:
            return self._read(self._array) != self._value
        except Exception:  # it has been closed or released
            return True


class _DeviceCopy(Copy):
    """Reading a GPU's memory would spoil the capture of a graph, so the elements wait until that is over."""

    def __init__(self, array: Any, size_bytes: int) -> None:
        super().__init__(array, _outline, size_bytes)
        self._elements = _elements(array) if size_bytes and not _is_capturing() else None

    def changed(self) -> bool:
        if super().changed():
            return True
        return bool(self.size_bytes) and not _is_capturing() and _elements(self._array) != self._elements


def copies_of(arrays: Sequence[Any]) -> list[Copy]:
    tensors = {id(each): each.nbytes for each in arrays if _is_dense_cuda_tensor(each)}
    readable = tensors if sum(tensors.values()) <= _MAX_TENSOR_BYTES else {}

    def copy(array: Any) -> Copy:
        if buffer := as_buffer(array):
            return Copy(array, buffer.read, buffer.size_bytes)
        return _DeviceCopy(array, readable.get(id(array), 0) if is_tensor(array) else array.nbytes)

    return [copy(each) for each in arrays]


def _is_dense_cuda_tensor(array: Any) -> bool:
    return is_plain_tensor(array) and array.is_cuda and _is_strided(array) and not array.is_quantized


def _is_strided(tensor: Any) -> bool:
    return tensor.layout is sys.modules["torch"].strided and not tensor.is_nested


def _outline(array: Any) -> object:
    """What can be seen without waiting for the GPU."""
    if not is_tensor(array):
        return array.shape, array.dtype
    version = None if array.is_inference() else array._version
    address = array.data_ptr() if _is_dense_cuda_tensor(array) else None
    return version, address, array.dtype, array.device, array.shape if _is_strided(array) else None


def _elements(array: Any) -> object:
    if not is_tensor(array):
        return (array.get() if isinstance(array, loaded("cupy", "ndarray")) else array.numpy()).tobytes()
    if not array.untyped_storage().nbytes():  # it has been freed
        return b""
    buffer = as_buffer(on_host := array.detach().cpu())
    return buffer and buffer.read(on_host)


def _is_capturing() -> bool:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return True
    stream = cupy.cuda.get_current_stream() if cupy else None
    return bool(stream and stream.ptr and stream.is_capturing())
