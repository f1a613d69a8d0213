"""Changes the cache's directory, beside other processes that may read, write or delete there, or die at any moment.

| File | Lasts |
|---|---|
| `kt-<digest>.<kind>` | Until it is evicted |
| `kt-<digest>.<kind>.<random>.tmp` | While the entry is written; a rename then makes it appear whole |
| `kt-<digest>.<kind>.lock` | While the entry is made |

A process that is killed leaves the last two behind, and a later one sweeps them up.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from kt.runtime import settings

_OWN_NAME = re.compile(r"kt-[0-9a-f]{64}\.[\w.]+")  # kt deletes nothing else, whatever directory it is pointed at
_PASSING_SUFFIXES = (".tmp", ".lock")
_ABANDONED_AFTER_SECONDS = 3600

_bytes_until_trim: dict[Path, int] = {}


class File(NamedTuple):
    last_used: float
    size_bytes: int
    path: str


def publish(path: Path, data: bytes) -> None:
    """Make a file appear whole or not at all, and then make room for it. Whatever the umask, others cannot write it."""
    scratch = f"{path}.{os.urandom(8).hex()}.tmp"
    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            file.write(data)
        os.replace(scratch, path)
    except BaseException:
        delete(scratch)
        raise
    _trim(path.parent, len(data))


def listed(directory: Path) -> list[File]:
    """Return kt's files, the least recently used first."""
    found = []
    with contextlib.suppress(OSError), os.scandir(directory) as listing:
        for entry in listing:
            with contextlib.suppress(OSError):  # another process has just evicted it
                if _OWN_NAME.fullmatch(entry.name) and not entry.is_dir():
                    status = entry.stat()
                    found.append(File(status.st_mtime, status.st_size, entry.path))
    return sorted(found)


def clear(directory: Path) -> None:
    for file in listed(directory):
        delete(file.path)


def _trim(directory: Path, added_bytes: int) -> None:
    """Sweep up and evict. Looks at a process's first write, and again after each sixteenth of the cap."""
    _bytes_until_trim[directory] = _bytes_until_trim.get(directory, 0) - added_bytes
    if _bytes_until_trim[directory] > 0:
        return
    limit = settings.cache_limit_bytes()
    _bytes_until_trim[directory] = limit // 16
    kept, long_ago = [], time.time() - _ABANDONED_AFTER_SECONDS
    for file in listed(directory):
        if file.path.endswith(_PASSING_SUFFIXES) and file.last_used < long_ago:
            delete(file.path)
        elif file.size_bytes:  # deleting a lock would free nothing
            kept.append(file)
    excess = sum(file.size_bytes for file in kept) - (limit - limit // 16)
    for file in kept:
        if excess <= 0:
            break
        delete(file.path)
        excess -= file.size_bytes


def delete(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
