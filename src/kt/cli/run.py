"""Run a Python script or module, and its child processes, with `cuda.tile` resolving to kt."""

from __future__ import annotations

import argparse
import importlib.util
import os
import subprocess
import sys

from kt import cutile
from kt._core.errors import SetupError
from kt.cli.status import UsageError

SUMMARY = "run a cuTile program on kt"

_FORMS = "kt run SCRIPT [ARGS] | kt run -m MODULE [ARGS]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = _FORMS
    parser.add_argument("program", nargs="*", metavar="ARGS", help="what would follow `python` on its command line")


def run(options: argparse.Namespace) -> None:
    program: list[str] = options.program
    if program in ([], ["-m"]):
        raise UsageError("kt run needs a script or a module", help=_FORMS)
    if program[0].startswith("-") and program[0] not in ("-m", "-c"):
        raise UsageError(f"kt run has no option {program[0]}", help=_FORMS)
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        is_module = not program[0].endswith(".py") and all(map(str.isidentifier, program[0].split(".")))
        help = f"for a module, write: kt run -m {program[0]}" if is_module else None
        raise UsageError(f"kt run finds no script {program[0]}", help=help)
    if (cuda := importlib.util.find_spec("cuda")) and cuda.origin:
        raise SetupError(
            f"{cuda.origin} makes `cuda` an ordinary package, to which kt cannot add `cuda.tile`",
            help="upgrade cuda-python to 13 or later, or call kt.cutile.install() in the program",
        )
    cutile._share_with_children()
    command = [sys.executable, *program]
    if os.name == "posix":
        os.execv(sys.executable, command)  # so signals, the exit status and tracebacks are just as under `python`
    raise SystemExit(subprocess.call(command))
