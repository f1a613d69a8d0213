"""The disk cache: byte strings under digests of their inputs.

An entry is one file, `<digest>.<kind>`, that starts with a checksum of its name and content. It appears by an atomic
rename, and one that fails its checksum is a miss. No fault of the disk ever reaches the caller.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kt._errors import SetupError
from kt.runtime import settings

_CHECKSUM_BYTES = 32
_CHUNK_BYTES = 1 << 16
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.[\w.]+")  # kt deletes nothing else, whatever directory it is pointed at
_LOCK_PATIENCE_SECONDS = 300
_TOUCH_AFTER_SECONDS = 3600
_MOST_IN_MEMORY = 1024
_SOURCE_SUFFIXES = (".py", ".j2", ".cuh", ".h", ".cpp", ".S")

_in_memory: dict[tuple[Path | None, str], bytes] = {}  # the entries that could not be written
_warned: set[Path | None] = set()
_bytes_until_trim: dict[Path, int] = {}


def digest(*parts: str | bytes) -> str:
    """Return a key for a sequence of strings."""
    state = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little") + data)
    return state.hexdigest()


@functools.cache
def sources_digest(package: str, *, recursive: bool = True) -> str:
    """Return a digest of the source files of one of kt's packages, wherever and whenever it was installed."""
    # Every process does this before its first launch, so it makes as few system calls as it can.
    parts: list[str | bytes] = []

    def visit(folder: str, prefix: str) -> None:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith(_SOURCE_SUFFIXES):
                parts.extend((prefix + entry.name, _read(entry.path)))
            elif recursive and entry.name != "__pycache__" and entry.is_dir():
                visit(entry.path, f"{prefix}{entry.name}/")

    visit(__import__(package, fromlist=["__name__"]).__path__[0], "")
    return digest(*parts)


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        return b"".join(iter(lambda: os.read(descriptor, _CHUNK_BYTES), b""))
    finally:
        os.close(descriptor)


