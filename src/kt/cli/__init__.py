"""The `kt` command. Each subcommand is a module with `SUMMARY`, `add_arguments(parser)` and `run(options)`."""

from __future__ import annotations

import argparse
import importlib.metadata
import io
import os
import sys
from collections.abc import Sequence

from kt._core.errors import Error, HintError, LaunchError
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


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] == ["run"] and words[1:2] not in (["-h"], ["--help"]):
        return argparse.Namespace(run=run.run, program=words[1:])  # the program's own options are not kt's
    options, rest = make_parser().parse_known_args(["--help"] if words in ([], ["help"]) else words)
    if not rest:
        return options
    help = f"see `kt {words[0]} --help`"
    if "kernel" in options and rest[0].isidentifier():
        help = f"to name a kernel, write {options.kernel}:{rest[0]}"
    elif "kernel" in options and options.arg and not rest[0].startswith("-"):
        help = "give each NAME=VALUE an --arg of its own, in quotes if it has spaces"
    raise UsageError(f"unrecognised arguments: {' '.join(rest)}", help=help)


def _close_standard_output() -> None:
    """Python flushes it again at exit, and would report the same failure with a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale, as in the files that -o writes
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        options = _parse(list(sys.argv[1:] if arguments is None else arguments))
        options.run(options)
        sys.stdout.flush()
    except Error as error:
        terminal.print_error(error)
        # Arguments and hints come from the command line.
        return Status.USAGE if isinstance(error, UsageError | LaunchError | HintError) else Status.FAILED
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except OSError as error:
        _close_standard_output()
        if isinstance(error, BrokenPipeError):
            return Status.READER_LEFT
        terminal.print_error(Error(str(error)))
        return Status.FAILED
    return Status.OK
