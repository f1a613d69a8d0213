"""Write a kernel as C++ source with a typed launcher, or a typed helper as a __device__ function. Needs no GPU."""

from __future__ import annotations

import argparse
import re
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

from kt import templates
from kt._errors import Error, HintError, LaunchError
from kt.cli import selection
from kt.cli.importing import import_file
from kt.cli.spellings import parse_arch, parse_assignments
from kt.cli.status import UsageError
from kt.runtime import settings

SUMMARY = "write a kernel and its launcher as C++ source"


class _PrintCMakeDir(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **also_unused: Any) -> None:
        print((templates.ROOT / "cmake").resolve())
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kernel", metavar="FILE.py[:KERNEL]", help="the name is optional if the file has one kernel")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    add("--arch", action="append", help="a card to specialise for; may be repeated (default: sm_90)")
    add("--arg", action="append", default=[], metavar="NAME=VALUE", help="an example argument, a constant or a hint")
    add("--name", help="of the launcher and its files (default: the kernel's)")
    add("--namespace", default="", help="such as acme::kernels")
    add("--c-interface", action="store_true", help="add NAME_c.h, for C and for languages that call C")
    add("--explicit-grid", action="store_true", help="take the grid from the caller, though the kernel declares one")
    add("--device-function", action="store_true", help="export a typed helper, for hand-written kernels to include")
    add("--check", action="store_true", help="write nothing, and fail if the files in DIR are not up to date")
    add("--depfile", type=Path, metavar="FILE", help="list the Python files that the output depends on, for make")
    add("--cmake-dir", action=_PrintCMakeDir, nargs=0, help="print the folder that find_package(kt) needs, and exit")


def run(options: argparse.Namespace) -> None:
    files = _generate(options)
    if options.check:
        _check(options.output, files)
        return
    for name, text in files.items():
        path = options.output / name
        # A build tool waits for the export's own files to change. The headers are shared, and are best left alone.
        if (options.depfile and not name.startswith("kt/")) or _read(path) != text.encode():
            _write(path, text)
    if options.depfile:
        headers = [templates.ROOT / "include" / name for name in files]
        inputs = [*_python_files(), *(path for path in headers if path.is_file())]
        _write(options.depfile, _rule(options.output / next(iter(files)), inputs))


def _generate(options: argparse.Namespace) -> dict[str, str]:
    from kt._export import helpers, launcher, tuning

    archs = [settings.parse_arch(parse_arch(word)) for text in options.arch or () for word in text.split(",")]
    given = parse_assignments(options.arg)
    found = _find_helper(options.kernel) if options.device_function else selection._find_kernel(options.kernel)
    name = _cpp_name(options.name or found.__name__, "--name")
    for part in options.namespace.split("::") if options.namespace else ():
        _cpp_name(part, "--namespace")
    request = launcher.Request(
        name, options.namespace, archs or [settings.DEFAULT_ARCH], options.c_interface, options.explicit_grid
    )
    try:
        if isinstance(found, FunctionType):
            return helpers.export_helper(found, given, request)
        kernel, given = tuning.configured(found, given)
        return launcher.export_kernel(kernel, kernel._example_arguments(given), request)
    except (LaunchError, HintError) as error:
        raise UsageError(error.message, help=error.help) from None


def _find_helper(selector: str) -> FunctionType:
    filename, _, name = selector.rpartition(":")
    if not filename:
        raise UsageError("--device-function needs the function's name", help=f"write {selector}:NAME")
    found = getattr(import_file(filename), name, None)
    if not isinstance(found, FunctionType):
        raise UsageError(f"{filename} has no plain function `{name}`")
    return found


def _cpp_name(name: str, option: str) -> str:
    from kt.transpiler.emit.names import identifier

    if not name.isidentifier() or identifier(name) != name:
        raise UsageError(f"`{name}` cannot be a name in C++", help=f"choose another with {option}")
    return name


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def _check(folder: Path, files: Mapping[str, str]) -> None:
    if stale := [name for name, text in files.items() if _read(folder / name) != text.encode()]:
        raise Error(f"out of date in {folder}: {', '.join(stale)}", help="run the same command without --check")


def _python_files() -> Iterable[Path]:
    """Yield the file of each imported module, but for Python's own and those of installed packages other than kt."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    for name, module in list(sys.modules.items()):
        filename = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(filename, str) and (path := Path(filename)).is_file():
            if name.partition(".")[0] == "kt" or not any(map(path.is_relative_to, installed)):
                yield path


def _rule(target: Path, inputs: Sequence[Path]) -> str:
    def spell(path: Path) -> str:
        return re.sub("[ #]", r"\\\g<0>", path.absolute().as_posix()).replace("$", "$$")

    return " \\\n  ".join([f"{spell(target)}:", *sorted(set(map(spell, inputs)))]) + "\n"
