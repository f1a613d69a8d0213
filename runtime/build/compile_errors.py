"""Turn a compiler's refusal of generated C++ into an error that cites the Python line."""

from __future__ import annotations

import os
import re

from kt import templates
from kt._core.abi import Program
from kt._core.errors import CompileError, Location, TileCompilerExecutionError, TileUnsupportedFeatureError
from kt.runtime import line_map
from kt.runtime.cache import store
from kt.runtime.cuda import nvrtc

_MAX_LOG_LINES = 30
_PARAMETER_OVERFLOW = re.compile(r"parameter space overflowed \((\d+) bytes required, max (\d+)")
# As `scale.cu(23): error`, or for an error inside a template, `at line 23 of scale.cu`.
_PLACE = re.compile(
    r"^(?P<file>.+)\((?P<line>\d+)\): (?:catastrophic )?error|at line (?P<use>\d+) of (?P<user>.+)", re.M
)


def by_nvrtc(program: Program, target: str, key: str, log: str) -> CompileError:
    """`key` names the file in which the source is saved."""
    if overflow := _PARAMETER_OVERFLOW.search(log):
        return TileUnsupportedFeatureError(
            f"the parameters of `{program.name}` take {overflow[1]} bytes, but CUDA allows {overflow[2]}",
            help="pass many arrays as a list, which is one parameter however long it is",
        )
    saved = templates.standalone(program.source)
    path = store.save_for_reading(key, ".cu", saved)
    shown = "\n".join(log.strip().splitlines()[:_MAX_LOG_LINES])
    if path and not program.line_info:  # the saved file has the headers pasted in above the kernel
        shift, unit = saved.count("\n") - program.source.count("\n"), re.escape(f"{program.name}.cu")
        number = rf"(?<=^{unit}\()\d+|(?<=at line )\d+(?= of {unit})"
        shown = re.sub(number, lambda found: str(int(found[0]) + shift), shown, flags=re.M)
    return TileCompilerExecutionError(
        f"NVRTC {nvrtc.version()} rejected the C++ that kt generated for `{program.name}` on {target}:\n{shown}",
        _python_line(program, log),
        help="this is a bug in kt; please report it with " + (f"the source, saved as {path}" if path else "the kernel"),
    )


def _python_line(program: Program, log: str) -> Location | None:
    for place in _PLACE.finditer(log):
        file, number = place["file"] or place["user"], int(place["line"] or place["use"])
        if program.line_info and os.path.isabs(file):
            return line_map.locate(file, number)
        if file == f"{program.name}.cu" and (origin := line_map.origin_of(program.origins, number)):
            return origin
    return None
