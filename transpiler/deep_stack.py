"""Room for the transpiler's recursion, which follows the user's nesting and inlined calls."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from kt._errors import TileRecursionError

T = TypeVar("T")

_FRAMES = 60_000
_STACK_BYTES = 255 << 20  # address space: only what is used takes memory. Windows allows just under 256 MiB.
_lock = threading.Lock()  # both limits belong to the whole process


def on_deep_stack(work: Callable[[], T]) -> T:
    """Return `work()`, computed on a thread whose stack is deep enough for anything that the front end accepts."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except RecursionError:
            outcome.set_exception(TileRecursionError("the kernel nests its calls and expressions too deeply"))
        except BaseException as error:
            outcome.set_exception(error)

    with _lock:
        frames, stack_bytes = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
        try:
            sys.setrecursionlimit(max(frames, _FRAMES))
            thread = threading.Thread(target=run, name="kt transpiler", daemon=True)
            thread.start()
            thread.join()
        finally:
            threading.stack_size(stack_bytes)
            sys.setrecursionlimit(frames)
    return outcome.result()
