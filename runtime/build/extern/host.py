"""Builds the user's C++ for the CPU back end, where it is portable."""

from __future__ import annotations

import dataclasses
import importlib.util
import re

from kt import templates
from kt._core.abi import Program
from kt._core.errors import TileCompilerExecutionError, TileUnsupportedFeatureError
from kt.runtime import cpu, temporary
from kt.runtime.build.extern import dialect, gpu, ptx, standard
from kt.runtime.build.extern.conflicts import refuse_conflicts
from kt.runtime.cpu import _static_shared
from kt.runtime.cuda import nvrtc
from kt.runtime.sources import files
from kt.templates import versioned


def build(program: Program) -> bytes:
    refuse_conflicts(program.foreign)
    texts: files.Files = files.reached(program.foreign)
    source, finders = program.source, ""
    if importlib.util.find_spec("cuda"):  # NVRTC finds the host code, and the errors that a GPU would have too
        wanted = [program.address] if program.symbol else []
        flags = nvrtc.flags(program.target)
        compiled = gpu.compile_unit(source, program.foreign, flags, wanted, program.origins)
        texts, source = compiled.device_files, standard.IMPLIED + compiled.device_source
        kernel = compiled.output.symbols[0] if program.symbol else program.name
        finders = "".join(map(_finder, ptx.variables(compiled.output.ptx, kernel)))
    # An exported helper has copies of kt's primitive headers, which their host twins must replace.
    texts = {path: versioned.without_versions(text) for path, text in texts.items()}
    twins = [f"kt/{name}" for path in sorted(texts) for name in re.findall(r"/kt/(?:v\w+/)?(ptx/\w+\.cuh)$", path)]
    source = "".join(f'#include "{name}"\n' for name in ("kt/host/cuda.h", *twins)) + _static_shared.in_arena(source)
    # The unit has kt's headers pasted in, so these files must not bring them again.
    pasted = templates.headers(source, host=True)
    headers = {name: "" if name in pasted else text for name, text in standard.headers(texts, host=True).items()}
    with files.mirrored({path: _static_shared.in_arena(text) for path, text in texts.items()}) as root:
        with temporary.folder_with(headers) as supplied:
            folders = [supplied, *(files.under(root, folder) for folder in files.include_dirs(program.foreign))]
            flags = [
                *(f"-I{f}" for f in folders),
                *(f"-D{templates.guard(name)}" for name in pasted),
                "-D__CUDACC__",
                "-fvisibility=protected",  # so that kt.set_constant finds a variable, and the kernel uses its own
                *dialect.DEFINES,
                f"-DKT_STATIC_START={_static_shared.start_of(program)}",
            ]
            try:
                whole = files.with_linked(source, program.foreign, root) + finders
                return cpu.build(dataclasses.replace(program, source=whole), flags)
            except TileCompilerExecutionError as error:
                causes = [line.replace(root, "") for line in error.message.splitlines() if "error" in line.lower()]
                problem = "\n".join([f"`{program.name}` uses C++ that cannot run on the CPU back end:", *causes[:5]])
                if all(each.is_ptx for each in program.foreign):  # the host's assembler has nothing useful to add
                    problem = f"`{program.name}` has inline PTX, which cannot run on the CPU back end"
                raise TileUnsupportedFeatureError(
                    problem,
                    program.foreign[0].location,
                    help="run it on a GPU; PTX, NVIDIA's own headers and the rarer intrinsics have no CPU form",
                ) from None


def _finder(variable: ptx.Variable) -> str:
    """A variable outside every namespace may be static, and then has no symbol for kt.set_constant to find."""
    is_global = variable.symbol == variable.name and variable.name.isidentifier()
    return f"\nKT_FINDER({variable.name})" if is_global else ""