def get(kind: str, key: str) -> bytes | None:
    """Return an entry, or None if it is absent or damaged."""
    name = f"{key}.{kind}"
    if (held := _in_memory.get((settings.cache_dir(), name))) is not None:
        return held
    if (directory := _directory()) is None:
        return None
    try:
        with open(directory / name, "rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
            age = time.time() - os.fstat(file.fileno()).st_mtime
    except OSError:
        return None
    if checksum != _checksum(name, content):
        return None
    if age > _TOUCH_AFTER_SECONDS and not settings.cache_only():
        with contextlib.suppress(OSError):
            os.utime(directory / name)  # eviction goes by this time
    return content


def put(kind: str, key: str, content: bytes) -> None:
    """Publish an entry, or keep it in memory if the directory cannot take it."""
    name = f"{key}.{kind}"
    if (directory := _directory()) is not None:
        try:
            _write_atomically(directory / name, _checksum(name, content) + content)
        except OSError as error:
            _warn_once(f"cannot be written ({error.strerror})")
        else:
            _in_memory.pop((directory, name), None)
            _trim(directory, len(content))
            return
    if len(_in_memory) >= _MOST_IN_MEMORY:
        _in_memory.clear()
    _in_memory[settings.cache_dir(), name] = content


def get_or_make(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """Return an entry, making it if need be. Of the threads and processes that miss it together, one makes it."""
    if (content := get(kind, key)) is None:
        what = f"the {kind} binary {key[:12]}"
        refuse_if_cache_only(what)
        with lock(kind, key):
            if (content := get(kind, key)) is None:
                announce(f"building {what}")
                content = make()
                put(kind, key, content)
    return content


def refuse_if_cache_only(what: str) -> None:
    if settings.cache_only():
        raise SetupError(
            f"the cache at {settings.cache_dir()} lacks {what}, and KT_CACHE_ONLY forbids compiling it",
            help="fill the cache by `kernel.compile(...)` for such arguments and this GPU's `arch`, "
            "with the same kt, Python and NVRTC as here",
        )


def announce(work: str) -> None:
    """Tell the logger `kt` of work that the cache could not save."""
    import logging

    logging.getLogger("kt").info("%s", work)


@contextlib.contextmanager
def lock(kind: str, key: str) -> Iterator[None]:
    """Keep others from making the same entry. It only saves work, so where locks fail or stall, go on without."""
    directory = _directory()
    with contextlib.ExitStack() as stack:
        if directory is not None and sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                (directory / "locks").mkdir(exist_ok=True)
                # Keys share 256 files a kind, which never need deleting. The system unlocks one when its holder dies.
                file = stack.enter_context(open(directory / "locks" / f"{key[:2]}.{kind}", "ab"))
                deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
                while time.monotonic() < deadline:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        time.sleep(0.01)
                    else:
                        stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # closing would not do after a fork
                        break
        yield


def save_for_reading(key: str, suffix: str, text: str) -> Path | None:
    """Write a plain file that an error message can point to. Return None if there is nowhere to put it."""
    import tempfile

    data = text.encode(errors="backslashreplace")
    if (directory := _directory()) is not None:
        with contextlib.suppress(OSError):
            _write_atomically(directory / f"{key}{suffix}", data)
            return directory / f"{key}{suffix}"
    with contextlib.suppress(OSError), tempfile.NamedTemporaryFile(prefix="kt-", suffix=suffix, delete=False) as file:
        file.write(data)
        return Path(file.name)
    return None


@dataclass(frozen=True)
class Usage:
    directory: Path | None
    entries: int
    size_bytes: int
    limit_bytes: int


def usage() -> Usage:
    """Describe the cache directory."""
    entries = _entries(settings.cache_dir())
    return Usage(settings.cache_dir(), len(entries), sum(size for _, size, _ in entries), settings.cache_limit_bytes())


def clear() -> None:
    """Delete every entry."""
    _in_memory.clear()
    for _, _, path in _entries(settings.cache_dir()):
        with contextlib.suppress(OSError):
            os.unlink(path)


def is_usable() -> bool:
    """Return whether the directory exists or can be made, and is trusted."""
    return _directory() is not None


def _directory() -> Path | None:
    """Return the cache directory, created if need be, or None if it cannot be had or cannot be trusted."""
    directory = settings.cache_dir()
    if directory is None:
        _warn_once("has no home directory to live in")
        return None
    try:
        if not directory.is_dir():
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except OSError as error:
        _warn_once(f"cannot be created ({error.strerror})")
        return None
    if sys.platform != "win32" and not settings.cache_is_shared():
        # Entries are code that this process will run. A group counts as others unless it is the user's private one.
        group_writes = status.st_mode & 0o020 and not status.st_gid == os.getegid() == os.geteuid()
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o002 or group_writes:
            _warn_once("can be written by other users, and KT_CACHE_SHARED=1 is not set")
            return None
    return directory


def _warn_once(problem: str) -> None:
    directory = settings.cache_dir()
    if directory not in _warned:
        _warned.add(directory)
        warnings.warn(
            f"kt's cache{f' at {directory}' if directory else ''} {problem}, so new kernels are kept in memory only. "
            "Set KT_CACHE_DIR to a private, writable directory.",
            RuntimeWarning,
            stacklevel=2,
        )


def _checksum(name: str, content: bytes) -> bytes:
    return bytes.fromhex(digest(name, content))


def _write_atomically(path: Path, data: bytes) -> None:
    scratch = path.with_name(f"{path.name}.{os.urandom(8).hex()}.tmp")
    try:
        scratch.write_bytes(data)
        os.replace(scratch, path)
    except OSError:
        with contextlib.suppress(OSError):
            scratch.unlink()
        raise


def _entries(directory: Path | None) -> list[tuple[float, int, str]]:
    """Return the time, size and path of each entry, oldest first."""
    found = []
    if directory is not None:
        with contextlib.suppress(OSError), os.scandir(directory) as listing:
            for entry in listing:
                if _ENTRY_NAME.fullmatch(entry.name):
                    with contextlib.suppress(OSError):  # another process has just evicted it
                        status = entry.stat()
                        found.append((status.st_mtime, status.st_size, entry.path))
    return sorted(found)


def _trim(directory: Path, added_bytes: int) -> None:
    """Evict the least recently used entries. Looks at a process's first write, and after each sixteenth of the cap."""
    _bytes_until_trim[directory] = _bytes_until_trim.get(directory, 0) - added_bytes
    if _bytes_until_trim[directory] > 0:
        return
    limit = settings.cache_limit_bytes()
    _bytes_until_trim[directory] = limit // 16
    entries = _entries(directory)
    excess = sum(size for _, size, _ in entries) - (limit - limit // 16)
    for _, size, path in entries:
        if excess <= 0:
            break
        with contextlib.suppress(OSError):
            os.unlink(path)
        excess -= size
