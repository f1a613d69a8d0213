"""Run a Python script or module, and its child processes, with `cuda.tile` resolving to kt.

With --triton, the program's Triton kernels run on kt instead.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import subprocess
import sys

from kt import _triton, cutile
from kt._core.errors import SetupError
from kt.cli.status import UsageError

SUMMARY = "run a cuTile or Triton program on kt"

_FORMS = "kt run [--triton] SCRIPT [ARGS] | kt run [--triton] -m MODULE [ARGS]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = _FORMS
    parser.add_argument("--triton", action="store_true", help="run the program's Triton kernels on kt")
    parser.add_argument("program", nargs="*", metavar="ARGS", help="what would follow `python` on its command line")


def run(options: argparse.Namespace) -> None:
    is_triton = options.program[:1] == ["--triton"]
    program: list[str] = options.program[is_triton:]
    if program in ([], ["-m"]):
        raise UsageError("kt run needs a script or a module", help=_FORMS)
    if program[0].startswith("-") and program[0] not in ("-m", "-c"):
        raise UsageError(f"kt run has no option {program[0]}", help=_FORMS)
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        is_module = not program[0].endswith(".py") and all(map(str.isidentifier, program[0].split(".")))
        help = f"for a module, write: kt run -m {program[0]}" if is_module else None
        raise UsageError(f"kt run finds no script {program[0]}", help=help)
    if is_triton and not importlib.util.find_spec("triton"):
        raise SetupError("kt run --triton needs Triton, for its decorators and names", help="pip install triton")
    if not is_triton and (cuda := importlib.util.find_spec("cuda")) and cuda.origin:
        raise SetupError(
            f"{cuda.origin} makes `cuda` an ordinary package, to which kt cannot add `cuda.tile`",
            help="upgrade cuda-python to 13 or later, or call kt.cutile.install() in the program",
        )
    cutile._share_with_children(_triton.PATH if is_triton else cutile._PATH)
    command = [sys.executable, *program]
    if os.name == "posix":
        os.execv(sys.executable, command)  # so signals, the exit status and tracebacks are just as under `python`
    raise SystemExit(subprocess.call(command))
