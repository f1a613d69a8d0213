"""Compiles hand_written.cu with NVRTC, under the flags that kt uses, and launches its kernels through the driver."""

import ctypes
import functools
from pathlib import Path
from typing import Any

from bench.candidates import Candidate
from bench.suite import Problem
from kt.runtime import nvrtc

SOURCE = Path(__file__).with_suffix(".cu")


def build(arch: int) -> nvrtc.Output:
    return nvrtc.compile_source(SOURCE.read_text(), SOURCE.name, {}, nvrtc.flags(f"sm_{arch}"))


def _call(name: str, *arguments: Any) -> Any:
    from cuda.bindings import driver

    status, *results = getattr(driver, name)(*arguments)
    if int(status):
        raise RuntimeError(f"{name} failed with {status.name}")
    return results[0] if results else None


@functools.cache
def _function(name: str) -> Any:
    import torch

    major, minor = torch.cuda.get_device_capability()
    return _call("cuModuleGetFunction", _call("cuModuleLoadData", build(10 * major + minor).cubin), name.encode())


def candidate(problem: Problem, arrays: list[Any]) -> Candidate:
    """Each kernel takes the arrays, the arguments of kt's kernel, and then its sizes."""
    import torch

    (launch,) = problem.launches
    is_stencil = problem.kind == "stencil"
    sizes, block = (arrays[0].shape, (32, 8, 1)) if is_stencil else (arrays[0].shape[:1], (256, 1, 1))
    values = (*(array.data_ptr() for array in arrays), *launch.arguments, *sizes)
    types = (*[ctypes.c_void_p] * len(arrays), *[ctypes.c_float] * len(launch.arguments), *[ctypes.c_int] * len(sizes))
    grid = (*launch.grid, 1, 1)[:3]

    def call() -> None:
        stream = torch.cuda.current_stream().cuda_stream
        _call("cuLaunchKernel", _function(problem.kind), *grid, *block, 0, stream, (values, types), 0)

    return Candidate("cuda c++", "", call)
