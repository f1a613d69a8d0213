"""Writes the files that a user asked for, whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator, Mapping

from kt._core.errors import Error

_DESCRIPTOR_FOLDER = re.compile(r"/dev/fd|/proc/.+/fd")


def write_whole(contents: Mapping[str, bytes]) -> None:
    """Write each file beside its place, and only then rename them all, in order. A failed write changes nothing.

    A symbolic link is followed, and a file that is replaced hands on its permissions. What is not an ordinary file,
    such as /dev/stdout, is written directly.
    """
    drafts: dict[str, tuple[str, str]] = {}  # by the path as given: the draft, and the file that it is to replace

    def rename_all(*, resumed: bool) -> None:
        for path, (draft, target) in drafts.items():
            if not resumed or os.path.exists(draft):
                with _naming(path):
                    os.replace(draft, target)

    try:
        for path, content in contents.items():
            with _naming(path):
                old = _status(path)
                if path.endswith(os.sep) or (old and (not stat.S_ISREG(old.st_mode) or _is_descriptor(path))):
                    with open(path, "wb") as stream:
                        stream.write(content)
                    continue
                if old and not os.access(path, os.W_OK):
                    raise OSError(errno.EACCES, os.strerror(errno.EACCES))
                target = os.path.realpath(path)
                draft = os.path.join(os.path.dirname(target), f".kt-{os.urandom(8).hex()}.tmp")
                drafts[path] = draft, target
                _write_draft(draft, content, old)
        try:
            rename_all(resumed=False)
        except KeyboardInterrupt:  # a new header must not stay beside an old source
            rename_all(resumed=True)
            raise
    finally:
        for draft, _ in drafts.values():
            with contextlib.suppress(OSError):
                os.unlink(draft)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _write_draft(draft: str, content: bytes, old: os.stat_result | None) -> None:
    with open(draft, "xb") as file:
        if old and os.name == "posix":
            for owners in ((-1, old.st_gid), (old.st_uid, -1)):
                with contextlib.suppress(OSError):  # only root gives a file away
                    os.fchown(file.fileno(), *owners)
            with contextlib.suppress(OSError):  # some file systems have no permissions
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # a network's disk may not say until now that it is full


def _is_descriptor(path: str) -> bool:
    """Whether a path leads to a file that is open, whose holder would never see one that took its name."""
    folder = os.path.realpath(os.path.dirname(path))
    if _DESCRIPTOR_FOLDER.fullmatch(folder):
        return True
    return os.path.islink(path) and _is_descriptor(os.path.join(folder, os.readlink(path)))


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_draft = error.errno == errno.EACCES and error.filename not in (None, path)
        help = "kt writes a new file and renames it, so the folder must be writable too" if is_draft else None
        raise Error(f"cannot write {path}: {error.strerror}", help=help) from None
