"""Temporary folders, for the compilers that read and write files."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from kt._core import forks
from kt._core.errors import SetupError


@contextlib.contextmanager
def folder_with(texts: Mapping[str, str]) -> Iterator[str]:
    """Yield a new folder that holds each text at its relative path, and delete it afterwards."""
    with contextlib.ExitStack() as stack:
        try:
            with forks.brief:  # `tempfile` has a lock
                folder = tempfile.mkdtemp(prefix="kt-")  # a `TemporaryDirectory` is deleted when a forked child exits
            stack.callback(_delete, folder, os.getpid())
            for name, text in texts.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode(errors="surrogateescape"))
        except OSError as error:
            raise unusable(error.strerror) from None
        yield folder


def _delete(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def unusable(reason: str | None) -> SetupError:
    return SetupError(f"cannot write to {described()}: {reason}", help="set TMPDIR to a writable folder that has room")


def described() -> str:
    """If `tempfile` has found no folder at all, its own error lists those that it tried."""
    return f"the temporary folder {tempfile.tempdir}" if tempfile.tempdir else "a temporary folder"
