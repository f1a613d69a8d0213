"""Writes the files that commands make."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from kt._core.errors import Error
from kt._core.files import write_whole
from kt.cli.status import UsageError


def path_of(text: str) -> Path:
    """A shell leaves the `~` in `--output=~/gen` as it is."""
    return Path(os.path.expanduser(text))


def read_file(path: Path) -> str | None:
    """Return what an earlier run may have written. Any line ends read alike, since git may have changed them."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None
    except OSError:
        return None


def spare_hand_written(path: Path, mark: str, *, help: str) -> None:
    """For a name that kt chose: refuse it if a file is there that lacks the mark of a generated one."""
    if (present := read_file(path)) and mark not in present:
        raise Error(f"{path} exists, and kt did not write it", help=help)


def write_files(texts: Mapping[Path, str]) -> None:
    """Write all of the files or none, creating their folders as needed. Their bytes are the same on every system."""
    for path in texts:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except FileExistsError as error:
            raise Error(f"cannot write {path}: {error.filename} is not a folder") from None
        except OSError as error:
            raise Error(f"cannot write {path}: {error.strerror}") from None
    write_whole({str(path): text.encode(errors="surrogateescape") for path, text in texts.items()})


def spare_python(path: Path) -> None:
    """For a path from the command line, where it is easy to put the kernel's own file by mistake."""
    if path.suffix.lower() == ".py":
        raise UsageError(f"this would write generated text to the Python file {path}")


def write_generated(path: Path, text: str) -> None:
    spare_python(path)
    write_files({path: text})
