"""`kt run --triton`: make Triton's own kernel objects launch on kt.

PyTorch's compiler hands the kernels that it writes straight to Triton's, so those never come here.
"""

from __future__ import annotations

import functools
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import triton
from triton.runtime import Autotuner, Heuristics, JITFunction
from triton.runtime.interpreter import InterpretedFunction

from kt._triton import from_triton, host_driver
from kt._triton.kernel import TritonKernel
from kt.runtime.launch.codegen import hide_from_dynamo

_KINDS = JITFunction, InterpretedFunction, Autotuner, Heuristics
_KERNEL = "_kt_kernel"  # the attribute in which one of those keeps its kt kernel
_DYNAMOS_BUILDER = "torch._dynamo.variables.builder"

_runs: set[Callable[..., Any]] = set()  # the `run` of each kind, as it is now


@functools.cache
def install() -> None:
    for kind in _KINDS:
        _take_over(kind)
    host_driver.stand_by(triton.runtime.driver)
    _after_import(_DYNAMOS_BUILDER, _take_over_tracing)


def _take_over(kind: Any) -> None:
    tritons_run, tritons_subscript = kind.run, kind.__getitem__

    def run(self: Any, /, *arguments: Any, grid: Any = None, warmup: bool = False, **keywords: Any) -> Any:
        if (kernel := _kernel_of(self)) is None:
            return tritons_run(self, *arguments, grid=grid, warmup=warmup, **keywords)
        return kernel.run(*arguments, grid=grid, warmup=warmup, **keywords)

    def subscript(self: Any, grid: Any) -> Any:
        own = self.__dict__
        if type(self).run is run and "run" not in own and (kernel := own.get(_KERNEL) or _kernel_of(self)):
            return kernel[grid]
        return tritons_subscript(self, grid)

    kind.run, kind.__getitem__ = run, subscript
    _runs.add(run)


def _kernel_of(function: Any) -> TritonKernel | None:
    """Return None for Gluon, which is another language, and for a decorator with a library's own wrapper inside it.

    Triton then runs that decorator, and the launch comes back here from further in.
    """
    try:
        kernel: TritonKernel | None = function.__dict__[_KERNEL]
    except KeyError:
        if isinstance(function, Autotuner | Heuristics):
            is_ours = _is_taken_over(function.fn)
        else:
            is_ours = not (isinstance(function, JITFunction) and function.is_gluon())
        kernel = function.__dict__.setdefault(_KERNEL, from_triton(function) if is_ours else None)
    return kernel


def _is_taken_over(value: Any) -> bool:
    return isinstance(value, _KINDS) and getattr(value.run, "__func__", None) in _runs and bool(_kernel_of(value))


def _take_over_tracing(builder: Any) -> None:
    """Have `torch.compile` see the kt kernel in place of Triton's, which it would compile for itself."""
    tritons_wrap = builder.VariableBuilder._wrap

    def wrap(self: Any, value: Any) -> Any:
        if issubclass(type(value), _KINDS) and _is_taken_over(value):
            return builder.VariableBuilder(self.tx, builder.AttrSource(self.source, _KERNEL))(_kernel_of(value))
        return tritons_wrap(self, value)

    builder.VariableBuilder._wrap = wrap
    vars(sys.modules["torch._library.triton"])["wrap_triton_enabled_default"] = False  # inside a `triton_op`
    hide_from_dynamo(*_runs, *(kind.__getitem__ for kind in _KINDS))


def _after_import(name: str, call: Callable[[ModuleType], None]) -> None:
    class Loader(importlib.machinery.SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            call(module)

    class Finder:
        def find_spec(self, wanted: str, path: Sequence[str] | None, target: object = None) -> Any:
            spec = importlib.machinery.PathFinder.find_spec(name, path) if wanted == name else None
            if spec and spec.origin:
                spec.loader = Loader(name, spec.origin)
            return spec

    if name in sys.modules:
        call(sys.modules[name])
    else:
        sys.meta_path.insert(0, Finder())
