"""The `kt` command. Each subcommand is a module with `SUMMARY`, `add_arguments(parser)` and `run(options)`."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import sys
from collections.abc import Sequence

from kt._errors import Error
from kt.cli import cache, doctor, emit, explain, export, new, run, terminal
from kt.cli.status import Status, UsageError

_COMMANDS = {
    "emit": emit,
    "explain": explain,
    "export": export,
    "run": run,
    "new": new,
    "doctor": doctor,
    "cache": cache,
}


def _version() -> str:
    try:
        return importlib.metadata.version("kernel-transpiler")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kt", description="Compile typed Python GPU kernels to readable CUDA C++.")
    parser.add_argument("--version", action="version", version=f"kt {_version()}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return the exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["run"] and words[1:2] not in (["-h"], ["--help"]):
        options = argparse.Namespace(run=run.run, program=words[1:])  # the program's own options are not kt's
    else:
        options = make_parser().parse_args(words)
    try:
        options.run(options)
        sys.stdout.flush()
    except Error as error:
        terminal.print_error(error)
        return Status.USAGE if isinstance(error, UsageError) else Status.FAILED
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output again at exit, and would report that failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.READER_LEFT
    return Status.OK
