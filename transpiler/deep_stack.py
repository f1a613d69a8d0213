"""Room for the transpiler: for its recursion, which follows the user's nesting and inlined calls, and its objects."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from kt._core import forks
from kt._core.errors import CompileError, TileRecursionError

T = TypeVar("T")

_FRAMES = 60_000
_STACK_BYTES = 255 << 20  # address space: only what is used takes memory. Windows allows just under 256 MiB.
_YOUNG_OBJECTS = 100_000  # between collections, which find little: modules, syntax trees and IR all live on

# These limits belong to the whole process. The transpiler is pure Python, so threads lose nothing by taking turns.
_lock = threading.Lock()
_outer: tuple[int, int] | None = None  # the program's own frames and young objects, while they are raised
_working = threading.local()  # `process` is set on the thread that holds the lock, and on its deep stack's


@forks.in_child
def _renew() -> None:
    global _lock
    _lock = threading.Lock()
    with contextlib.suppress(RecursionError):  # the user's code has forked from deep inside the transpiler
        _restore_limits()


def _restore_limits() -> None:
    global _outer
    if _outer is not None:
        frames, young_objects = _outer
        gc.set_threshold(young_objects)
        sys.setrecursionlimit(frames)
    _outer = None


@contextlib.contextmanager
def raised_limits() -> Iterator[None]:
    """Take a turn at the transpiler. A thread that is inside one is refused, since it would wait for itself."""
    global _outer
    if getattr(_working, "process", None) == os.getpid():
        raise CompileError(
            "a kernel cannot be compiled by Python that runs while another is being compiled",
            help="launch it beforehand, and let this kernel read the result from a global",
        )
    with _lock:
        frames, young_objects = _outer = sys.getrecursionlimit(), gc.get_threshold()[0]
        try:
            _working.process = os.getpid()
            sys.setrecursionlimit(max(frames, _FRAMES))
            gc.set_threshold(young_objects and max(young_objects, _YOUNG_OBJECTS))  # 0 means that it is off
            yield
        finally:
            _working.process = None
            _restore_limits()


def on_deep_stack(work: Callable[[], T]) -> T:
    """Return `work()`, computed on a thread whose stack is deep enough for anything that the front end accepts."""
    outcome: Future[T] = Future()

    def run() -> None:
        _working.process = os.getpid()
        try:
            outcome.set_result(work())
        except RecursionError:
            outcome.set_exception(TileRecursionError("the kernel nests its calls and expressions too deeply"))
        except BaseException as error:
            outcome.set_exception(error)

    with raised_limits():
        _started(run).join()
    return outcome.result()


def _started(run: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=run, name="kt transpiler", daemon=True)
    with forks.brief:
        stack_bytes = threading.stack_size(_STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(stack_bytes)
    return thread
