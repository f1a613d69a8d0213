"""Whether a user's C++ or PTX can wait for another kernel, or signal to one. Any doubt counts as yes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from kt._core.abi import Foreign

_ORDERING_PTX = re.compile(r"\b(griddepcontrol|fence|membar|call)\b|\.(acquire|release|acq_rel|relaxed|volatile)\b")
# All that the language itself has for it: PTX, volatile accesses, and the built-in fences, atomics and waits.
_ORDERING_CPP = re.compile(r"\b_*(asm|volatile|threadfence\w*|nv_atomic\w*|nvvm\w*|ld(cv|cg)|cudaGrid\w*)_*\b|##")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include\b[ \t]*(?:["<]([^">\n]*)[">])?', re.MULTILINE)
_COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')""", re.DOTALL)
_PLAIN_HEADERS = re.compile(
    r"c?(assert|float|limits|math|stddef|stdint|stdio|stdlib|string)(\.h)?|algorithm|array|type_traits|utility"
    r"|cuda_(bf16|fp16|fp8|runtime)\.h"
)


def ptx_may_order_memory(instructions: str) -> bool:
    return _ORDERING_PTX.search(instructions) is not None


def cpp_may_order_memory(source: Foreign) -> bool:
    """Read the user's own files. A library's header, such as one of CUB's, may do anything."""
    seen: set[str] = set()

    def in_text(text: str, folders: Iterable[str]) -> bool:
        code = _COMMENT_OR_LITERAL.sub(lambda found: found[1] or " ", text)
        return bool(_ORDERING_CPP.search(code)) or any(in_header(name, folders) for name in _INCLUDE.findall(code))

    def in_header(name: str, folders: Iterable[str]) -> bool:
        paths = [os.path.join(folder, name) for folder in (*folders, *source.include_dirs)]
        found = [path for path in paths if os.path.isfile(path)]
        return any(map(in_file, found)) if found else not _PLAIN_HEADERS.fullmatch(name)

    def in_file(path: str) -> bool:
        if os.path.realpath(path) in seen:
            return False
        seen.add(os.path.realpath(path))
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                text = file.read()
        except OSError:  # the compiler will say so, if it needs the file
            return True
        return in_text(text, [os.path.dirname(path)])

    return in_text(source.preamble, ()) or any(map(in_file, source.link))
