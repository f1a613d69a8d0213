"""Which stream a launch goes on, and which others it must be ordered with."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from kt._core.errors import LaunchError
from kt.runtime.array_view import ArrayView

_LEGACY = (0, 1)  # two spellings of the default stream


def handle_of(stream: Any) -> int:
    """Return the handle of a PyTorch, CuPy, Numba, cuda.core or cuda.bindings stream, or of an integer."""
    handle: object
    if type(stream) is int:
        handle = stream
    elif (handle := getattr(stream, "cuda_stream", None)) is None:
        if protocol := getattr(stream, "__cuda_stream__", None):
            match protocol() if callable(protocol) else protocol:
                case (0, described):  # the protocol's version, and the handle
                    handle = described
        elif type(stream).__name__ in ("CUstream", "cudaStream_t"):
            handle = int(stream)
        else:
            handle = getattr(stream, "ptr", None)
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise LaunchError(
            f"the stream is {stream!r}, which is not a CUDA stream",
            help="pass a PyTorch or CuPy stream, an integer handle, or None for the arrays' current stream",
        )
    return handle


def choose(views: Iterable[ArrayView], given: int | None) -> tuple[int, tuple[int, ...]]:
    """Return the stream to launch on, and the other streams on which the arrays may be in use.

    A caller who names a stream has taken charge of the libraries' current ones, but not of the stream in a
    `__cuda_array_interface__`, which every consumer must respect.
    """
    current, producers = [], []
    for view in views:
        geometry = view.geometry
        if view.producer_stream is not None:
            producers.append(view.producer_stream)
        elif given is None and geometry.device >= 0 and geometry.library.current_stream:
            current.append(geometry.library.current_stream(geometry.device))
    wanted = [0 if stream in _LEGACY else stream for stream in ([] if given is None else [given]) + current + producers]
    chosen, *others = dict.fromkeys(wanted or [0])
    return chosen, tuple(others)
