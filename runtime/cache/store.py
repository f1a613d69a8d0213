"""The disk cache: byte strings under digests of their inputs.

An entry is one file, `kt-<digest>.<kind>`: the line `kt cache 1`, a checksum of its name and content, and the content.
One that is damaged, has another version or cannot be decoded is a miss. No fault of the disk ever reaches the caller.

A warm start only reads, so what changes the directory is in `cache_files` and `cache_locks`, imported at need.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import stat
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kt._core import forks
from kt._core.errors import SetupError
from kt.runtime import settings

_Decoded = TypeVar("_Decoded")

# Raise the number when the layout of the file, or of any kind's content, changes. It is part of every digest too, so
# that two releases can share a directory without replacing each other's entries.
_VERSION = b"kt cache 1\n"
_CHECKSUM_BYTES = 32
_CHUNK_BYTES = 1 << 16
_TOUCH_AFTER_SECONDS = 3600
_MAX_IN_MEMORY = 1024
_SOURCE_SUFFIXES = (".py", ".j2", ".cuh", ".h", ".cpp")
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)  # opening a pipe would wait
_IN_MEMORY_ONLY = "so new kernels are kept in memory only"

_in_memory: dict[tuple[Path | None, str], bytes] = {}  # the entries that could not be written
_warned: set[Path | None] = set()


def digest(*parts: str | bytes) -> str:
    """Return a key for a sequence of strings."""
    state = hashlib.sha256(_VERSION)
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little") + data)
    return state.hexdigest()


@functools.cache
def sources_digest(package: str, *, but: tuple[str, ...] = ()) -> str:
    """Return a digest of the source files of one of kt's packages, wherever and whenever it was installed.

    Its folders count too, `but` for those named.
    """
    # Every process does this before its first launch, so it makes as few system calls as it can.
    parts: list[str | bytes] = []

    def visit(folder: str, prefix: str) -> None:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith((".", "__pycache__")):  # such as an editor's lock, which may be a broken link
                continue
            if entry.name.endswith(_SOURCE_SUFFIXES):
                parts.extend((prefix + entry.name, _read(entry.path)))
            elif prefix + entry.name not in but and entry.is_dir():
                visit(entry.path, f"{prefix}{entry.name}/")

    visit(__import__(package, fromlist=["__name__"]).__path__[0], "")
    return digest(*parts)


def _read(path: str) -> bytes:
    descriptor = os.open(path, _READING)
    try:
        return b"".join(iter(lambda: os.read(descriptor, _CHUNK_BYTES), b""))
    finally:
        os.close(descriptor)


def _as_it_is(content: bytes) -> Any:
    return content


def get(kind: str, key: str, decode: Callable[[bytes], _Decoded] = _as_it_is) -> _Decoded | None:
    """Return what `decode` makes of an entry; or None if the entry is absent or damaged, or `decode` raises."""
    name = _name(kind, key)
    content = _in_memory.get((settings.cache_dir(), name))
    if content is None and (content := _load(name)) is None:
        return None
    try:
        return decode(content)
    except Exception:
        return None


def put(kind: str, key: str, content: bytes) -> None:
    """Publish an entry, or keep it in memory if the directory cannot take it."""
    from kt.runtime.cache import files

    name = _name(kind, key)
    if (directory := _directory_to_write()) is not None:
        try:
            files.publish(directory / name, _header(name, content) + content)
        except FileNotFoundError:
            pass  # the cache was cleared meanwhile, which is no fault
        except OSError as error:
            _warn_once(f"cannot be written ({error.strerror}), {_IN_MEMORY_ONLY}")
        else:
            _in_memory.pop((directory, name), None)
            return
    if len(_in_memory) >= _MAX_IN_MEMORY:
        _in_memory.clear()
    _in_memory[settings.cache_dir(), name] = content


def get_or_make(
    kind: str, key: str, make: Callable[[], bytes], decode: Callable[[bytes], _Decoded] = _as_it_is
) -> _Decoded:
    """Return an entry, making it if need be. Of the threads and processes that miss it together, one makes it."""
    if (found := get(kind, key, decode)) is not None:
        return found
    what = f"the {kind} binary {key[:12]}"
    refuse_if_cache_only(what)
    with lock(kind, key):
        if (found := get(kind, key, decode)) is not None:
            return found
        announce(f"building {what}")
        content = make()
        put(kind, key, content)
    return decode(content)


def refuse_if_cache_only(what: str) -> None:
    if settings.cache_only():
        raise SetupError(
            f"the cache at {settings.cache_dir()} lacks {what}, and KT_CACHE_ONLY forbids compiling it",
            help="fill the cache by `kernel.compile(...)` for such arguments and this GPU's `arch`, "
            "with the same kt, Python and NVRTC as here",
        )


def announce(work: str) -> None:
    """Tell the logger `kt` of work that the cache could not save."""
    logging.getLogger("kt").info("%s", work)


@contextlib.contextmanager
def lock(kind: str, key: str, patience_seconds: float = 60) -> Iterator[None]:
    """Keep others from making the same entry. It only saves work, so where locks fail or stall, go on without."""
    from kt.runtime.cache import locks

    directory = _directory_to_write()
    with locks.locked(directory / _name(kind, key), patience_seconds) if directory else contextlib.nullcontext():
        yield


def save_for_reading(key: str, suffix: str, text: str) -> Path | None:
    """Write a plain file that an error message can point to. Return None if there is nowhere to put it."""
    import tempfile

    from kt.runtime.cache import files

    data = text.encode(errors="backslashreplace")
    if (directory := _directory_to_write()) is not None:
        path = directory / _name(suffix.removeprefix("."), key)
        with contextlib.suppress(OSError):
            files.publish(path, data)
            path.stat()  # a small enough cap evicts it at once
            return path
    with contextlib.suppress(OSError), forks.brief:  # `tempfile` has a lock
        with tempfile.NamedTemporaryFile(prefix="kt-", suffix=suffix, delete=False) as file:
            file.write(data)
        return Path(file.name)
    return None


class Usage(NamedTuple):
    directory: Path | None
    entries: int
    size_bytes: int
    limit_bytes: int


def usage() -> Usage:
    """Describe the cache directory."""
    from kt.runtime.cache import files

    directory = settings.cache_dir()
    sizes = [file.size_bytes for file in files.listed(directory)] if directory else []
    return Usage(directory, len(sizes), sum(sizes), settings.cache_limit_bytes())


def clear() -> None:
    """Delete every entry."""
    from kt.runtime.cache import files

    _in_memory.clear()
    if directory := settings.cache_dir():
        files.clear(directory)


def is_usable() -> bool:
    """Return whether the directory is trusted, and exists or can be made."""
    return (_directory() if settings.cache_only() else _directory_to_write()) is not None


def _name(kind: str, key: str) -> str:
    return f"kt-{key}.{kind}"


def _header(name: str, content: bytes) -> bytes:
    return _VERSION + bytes.fromhex(digest(name, content))


def _load(name: str) -> bytes | None:
    if (directory := _directory()) is None:
        return None
    try:
        with open(directory / name, "rb", opener=lambda path, _: os.open(path, _READING)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return None
            header, content = file.read(len(_VERSION) + _CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if not _is_trusted(status):  # it may date from a time when the directory was open to all
        _warn_once("holds entries that other users can write, which are ignored as KT_CACHE_SHARED=1 is not set")
        return None
    if header != _header(name, content):
        return None
    if time.time() - status.st_mtime > _TOUCH_AFTER_SECONDS and not settings.cache_only():
        with contextlib.suppress(OSError):
            os.utime(directory / name)  # eviction goes by this time
    return content


def _directory() -> Path | None:
    """Return the cache directory, or None if there is none yet or it cannot be trusted."""
    if (directory := settings.cache_dir()) is None:
        return None
    try:
        status = os.stat(directory)
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode) and not _is_trusted(status):
        _warn_once(f"can be written by other users and KT_CACHE_SHARED=1 is not set, {_IN_MEMORY_ONLY}")
        return None
    return directory


def _directory_to_write() -> Path | None:
    """Do `_directory`, but create it if need be. KT_CACHE_ONLY forbids all writing."""
    if settings.cache_only():
        return None
    if (directory := settings.cache_dir()) is None:
        _warn_once(f"has no home directory to live in, {_IN_MEMORY_ONLY}")
        return None
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
    except OSError as error:
        _warn_once(f"cannot be created ({error.strerror}), {_IN_MEMORY_ONLY}")
        return None
    return _directory()


def _is_trusted(status: os.stat_result) -> bool:
    """Entries are code that this process will run. A group counts as others unless it is the user's private one."""
    if sys.platform == "win32" or settings.cache_is_shared():
        return True
    group_writes = status.st_mode & stat.S_IWGRP and not status.st_gid == os.getegid() == os.geteuid()
    return status.st_uid in (0, os.geteuid()) and not (status.st_mode & stat.S_IWOTH or group_writes)


def _warn_once(problem: str) -> None:
    directory = settings.cache_dir()
    if directory not in _warned:
        _warned.add(directory)
        warnings.warn(
            f"kt's cache{f' at {directory}' if directory else ''} {problem}. "
            "Set KT_CACHE_DIR to a private, writable directory.",
            RuntimeWarning,
            stacklevel=2,
        )
