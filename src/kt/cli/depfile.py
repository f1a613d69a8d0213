"""A rule in make's syntax, which tells a build tool when to export again."""

from __future__ import annotations

import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from kt._core.errors import Error


def rule(target: Path, inputs: Iterable[Path]) -> str:
    """Return the rule that `target` depends on `inputs`, and on the Python files that have been imported."""
    spelt = sorted({_spell(path) for path in (*inputs, *_python_files())})
    return " \\\n  ".join([f"{_spell(target)}:", *spelt]) + "\n"


def _python_files() -> Iterator[Path]:
    """Yield the file of each imported module, but for Python's own and those of installed packages other than kt."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    for name, module in list(sys.modules.items()):
        filename = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(filename, str) and (path := Path(filename)).is_file():
            if name.partition(".")[0] == "kt" or not any(map(path.is_relative_to, installed)):
                yield path


def _spell(path: Path) -> str:
    path = path.absolute()
    text = path.as_posix().removeprefix(path.drive)
    if unspeakable := re.search(r"[\\\n\r\t;]", text):  # make, ninja and CMake agree on no escape for these
        raise Error(f"a depfile cannot name {str(path)!r}, which has {unspeakable[0]!r} in it", help="rename it")
    return path.drive + re.sub("[ #:]", r"\\\g<0>", text).replace("$", "$$")
