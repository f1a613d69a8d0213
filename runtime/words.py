"""Watch words in the memory of other code's objects, where asking those objects would slow every launch.

| Watched | Asking takes |
|---|---|
| A tensor's storage and offset, and the storage's address and size | Five calls into PyTorch |
| A function's code | A call of each audit hook, and `filelock` installs one |

No layout is assumed. The words are found in a sample, by their values, and are watched only if they follow a change.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from kt.runtime.snippets import Snippet

_WORD_BYTES = ctypes.sizeof(ctypes.c_size_t)
_MOST_WORDS = 24  # a search reads no further than the last word that it wants


def _view(address: int, span: range) -> Any:
    return memoryview((ctypes.c_char * len(span)).from_address(address + span.start)).cast("B")


def _find(address: int, values: Callable[[], list[int]], change: Callable[[], object]) -> range | None:
    """Return the bytes of an object that hold these values, both before and after a change that alters each."""

    def places() -> list[int]:
        words = (ctypes.c_size_t * _MOST_WORDS).from_address(address)
        return [operator.indexOf(words, value) for value in values()]

    try:
        before = places()
        change()
        return range(min(before) * _WORD_BYTES, (max(before) + 1) * _WORD_BYTES) if places() == before else None
    except ValueError:
        return None


@functools.cache
def _code_span() -> range | None:
    if sys.implementation.name != "cpython":  # where alone `id` is an address
        return None
    sample = FunctionType(_view.__code__, {})
    return _find(id(sample), lambda: [id(sample.__code__)], lambda: setattr(sample, "__code__", _find.__code__))


def require_code(snippet: Snippet, function: FunctionType, code: object) -> None:
    """Add the test that a function has this code."""
    if span := _code_span():
        snippet.name((function, code))  # keeps both where they are
        snippet.require("{} == {}", bytearray(ctypes.c_size_t(id(code))), _view(id(function), span))
    else:
        snippet.require("{}.__code__ is {}", function, code)


@functools.cache
def _tensor_spans() -> tuple[range, range] | None:
    """Return the bytes to watch in a tensor, and in its storage."""
    torch = sys.modules["torch"]
    storage, other = (torch.UntypedStorage(54321, device="cpu") for _ in range(2))
    sample = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage, 1234, (7,))
    in_tensor = _find(
        sample._cdata,
        lambda: [sample.untyped_storage()._cdata, sample.storage_offset()],
        lambda: sample.set_(other, 4321, (7,)),
    )
    in_storage = _find(storage._cdata, lambda: [storage.data_ptr(), len(storage)], lambda: storage.resize_(12345))
    return (in_tensor, in_storage) if in_tensor and in_storage else None


class Tensors:
    """While `then == now`, some tensors lie where they did, in storages as large. This keeps none of them alive.

    So `now` may be read only once each tensor's `_cdata`, its address, has been seen to be what it was.
    """

    __slots__ = ("_storages", "now", "then")

    def __init__(self, tensors: Sequence[Any]) -> None:
        self.then: list[bytearray] = []
        self.now: list[Any] | None = None
        if spans := _tensor_spans():
            # A weak reference keeps a storage's own words readable, and its address from being used again.
            weak = sys.modules["torch"].multiprocessing.reductions.StorageWeakRef
            self._storages = [weak(tensor.untyped_storage()) for tensor in tensors]
            self.now = [_view(tensor._cdata, spans[0]) for tensor in tensors]
            self.now += [_view(storage.cdata, spans[1]) for storage in self._storages]
            self.then = list(map(bytearray, self.now))
