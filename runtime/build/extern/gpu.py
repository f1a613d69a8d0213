"""Compiles the user's C++ with NVRTC, and reports its errors as the user's own."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kt import templates
from kt._core.abi import Foreign, Origins
from kt._core.errors import CompileError, Location
from kt.runtime import line_map, timeout
from kt.runtime.build.extern import standard
from kt.runtime.build.extern.conflicts import refuse_conflicts
from kt.runtime.cache import store
from kt.runtime.cuda import nvrtc, nvrtc_builds
from kt.runtime.sources import files, host_code
from kt.runtime.sources.files import Files

# Always the same, since the names of static functions are mangled with it. NVRTC looks for a header beside the unit
# first, so with no folder here a file in the working directory would take the place of the user's.
_UNIT = "<kt>/kt_unit.cu"
_ERROR = re.compile(r"^(.+)\((\d+)\): (?:catastrophic )?error[^:\n]*: (.*)", re.MULTILINE)
_NAME_LOOK_UP = re.compile(r"^__nv_name_map\(.*\n(?:.+\n)*\n", re.MULTILINE)  # these follow from the errors above them
_BESIDE_LIBCUDACXX = "-DKT_BESIDE_LIBCUDACXX"  # see kt/std/integers.h
_MAX_LOG_LINES = 30
_WHEELS = {
    "cub/": "nvidia-cuda-cccl",
    "cuda/": "nvidia-cuda-cccl",
    "curand": "nvidia-curand",
    "cuda_": "nvidia-cuda-runtime",
}


@dataclass(frozen=True)
class Compiled:
    output: nvrtc.Output
    device_files: Files  # the user's files, less their host code


def compile_unit(
    source: str, sources: Sequence[Foreign], flags: Sequence[str], wanted: Sequence[str] = (), origins: Origins = ()
) -> Compiled:
    """Compile through the cache. An edit of any file that `sources` reach is a miss."""
    originals = files.reached(sources)
    tools = (
        *map(store.sources_digest, ("kt.templates", "kt.runtime.build.extern", "kt.runtime.sources")),
        nvrtc.identity(),
    )
    key = store.digest(source, files.digest(sources, originals), files.nvidia_identity(), *tools, *flags, *wanted)

    def make() -> bytes:
        refuse_conflicts(sources)
        output, texts = _without_host_code(source, sources, originals, flags, wanted, origins)
        changed = {path: text for path, text in texts.items() if text != originals[path]}
        return json.dumps([output.ptx, output.log, output.symbols, changed]).encode() + b"\n" + output.cubin

    def decode(content: bytes) -> Compiled:
        record, _, cubin = content.partition(b"\n")
        ptx, log, symbols, changed = json.loads(record)
        return Compiled(nvrtc.Output(cubin, ptx, log, tuple(symbols)), originals | changed)

    place = sources[0].location
    title = os.path.basename(place.filename)
    with nvrtc_builds.named_in_a_miss():
        return store.get_or_make("unit", key, lambda: timeout.limited(make, title, place), decode)


def _attempt(
    source: str, sources: Sequence[Foreign], texts: Files, flags: Sequence[str], wanted: Sequence[str]
) -> nvrtc.Output:
    supplied = standard.headers(host=False) | templates.headers(source)
    headers = {name: templates.guarded(name, text) for name, text in supplied.items()}
    with files.mirrored(texts) as root:
        folders = [*(files.under(root, folder) for folder in files.include_dirs(sources)), *files.nvidia_dirs()]
        options = [*(flag for flag in flags if flag != "-minimal"), "-default-device", *(f"-I{f}" for f in folders)]
        return nvrtc.compile_source(files.with_linked(source, sources, root), _UNIT, headers, options, wanted)


def _without_host_code(
    source: str,
    sources: Sequence[Foreign],
    originals: Files,
    flags: Sequence[str],
    wanted: Sequence[str],
    origins: Origins,
) -> tuple[nvrtc.Output, Files]:
    texts, marks = dict(originals), host_code.device_marks([source, *originals.values()])
    dropped: list[tuple[str, str]] = []  # the text of each declaration, and the error that it had
    while True:
        try:
            return _attempt(source, sources, texts, flags, wanted), texts
        except nvrtc.Rejected as rejection:
            log = str(rejection)
        if 'redeclaration of type name "int64_t"' in log and "cuda/std/" in log and _BESIDE_LIBCUDACXX not in flags:
            flags = [*flags, _BESIDE_LIBCUDACXX]
            continue
        errors, count = list(_ERROR.finditer(log)), len(dropped)
        for path, text in texts.items():
            by_line = {int(each[2]): each[0] for each in reversed(errors) if each[1] == files.cited(path)}
            spans = host_code.host_declarations(text, sorted(by_line), marks) if by_line else {}
            dropped += [(text[span.start : span.body or span.end], by_line[line]) for span, line in spans.items()]
            texts[path] = host_code.without(text, spans)
        if len(dropped) == count:
            raise _error(log, source, origins, sources, dropped)


def _error(
    log: str, source: str, origins: Origins, sources: Sequence[Foreign], dropped: Sequence[tuple[str, str]]
) -> CompileError:
    first = _ERROR.search(log)
    shown = log[first.start() if first else 0 :].strip()
    shown = _NAME_LOOK_UP.sub("", shown) if first and not first[1].startswith("__nv_name_map") else shown
    lines = [_visible(line) for line in shown.split("\n")[:_MAX_LOG_LINES]]
    missing = re.findall(r'(?:identifier|has no member) "(\w+)"', log)
    causes = [error for text, error in dropped if any(re.search(rf"\b{name}\b", text) for name in missing)]
    lines += [f"note: left out as host code: {error}" for error in causes[:3]]

    culprit, help = sources[0], None
    if first and first[1] == _UNIT:
        culprit, help = _at_line(source, origins, int(first[2]), sources)
    elif first and first[1] == "kt/foreign.cuh" and (use := re.search(rf"at line (\d+) of {_UNIT}", log)):
        culprit, help = _at_line(source, origins, int(use[1]), sources)
    elif first:
        culprit = next((each for each in sources if first[1] in map(files.cited, files.reached([each]))), culprit)
    if unopened := re.search(r'open source file "([^"]+)"', log):
        wheel = next((name for start, name in _WHEELS.items() if unopened[1].startswith(start)), None)
        help = f"pip install {_named(wheel)}, or install a toolkit" if wheel else "add its folder to include_dirs="
    elif first and "/include/cuda/std/detail/libcxx/" in first[1] and first[3].startswith('identifier "__'):
        help = f"this release of libcu++ is too old for kt: pip install --upgrade {_named(_WHEELS['cuda/'])}"
    elif first and first[3].startswith("unrecognized token") and _visible(shown) != shown:
        help = "delete the characters that are shown as escapes; a terminal or a web page may have put them there"
    elif "Unresolved extern" in log:
        help = "name the file that defines it in link="
    return CompileError(
        "the C++ does not compile:\n" + _cite_inline("\n".join(lines), source, sources), culprit.location, help=help
    )


def _named(wheel: str) -> str:
    return f"{wheel}-cu12" if nvrtc.release()[0] == 12 else wheel


def _visible(text: str) -> str:
    """Spell out what a terminal would hide, or obey."""
    return "".join(c if c.isprintable() or c in "\t\n" else ascii(c)[1:-1] for c in text)


def _lines_of(source: str, part: Foreign) -> range:
    start = source.count("\n", 0, source.find(part.preamble)) + 1
    return range(start, start + part.preamble.count("\n") + 1)


def _at_line(source: str, origins: Origins, number: int, sources: Sequence[Foreign]) -> tuple[Foreign, str | None]:
    """Return the declaration that a line of the unit belongs to, and help if the line is kt's call of it."""
    if inline := next((each for each in sources if number in _lines_of(source, each)), None):
        return inline, None
    origin = line_map.origin_of(origins, number)
    for each in sources:
        if origin and _trace(origin) == _trace(each.location):
            return each, "the annotations must be the C++ function's exact types; give a template's arguments in name="
    return sources[0], None


def _trace(location: Location) -> str:
    return f"{os.path.basename(location.filename)}:{location.line}"


def _cite_inline(log: str, source: str, sources: Sequence[Foreign]) -> str:
    """Count the lines of inline source from its own start."""

    def cite(found: re.Match[str]) -> str:
        for each in sources:
            if int(found[1]) in (lines := _lines_of(source, each)):
                return f"<source of {_trace(each.location)}>({int(found[1]) - lines.start + 1 - len(each.defines)})"
        return "<generated>"

    return re.sub(rf"{re.escape(_UNIT)}\((\d+)\)", cite, log)
