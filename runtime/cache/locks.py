"""The locks by which one of the threads and processes that miss an entry makes it. A warm start needs none."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from kt._core import forks
from kt.runtime.cache import files

_POLL_SECONDS = 0.01

_wanted: list[str] = []  # the locks that this process's threads hold or wait for
_inherited: set[str] = set()  # those of its parent at the fork: the parent may in turn be waiting for this process
_filelock: ModuleType | None = None
_can_lock = True


@forks.in_child
def _notice_threads() -> None:
    global _can_lock
    if _wanted and _filelock is None:  # the thread that was importing it is gone
        _can_lock = False
    _inherited.update(_wanted)


@contextlib.contextmanager
def locked(path: Path, patience_seconds: float) -> Iterator[None]:
    """Hold the lock of an entry, or go on without if it cannot be had in time. It is released if its holder dies."""
    name, owner, lock = f"{path}.lock", os.getpid(), None
    _wanted.append(name)
    try:
        if _can_lock and name not in _inherited:
            lock = _acquired(name, patience_seconds)
        yield
    finally:
        _wanted.remove(name)
        if lock is not None and os.getpid() == owner:
            files.delete(name)  # first, so that whoever has it open meanwhile sees that it is no longer the lock
            with contextlib.suppress(OSError):
                lock.release()


def _acquired(name: str, patience_seconds: float) -> Any:
    global _filelock
    _filelock = importlib.import_module("filelock")
    try:
        lock = _filelock.FileLock(name, fallback_to_soft=False)  # a soft lock would outlive its holder
        lock.acquire(patience_seconds, _POLL_SECONDS)
    except TimeoutError:
        return None
    except OSError:  # as on a file system that has no locks
        files.delete(name)
        return None
    return lock
