"""Runs a case of `liger_cases` on Triton or on kt."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from triton.runtime import Autotuner, Heuristics, JITFunction, KernelInterface

from bench.liger_cases import Case, Inputs
from kt._triton import takeover

SIDES = ("triton", "kt")
_KINDS = JITFunction, Autotuner, Heuristics

# Liger would prefer its kernels in other languages, where those are installed.
os.environ["LIGER_KERNEL_IMPL_JSD_LOSS_AND_GRAD"] = os.environ["LIGER_KERNEL_IMPL_KL_LOSS_AND_GRAD"] = "nvidia-triton"

Launch = Callable[[], Any]


def _methods() -> dict[tuple[type, str], Any]:
    return {(kind, name): getattr(kind, name) for kind in _KINDS for name in ("run", "__getitem__")}


@functools.cache
def _methods_of_sides() -> dict[str, dict[tuple[type, str], Any]]:
    """Do what `kt run --triton` does, and leave Triton as it was."""
    tritons = _methods()
    takeover.install()
    ours = _methods()
    for (kind, name), method in tritons.items():
        setattr(kind, name, method)
    return {"triton": tritons, "kt": ours}


@contextlib.contextmanager
def _patched(methods: dict[tuple[type, str], Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for (kind, name), method in methods.items():
            stack.enter_context(mock.patch.object(kind, name, method))
        yield


def on(side: str) -> contextlib.AbstractContextManager[None]:
    return _patched(_methods_of_sides()[side])


def jit_function(kernel: Any) -> JITFunction:
    return kernel if isinstance(kernel, JITFunction) else jit_function(kernel.fn)


def name_of(kernel: Any) -> str:
    function = jit_function(kernel).fn
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def defined_kernels() -> list[Any]:
    """Liger's `@triton.jit` functions for NVIDIA's GPUs, but for those that another one calls."""
    modules = [module for name, module in sys.modules.items() if name.startswith("liger_kernel.ops.")]
    found = {id(each): each for module in modules for each in vars(module).values()}
    kernels = [each for each in found.values() if isinstance(each, KernelInterface)]
    functions = [jit_function(each).fn for each in kernels]
    called = {id(function.__globals__.get(name)) for function in functions for name in function.__code__.co_names}
    ours = [each for each in kernels if jit_function(each).fn.__module__.startswith("liger_kernel.")]
    return [each for each in ours if id(each) not in called]


def keep_configurations(count: int) -> None:
    """Leave each autotuned kernel so many of its configurations, spread evenly over its list."""
    for kernel in defined_kernels():
        if isinstance(kernel, Autotuner) and (size := len(kernel.configs)) > count:
            kernel.configs[:] = [kernel.configs[size * (2 * k + 1) // (2 * count)] for k in range(count)]


def watching(around: Callable[[str, Launch], Any]) -> contextlib.AbstractContextManager[None]:
    """Hand each launch to `around`, with its kernel's name."""
    methods = _methods()

    def watched(kernel: Any, grid: Any) -> Callable[..., Any]:
        launch = methods[type(kernel), "__getitem__"](kernel, grid)
        return lambda *args, **kwargs: around(name_of(kernel), functools.partial(launch, *args, **kwargs))

    return _patched({(kind, "__getitem__"): watched for kind in _KINDS})


def _tensors(values: Any) -> list[Tensor]:
    return [each for each in (values if isinstance(values, tuple) else [values]) if isinstance(each, Tensor)]


class Run:
    """A case's inputs, and the gradients of its outputs, which are the same at each call."""

    def __init__(self, case: Case, tokens: int, device: str) -> None:
        torch.manual_seed(0)
        self._case, self._arguments = case, case.arguments(Inputs(tokens, device, case.dtype))
        self._gradients: list[Tensor] = []

    def prepared(self) -> Callable[[], list[Tensor]]:
        """A function that gives the outputs and the inputs' gradients, once. Liger overwrites much that it is given."""
        arguments = tuple(
            each.detach().clone().requires_grad_(each.requires_grad) if isinstance(each, Tensor) else each
            for each in self._arguments
        )
        gradients = [each.clone() for each in self._gradients]

        def call() -> list[Tensor]:
            outputs = _tensors(self._case.operator(*arguments))
            if not (roots := [each for each in outputs if each.requires_grad]):
                return outputs
            if not gradients:
                self._gradients = [torch.randn_like(each) for each in roots]
                gradients.extend(each.clone() for each in self._gradients)
            leaves = [each for each in _tensors(arguments) if each.requires_grad]
            return [*outputs, *torch.autograd.grad(roots, leaves, gradients)]

        return call

    def results(self, side: str) -> list[Tensor]:
        with on(side):
            return self.prepared()()

    def error(self) -> float:
        """The largest difference between the sides, in the terms of `Case.tolerance`."""
        expected, found = map(self.results, SIDES)
        return max(difference(*pair) for pair in zip(found, expected, strict=True))


def difference(found: Tensor, expected: Tensor) -> float:
    """Infinite if either has a NaN, which no case should give."""
    found, expected = found.detach().float(), expected.detach().float()
    size = expected.abs()
    parts = (found - expected).abs_().div_(size.add_(size.mean() + torch.finfo(size.dtype).tiny))
    return parts.nan_to_num_(torch.inf, torch.inf).max().item()
