"""Room for the transpiler's recursion, which follows the user's nesting and inlined calls."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from kt._core import forks
from kt._core.errors import CompileError, TileRecursionError

T = TypeVar("T")

_FRAMES = 60_000
_STACK_BYTES = 255 << 20  # address space: only what is used takes memory. Windows allows just under 256 MiB.
_lock = threading.Lock()  # both limits belong to the whole process
_outer_frames: int | None = None  # the program's own limit, while it is raised
_working = threading.local()  # `process` is set on the deep stack's thread, and on the one that waits for it


@forks.in_child
def _renew() -> None:
    global _lock
    _lock = threading.Lock()
    with contextlib.suppress(RecursionError):  # the user's code has forked from deep inside the transpiler
        _restore_limit()


def _restore_limit() -> None:
    global _outer_frames
    if _outer_frames is not None:
        sys.setrecursionlimit(_outer_frames)
    _outer_frames = None


def refuse_nesting() -> None:
    """Raise an error in Python that the transpiler is running, which would wait for the transpiler for ever."""
    if getattr(_working, "process", None) == os.getpid():
        raise CompileError(
            "a kernel cannot be compiled by Python that runs while another is being compiled",
            help="launch it beforehand, and let this kernel read the result from a global",
        )


def on_deep_stack(work: Callable[[], T]) -> T:
    """Return `work()`, computed on a thread whose stack is deep enough for anything that the front end accepts."""
    global _outer_frames
    outcome: Future[T] = Future()

    def run() -> None:
        _working.process = os.getpid()
        try:
            outcome.set_result(work())
        except RecursionError:
            outcome.set_exception(TileRecursionError("the kernel nests its calls and expressions too deeply"))
        except BaseException as error:
            outcome.set_exception(error)

    with _lock:
        _outer_frames = sys.getrecursionlimit()
        try:
            sys.setrecursionlimit(max(_outer_frames, _FRAMES))
            _working.process = os.getpid()  # for its handlers of signals
            _started(run).join()
        finally:
            _working.process = None
            _restore_limit()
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
