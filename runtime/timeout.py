"""A limit on the time that one compilation may take.

A compilation runs on a thread of its own, so its caller can give up at the limit or at Ctrl-C. The compiler is then
told to stop. The host's is killed; NVRTC looks at a flag between its passes, and one of those can take long.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kt._core.errors import HintError, Location, TileCompilerTimeoutError

_EXIT_PATIENCE_SECONDS = 1.0

_limit_seconds: float = 300


@contextmanager
def compiler_timeout(timeout_sec: float) -> Iterator[None]:
    """Make each run of NVRTC or of the host's compiler raise `TileCompilerTimeoutError` if it takes longer than this.

    The limit holds for every thread. It is 300 seconds otherwise, and `math.inf` lifts it.
    """
    global _limit_seconds
    if not isinstance(timeout_sec, int | float) or not timeout_sec > 0:
        raise HintError(f"compiler_timeout takes a positive number of seconds, but got {timeout_sec!r}")
    outer, _limit_seconds = _limit_seconds, timeout_sec
    try:
        yield
    finally:
        _limit_seconds = outer


class _Compilation(threading.Thread):
    def __init__(self, build: Callable[[], bytes], name: str) -> None:
        super().__init__(name=f"kt compiling {name}", daemon=True)
        self._build = build
        self.outcome: bytes | BaseException = b""
        self.finished = threading.Event()  # an interrupted `join` would take the thread for dead
        self.is_cancelled = False
        self.stops: list[Callable[[], object]] = []

    def run(self) -> None:
        try:
            self.outcome = self._build()
        except BaseException as error:
            self.outcome = error
        self.finished.set()

    def cancel(self) -> None:
        self.is_cancelled = True
        for stop in self.stops[:]:
            stop()


def limited(build: Callable[[], bytes], name: str, location: Location | None = None) -> bytes:
    """Return what `build` does, unless the limit passes first."""
    if isinstance(threading.current_thread(), _Compilation):
        return build()
    seconds, compilation = _limit_seconds, _Compilation(build, name)
    try:
        compilation.start()
    except RuntimeError:  # the interpreter is exiting, or the system has no threads left
        return build()
    try:
        in_time = compilation.finished.wait(min(seconds, threading.TIMEOUT_MAX))
    finally:
        compilation.cancel()
    if not in_time:
        raise TileCompilerTimeoutError(
            f"compiling `{name}` took more than {seconds} s",
            location,
            help="use smaller tiles, unroll less, or allow longer by `with kt.compiler_timeout(seconds):`",
        )
    compilation.join()
    if isinstance(compilation.outcome, BaseException):
        raise compilation.outcome
    return compilation.outcome


@contextmanager
def stoppable(stop: Callable[[], object]) -> Iterator[None]:
    """Have `stop` called, from any thread and maybe twice, if this thread's compilation is given up meanwhile."""
    compilation = threading.current_thread()
    if not isinstance(compilation, _Compilation):
        yield
        return
    compilation.stops.append(stop)
    try:
        if compilation.is_cancelled:
            stop()
        yield
    finally:
        compilation.stops.remove(stop)
    if compilation.is_cancelled:
        raise TileCompilerTimeoutError("nobody waits for this compilation")  # so its failure leaves no files behind


@atexit.register
def _leave_compilations() -> None:
    running = [thread for thread in threading.enumerate() if isinstance(thread, _Compilation)]
    for compilation in running:
        compilation.cancel()
    if os.name == "posix" and not all(each.finished.wait(_EXIT_PATIENCE_SECONDS) for each in running):
        skip_destructors()


def skip_destructors() -> None:
    """Destroying NVRTC's static objects in the middle of its work would crash the process as it exits.

    With `_exit` as the C library's first exit handler, Python ends as usual and the status is kept, but no C++
    destructor runs.
    """
    with suppress(AttributeError):  # only glibc has `on_exit`, and NVRTC needs glibc
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)
