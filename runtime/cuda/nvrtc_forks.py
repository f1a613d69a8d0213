"""NVRTC in a child that was forked while another thread was inside it.

That thread's mutexes stay locked in the child, and a fork cannot wait out a compilation. So a new process compiles.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from kt._core import forks
from kt._core.errors import SetupError
from kt.runtime import timeout
from kt.runtime.cuda import nvrtc_builds

_Function = TypeVar("_Function", bound=Callable[..., Any])

_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_MARK = b"\0answer\0"  # whatever Python's start-up files print comes before it

_threads_inside: set[int] = set()
_is_jammed = False


@forks.in_child
def _notice_threads() -> None:
    global _is_jammed
    if _threads_inside:
        _is_jammed = True
        atexit.register(timeout.skip_destructors)


def safe_after_fork(function: _Function) -> _Function:
    """Mark a function that enters NVRTC. Its arguments, its result and its errors must pickle."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if _is_jammed:
            return _in_new_process(call, arguments)
        _threads_inside.add(threading.get_ident())
        try:
            return function(*arguments)
        finally:
            _threads_inside.discard(threading.get_ident())

    return cast(_Function, call)


def _in_new_process(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    import pickle
    import subprocess

    command, pipe = [sys.executable, "-c", _SERVE, *map(str, sys.path)], subprocess.PIPE
    environment = os.environ | {"KT_NVRTC": nvrtc_builds.chosen().library}
    try:
        with forks.brief:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
    except OSError as error:
        raise _failure(str(error)) from None
    with process, timeout.stoppable(process.kill):
        answer, complaints = process.communicate(pickle.dumps((function, arguments)))
    if process.returncode:
        raise _failure(complaints.decode(errors="replace").strip() or f"its status was {process.returncode}")
    if isinstance(outcome := pickle.loads(answer.partition(_MARK)[2]), Exception):
        raise outcome
    return outcome


def _failure(reason: str) -> SetupError:
    return SetupError(
        f"this process was forked while NVRTC was at work, so it needs a new one to compile, which failed: {reason}",
        help='start processes with the "spawn" method',
    )


def serve() -> None:
    """Make one call for the process that started this one."""
    import pickle

    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        outcome = function(*arguments)
    except Exception as error:
        outcome = error
    sys.stdout.buffer.write(_MARK + pickle.dumps(outcome))
