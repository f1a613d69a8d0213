"""Writes a command's results and errors, in colour where a person is reading."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TextIO

from kt._errors import Error, TileError
from kt.cli.status import UsageError

_BOLD_RED, _BOLD_CYAN, _RESET = "\x1b[1;31m", "\x1b[1;36m", "\x1b[0m"
_ERROR_STYLES = {r"\berror:|(?<= )\^+$": _BOLD_RED, r"\bnote:|^help:": _BOLD_CYAN}


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def print_code(text: str, lexer: str) -> None:
    """Write to standard output. `lexer` is a Pygments name."""
    if _wants_colour(sys.stdout):
        import pygments
        from pygments.formatters import TerminalFormatter
        from pygments.lexers import get_lexer_by_name

        text = pygments.highlight(text, get_lexer_by_name(lexer, stripnl=False), TerminalFormatter())
    sys.stdout.write(text)


def write_file(path: Path, text: str, *, is_python: bool = False) -> None:
    """Write a file, creating its folders as needed."""
    if path.suffix == ".py" and not is_python:
        raise UsageError(f"-o would write generated code to the Python file {path}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def print_error(error: Error) -> None:
    """Write to standard error, with paths relative to the working directory."""
    text = str(error) if isinstance(error, TileError) and error.loc else f"kt: error: {error}"
    text = re.sub(f"^{re.escape(os.getcwd() + os.sep)}", "", text, flags=re.MULTILINE)
    if _wants_colour(sys.stderr):
        for pattern, style in _ERROR_STYLES.items():
            text = re.sub(pattern, rf"{style}\g<0>{_RESET}", text, flags=re.MULTILINE)
    print(text, file=sys.stderr)
