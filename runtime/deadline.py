"""A limit on the time that one compilation may take."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kt._errors import HintError, TileCompilerTimeoutError

_limit_seconds: float | None = None


@contextmanager
def compiler_timeout(timeout_sec: float) -> Iterator[None]:
    """Make each run of NVRTC or of the host's compiler raise `TileCompilerTimeoutError` if it takes longer than this.

    The limit holds for every thread. NVRTC cannot be interrupted, so a late one runs on unseen until it ends.
    """
    global _limit_seconds
    if not isinstance(timeout_sec, int | float) or not timeout_sec > 0:
        raise HintError(f"compiler_timeout takes a positive number of seconds, but got {timeout_sec!r}")
    outer, _limit_seconds = _limit_seconds, None if math.isinf(timeout_sec) else timeout_sec
    try:
        yield
    finally:
        _limit_seconds = outer


def limited(build: Callable[[], bytes], kernel_name: str) -> bytes:
    """Return what `build` does, unless the limit passes first."""
    if (seconds := _limit_seconds) is None:
        return build()
    outcome: list[bytes | BaseException] = []

    def work() -> None:
        try:
            outcome.append(build())
        except BaseException as error:
            outcome.append(error)

    # Not a daemon: unloading NVRTC at exit while it is at work would crash the process.
    worker = threading.Thread(target=work, name=f"kt compiling {kernel_name}")
    worker.start()
    worker.join(min(seconds, threading.TIMEOUT_MAX))
    if not outcome:
        raise TileCompilerTimeoutError(
            f"compiling `{kernel_name}` took more than {seconds} s", help="use smaller tiles, or a longer timeout"
        )
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]
