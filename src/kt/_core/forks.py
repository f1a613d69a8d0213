"""What keeps both processes going when one thread forks while another is inside kt.

The child has only the thread that forked, so whatever the others had begun stays half done in it for ever.

| Work | Lasts | At a fork |
|---|---|---|
| Importing the compiler | A second, once | The fork waits for it, since half a module cannot be mended |
| Starting a process, loading a library, a launch on the CPU | A moment | The fork waits for its `postponing_lock` |
| Translating, building, waiting for the cache | Any time | Its module renews its state `in_child` |
"""

from __future__ import annotations

import _imp
import logging  # noqa: F401 (its handler of forks takes a lock that imports need, so it must run after this module's)
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[[], None])

_IMPORT_PATIENCE_SECONDS = 20  # the import may be waiting for one that the forking thread has begun
_POLL_SECONDS = 0.001

_locks: list[threading.RLock] = []
_forking = threading.local()  # `releases` undoes what this thread's fork has taken


def postponing_lock() -> threading.RLock:
    """Return a new lock that no fork happens under. Its holder must not wait for another such lock."""
    _locks.append(lock := threading.RLock())
    return lock


brief = postponing_lock()  # for any step that takes a moment, and that must not be left half done


def in_child(renew: _Function) -> _Function:
    """Have a function called in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)
    return renew


def _before() -> None:
    _forking.releases, modules = [], len(sys.modules)
    give_up = time.monotonic() + _IMPORT_PATIENCE_SECONDS
    while not _take_locks() and time.monotonic() < give_up:
        _release()
        time.sleep(_POLL_SECONDS)
    if len(sys.modules) != modules:
        _excuse_late_handlers()


def _take_locks() -> bool:
    """Return whether it is safe to fork now."""
    locks = _locks[:]
    for lock in locks:
        lock.acquire()
        _forking.releases.append(lock.release)
    if not _stacks_in_kt():
        return True
    _imp.acquire_lock()  # so that no import begins between here and the fork
    _forking.releases.append(_imp.release_lock)
    return locks == _locks and not any(map(_is_importing, _stacks_in_kt()))


def _release() -> None:
    releases = getattr(_forking, "releases", [])
    while releases:
        releases.pop()()


def _stacks_in_kt() -> list[list[FrameType]]:
    """Return the frames of each other thread that is inside kt, from its first one of kt's inward."""
    stacks = []
    frame: FrameType | None
    for thread, frame in sys._current_frames().items():
        frames: list[FrameType] = []
        while frame is not None and thread != threading.get_ident():
            frames.append(frame)
            frame = frame.f_back
        while frames and _package(frames[-1]) != "kt":
            frames.pop()
        stacks += [frames[::-1]] if frames else []
    return stacks


def _is_importing(frames: list[FrameType]) -> bool:
    # filelock's own handler of forks can make its import wait for this very fork. The child then does without it.
    waiter = next(frame for frame in reversed(frames) if _package(frame) != "threading")
    if waiter is not frames[-1] and _package(waiter) == "filelock":
        return False
    in_importlib = any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames)
    return in_importlib or frames[0].f_code.co_name == "<module>"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _excuse_late_handlers() -> None:
    """A module that came during the wait, such as filelock, will undo in its handler what it had no turn to do.

    That fails and does no harm, but Python would print it. The handler that is registered here runs after theirs.
    """
    hooks: list[Any] = [sys.unraisablehook]
    sys.unraisablehook = lambda failure: None

    def restore() -> None:
        if hooks:
            sys.unraisablehook = hooks.pop()

    os.register_at_fork(after_in_parent=restore, after_in_child=restore)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_release)
