"""The options by which a command selects one variant of one kernel."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from typing import Any

from kt._errors import LaunchError
from kt._kernel import Kernel
from kt.cli.importing import import_file
from kt.cli.spellings import parse_arch, parse_assignments, suggestion
from kt.cli.status import UsageError


@dataclass(frozen=True)
class Selection:
    kernel: Kernel
    arguments: dict[str, Any]  # an example for every parameter
    arch: str | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE.py[:KERNEL]", help="the name is optional if the file has one kernel")
    parser.add_argument("--arch", help="such as sm_90 or 9.0 (default: KT_ARCH, else this machine's GPU, else sm_90)")
    parser.add_argument(
        "--arg",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an argument that annotations and defaults leave open: x=float32[4096,4096], TILE=128",
    )


def _find_kernel(selector: str) -> Kernel:
    filename, colon, name = selector.rpartition(":")
    if not (colon and name.isidentifier()):
        filename, name = selector.removesuffix(":"), ""
    names = vars(import_file(filename.removesuffix(":")))  # pytest's `::` will do too
    kernels = {key: value for key, value in names.items() if isinstance(value, Kernel)}
    if name in kernels:
        return kernels[name]
    if not kernels or (name and name in names):
        problem = f"`{name}` is not a kernel" if name in names else f"{filename} has no kernels"
        raise UsageError(problem, help="a kernel is a function at the top level, decorated with @kt.transpile")
    if name:
        raise UsageError(f"{filename} has no kernel `{name}`", help=suggestion(name, kernels, "kernels"))
    first = next(iter(kernels))
    if any(kernel is not kernels[first] for kernel in kernels.values()):
        raise UsageError(f"{filename} has several kernels: {', '.join(kernels)}", help=f"name one: {filename}:{first}")
    return kernels[first]


def select(options: argparse.Namespace) -> Selection:
    arch = None if options.arch is None else parse_arch(options.arch)
    given = parse_assignments(options.arg)
    kernel = _find_kernel(options.kernel)
    try:
        return Selection(kernel, kernel._example_arguments(given), arch)
    except LaunchError as error:
        raise UsageError(error.message, help=error.help) from None
