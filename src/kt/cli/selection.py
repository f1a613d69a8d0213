"""The options by which a command selects one variant of one kernel."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import FunctionType
from typing import Any

from kt._arguments.options import NAMES
from kt._kernel import Kernel
from kt._triton import from_triton, is_tritons
from kt._triton.examples import settled
from kt._tuning.autotune import TunedKernel
from kt.cli.importing import import_file
from kt.cli.parse import parse_arch, parse_assignments, suggestion
from kt.cli.status import UsageError

_OPS = "kt.ops.kernels"  # may stand in place of a file


@dataclass(frozen=True)
class Selection:
    kernel: Kernel
    arguments: Sequence[Any]  # one for each parameter
    arch: str | None


def _names_of_ops(kernel_name: str) -> dict[str, Any]:
    """Return the kernels of `kt.ops`, and what else the chosen one's module has, which its arguments may name."""
    kernels = vars(import_module(_OPS))
    chosen = kernels.get(kernel_name)
    return {**(chosen._pyfunc.__globals__ if isinstance(chosen, Kernel) else {}), **kernels}


class Selector:
    """What `FILE.py[:NAME]` and the `--arg` options stand for. Making one imports the file."""

    def __init__(self, options: argparse.Namespace) -> None:
        found = re.fullmatch(r"(.*?)::?((?!\d)[\w.]*)", options.kernel, re.DOTALL)  # pytest's `::` will do too
        is_file = os.path.isfile(options.kernel)
        self._filename, self._name = found.groups() if found and not is_file else (options.kernel, "")
        self._names = _names_of_ops(self._name) if self._filename == _OPS else vars(import_file(self._filename))
        self.given = parse_assignments(options.arg, self._names)

    def kernel(self) -> Kernel:
        found = self._find()
        return found if isinstance(found, Kernel) else from_triton(found)

    def _find(self) -> object:
        filename, name = self._filename, self._name
        kernels = {key: value for key, value in self._names.items() if isinstance(value, Kernel) or is_tritons(value)}
        if name in kernels:
            return kernels[name]
        if not kernels or name.partition(".")[0] in self._names:
            problem = f"`{name}` is not a kernel" if kernels or name in self._names else f"{filename} has no kernels"
            raise UsageError(
                problem, help="a kernel is a function at the top level, decorated with @kt.transpile or @triton.jit"
            )
        if name:
            raise UsageError(f"{filename} has no kernel `{name}`", help=suggestion(name, kernels, "kernels"))
        first = next(iter(kernels))
        if any(kernel is not kernels[first] for kernel in kernels.values()):
            problem = f"{filename} has several kernels: {', '.join(kernels)}"
            raise UsageError(problem, help=f"name one: {filename}:{first}")
        return kernels[first]

    def function(self) -> FunctionType:
        if not self._name:
            raise UsageError("--device-function needs the function's name", help=f"write {self._filename}:NAME")
        functions = {key: value for key, value in self._names.items() if isinstance(value, FunctionType)}
        if self._name not in functions:
            help = suggestion(self._name, functions, "functions") if functions else None
            raise UsageError(f"{self._filename} has no plain function `{self._name}`", help=help)
        if hasattr(functions[self._name], "__kt_extern__"):
            raise UsageError(f"`{self._name}` only declares C++ or PTX", help="export a helper that calls it")
        return functions[self._name]


def add_selector(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", metavar="FILE.py[:KERNEL]", help="the name is optional if the file has one kernel")
    parser.add_argument(
        "--arg",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an argument that annotations and defaults leave open, or a hint: x=float32[4096,4096], occupancy=2",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selector(parser)
    parser.add_argument("--arch", help="such as sm_90, 9.0 or h100 (default: KT_ARCH, else this GPU, else sm_90)")


def with_hints(kernel: Kernel, given: Mapping[str, Any]) -> tuple[Kernel, dict[str, Any]]:
    """Return the kernel with the hints among `given` applied, and the arguments that are left."""
    values = dict(given)
    hints = {name: values.pop(name) for name in NAMES if name in values and name not in kernel._parameters.names}
    if hints and isinstance(kernel, TunedKernel):  # whose candidates' own hints would prevail
        kernel = TunedKernel(kernel._untuned, [each | hints for each in kernel._candidates], kernel._key, kernel._prune)
    return (kernel.replace_hints(**hints) if hints else kernel), values


def select(options: argparse.Namespace) -> Selection:
    arch = None if options.arch is None else f"sm_{parse_arch(options.arch)}"
    selector = Selector(options)
    kernel, given = with_hints(*settled(selector.kernel(), selector.given, is_export=False))
    return Selection(kernel, kernel._given((), kernel._example_arguments(given)), arch)
