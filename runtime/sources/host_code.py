"""Takes host code out of a CUDA file, since NVRTC compiles none.

NVRTC itself says what must go. A declaration in which it finds an error is host code, unless it is marked for the
device; that one is blanked, with its line breaks kept, and the file is compiled again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_INERT = re.compile(
    r"""//(?:\\\n|[^\n])* | /\*.*?\*/ | R"(\w*)\(.*?\)\1" | "(?:\\.|[^"\\\n])*" | (?<!\w)'(?:\\.|[^'\\\n])+'
    | ^[ \t]*\#(?:\\\n|[^\n])*""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_DIRECTIVE = re.compile(r"(^[ \t]*#(?:\\\n|[^\n])*)", re.MULTILINE)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\n|[^\n])*)", re.MULTILINE)
_SCOPE = re.compile(r"\s*((inline\s+)?namespace\b[\w\s:]*|extern\s*)")
_CLASS = re.compile(r"\s*(template\s*<.*>\s*)?(typedef\s+)?(struct|class|union|enum)\b", re.DOTALL)
_FUNCTION = re.compile(r"\)\s*((const|noexcept)\s*)*(->[^()]*)?$")
_CONTINUES = re.compile(r"\s*([;,{]|catch\b)")
_CONTROL = r"[\x00-\x08\x0e-\x1f\x7f]"
# Dropping a constant or a specialisation could change what device code means, so those stay too.
_FOR_DEVICE = (
    "__device__",
    "__global__",
    "__constant__",
    "__shared__",
    "__managed__",
    "constexpr",
    r"template\s*<\s*>",
)


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    body: int | None = None  # the place of its first brace


def masked(text: str) -> str:
    """Return the text with spaces in place of its comments, strings and directives."""
    return _INERT.sub(lambda found: _blank(found[0]), text)


def device_marks(texts: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for the words that mark device code, and the macros that stand for them.

    What a terminal's colours leave in a file, as in `[0m__global__`, must not hide a mark, and is no host code itself.
    """
    words = list(_FOR_DEVICE)
    macros = [macro for text in texts for macro in _DEFINE.findall(text)]
    while True:
        pattern = re.compile(rf"(?:\b|(?=__))({'|'.join(words)})(?!\w)|{_CONTROL}")
        if not (more := {name for name, body in macros if pattern.search(body)} - set(words)):
            return pattern
        words += sorted(more)


def host_declarations(text: str, lines: Iterable[int], marks: re.Pattern[str]) -> dict[Span, int]:
    """Return the declarations of host code that touch these lines, each with the first such line."""
    code = masked(text)
    starts = [0, *(found.end() for found in re.finditer("\n", code)), len(code)]
    spans = list(_host_spans(code, 0, len(code), marks, in_class=False))
    found: dict[Span, int] = {}
    for line in lines:
        for span in spans if 0 < line < len(starts) else ():
            if span.start < starts[line] and starts[line - 1] < span.end:
                found.setdefault(span, line)
    return found


def without(text: str, spans: Iterable[Span]) -> str:
    """Blank some declarations. Their directives stay, so that each `#if` keeps its `#endif`."""
    for span in spans:
        parts = _DIRECTIVE.split(text[span.start : span.end])
        kept = "".join(part if place % 2 else _blank(part) for place, part in enumerate(parts))
        text = text[: span.start] + kept + text[span.end :]
    return text


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _host_spans(code: str, start: int, end: int, marks: re.Pattern[str], *, in_class: bool) -> Iterator[Span]:
    for span in _declarations(code, start, end):
        head = code[span.start : span.body or span.end]
        is_class = span.body is not None and _CLASS.match(head)
        if span.body is not None and _SCOPE.fullmatch(head):
            yield from _host_spans(code, span.body + 1, code.rindex("}", 0, span.end), marks, in_class=False)
        elif not marks.search(_telling(head, code, span)):
            # Without one of its data members or virtual functions a class would have another layout.
            if not in_class or (
                re.match(r"[^=<]*\(|.*\boperator\b|.*\)\s*(const\s*)?$", head) and "virtual" not in head
            ):
                yield span
        elif is_class and span.body is not None:
            yield from _host_spans(code, span.body + 1, code.rindex("}", 0, span.end), marks, in_class=True)


def _telling(head: str, code: str, span: Span) -> str:
    """Return a declaration less what only seems to mark it for the device, as `constexpr` in a function's body."""
    body = code[span.start + len(head) : span.end]
    if not _FUNCTION.search(head):
        return head + body
    return (re.sub(r"template\s*<\s*>", "", head) if "<<<" in body else head) + body.replace("constexpr", "")


def _declarations(code: str, start: int, end: int) -> Iterator[Span]:
    depth, body = 0, None
    for found in re.compile(r"[{}();]|\b(public|private|protected)\s*:").finditer(code, start, end):
        token = found[0]
        if token == "{" and depth == 0 and body is None:
            body = found.start()
        depth += (token in "{(") - (token in "})")
        if depth or token == ")":
            continue
        if token == "}" and (_CLASS.match(code, start, body or end) or _CONTINUES.match(code, found.end(), end)):
            continue
        if token in ";}":
            yield Span(found.end() - len(code[start : found.end()].lstrip()), found.end(), body)
        start, body = found.end(), None
