"""Writes to standard output and standard error, in colour where a person is reading."""

from __future__ import annotations

import os
import re
import sys
from typing import TextIO

from kt._core.errors import Error, TileError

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


def print_error(error: Error) -> None:
    """Write to standard error, with paths relative to the working directory."""
    text = str(error) if isinstance(error, TileError) and error.loc else f"kt: error: {error}"
    text = re.sub(f"^{re.escape(os.getcwd() + os.sep)}", "", text, flags=re.MULTILINE)
    if _wants_colour(sys.stderr):
        for pattern, style in _ERROR_STYLES.items():
            text = re.sub(pattern, rf"{style}\g<0>{_RESET}", text, flags=re.MULTILINE)
    print(text, file=sys.stderr)
