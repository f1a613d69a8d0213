"""Jinja templates, and the C++ headers that generated code includes.

`include/` holds the headers that the GPU gets. `host/` shadows the primitive ones, `kt/ptx/*.cuh`, with twins that call
the CPU back end's model of the machine.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING

from kt._core import forks
from kt._core.errors import TileInternalError

if TYPE_CHECKING:
    import jinja2

ROOT = Path(__file__).parent

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]+"(kt/[\w/]+\.\w+)".*\n?', re.MULTILINE)
_PRAGMA_ONCE = "#pragma once\n"
_LEADING_COMMENT = re.compile(r"(?:[ \t]*//.*\n)*")


def render(name: str, context: object) -> str:
    """Render the template `name`, which sees `context` as `spec`."""
    environment = _environment()
    with forks.brief:  # Jinja's caches have locks
        return environment.get_template(name).render(spec=context)


def headers(source: str, *, host: bool = False) -> dict[str, str]:
    """Return the text of each kt header that `source` needs, by name. A header follows those that it includes."""
    found: dict[str, str] = {}
    seen: set[str] = set()

    def visit(names: list[str]) -> None:
        for name in names:
            if name not in seen:
                seen.add(name)
                visit(_included_by(name, host))
                found[name] = _header(name, host)

    visit(_INCLUDE.findall(source))
    return found


def standalone(source: str, *, host: bool = False) -> str:
    """Return `source` as one translation unit: its leading comment, then its headers, then the rest of it."""
    comment = _LEADING_COMMENT.findall(source)[0]
    parts = [comment]
    for name, text in headers(source, host=host).items():
        parts.append(f"// ---- {name}\n{_without_includes(text.replace(_PRAGMA_ONCE, ''))}")
    rule = "// ---- End of kt's headers\n\n" if len(parts) > 1 else ""
    parts.append(rule + _without_includes(source[len(comment) :]))
    return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def guard(name: str) -> str:
    """Return the macro that says that a header has been included."""
    return re.sub(r"\W", "_", name).upper() + "_"


def guarded(name: str, text: str) -> str:
    """Replace `#pragma once` by a guard, which also knows the copies of the header that lie beside exports."""
    end = f"\n#endif  // {guard(name)}\n" * text.count(_PRAGMA_ONCE)
    return text.replace(_PRAGMA_ONCE, f"#ifndef {guard(name)}\n#define {guard(name)}\n") + end


def _without_includes(text: str) -> str:
    return re.sub(r"\n\n\n+", "\n\n", _INCLUDE.sub("", text)).strip("\n")


@functools.cache
def _included_by(name: str, host: bool) -> list[str]:
    return _INCLUDE.findall(_header(name, host))


@functools.cache
def _header(name: str, host: bool) -> str:
    for folder in ("host", "include") if host else ("include",):
        path = ROOT / folder / name
        if path.is_file():
            return path.read_text(encoding="utf-8")
    from kt.templates._wgmma import parse_header_name  # which a warm start does not need

    if instruction := parse_header_name(name):
        return render("host/wgmma.cuh.j2" if host else "wgmma.cuh.j2", instruction)
    raise TileInternalError(f"kt has no header named {name}")


@functools.cache
def _environment() -> jinja2.Environment:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
