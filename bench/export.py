"""Compares exported launchers with Python launches of the same kernels.

Each kernel is exported, built by nvcc into a library, and called through its C interface on PyTorch's tensors.
"""

import ctypes
import functools
import math
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from bench import kernels, model_kernels

ROUNDS = 40
MIN_RATIO = 0.98


@dataclass(frozen=True)
class Case:
    name: str
    shapes: dict[str, tuple[int, ...]]  # the last is the output
    grid: tuple[int, int, int]
    constants: dict[str, Any]
    scalars: dict[str, float] = field(default_factory=dict)
    dtype: str = "bfloat16"
    module: ModuleType = kernels

    def random_array(self, shape: Sequence[int]) -> Any:
        import torch

        return torch.randn(shape, dtype=getattr(torch, self.dtype), device="cuda")

    def launch_from_python(self, arrays: Sequence[Any]) -> None:
        getattr(self.module, self.name)[self.grid](*arrays, **self.scalars, **self.constants)


CASES = [
    Case("softmax", dict.fromkeys(["x", "out"], (32768, 4096)), (32768, 1, 1), {"COLS": 4096}),
    Case("matmul", dict.fromkeys("abc", (4096, 4096)), (32 * 16, 1, 1), {"TM": 128, "TN": 256, "TK": 64}),
    Case(
        "attention",
        dict.fromkeys(["q", "k", "v", "out"], (32, 4096, 128)),
        (32, 32, 1),
        {"TM": 128, "TN": 128, "D": 128, "CAUSAL": True},
        {"scale": 1 / math.sqrt(128)},
    ),
    Case(
        "tf32_matmul",
        dict.fromkeys(["a", "b", "out"], (4096, 4096)),
        (16, 32, 1),
        {"TM": 256, "TN": 128, "TK": 32},
        dtype="float32",
        module=model_kernels,
    ),
]


def build(case: Case, arch: int, folder: Path) -> Path:
    """Export a case, and return the shared library that nvcc makes of it."""
    examples: dict[str, Any] = {name: f"{case.dtype}{list(shape)}" for name, shape in case.shapes.items()}
    examples |= case.scalars | case.constants
    output, library = folder / case.name, folder / f"lib{case.name}.so"
    export = ["export", f"{case.module.__file__}:{case.name}", "-o", str(output), "--c-interface", f"--arch=sm_{arch}"]
    subprocess.run([sys.executable, "-m", "kt", *export, *(f"--arg={k}={v}" for k, v in examples.items())], check=True)
    target = f"{arch}a" if arch == 90 else arch
    flags = ["-std=c++17", "-O2", "-shared", "-Xcompiler=-fPIC", f"-gencode=arch=compute_{target},code=sm_{target}"]
    subprocess.run(["nvcc", *flags, output / f"{case.name}.cu", "-o", library], check=True)
    return library


def build_all(arch: int, folder: Path) -> dict[str, Path]:
    with ThreadPoolExecutor() as pool:
        libraries = pool.map(functools.partial(build, arch=arch, folder=folder), CASES)
        return {case.name: library for case, library in zip(CASES, libraries)}


def exported_launch(case: Case, library: Path, tensors: Sequence[Any], stream: int = 0) -> Callable[[], None]:
    """Return a function that makes one call of the library's launcher."""
    loaded = ctypes.CDLL(str(library))
    launch, refusal = loaded[f"{case.name}_launch"], loaded[f"{case.name}_launch_last_refusal"]
    refusal.restype = ctypes.c_char_p
    arguments: list[Any] = [*case.grid]
    for tensor in tensors:
        axes = ctypes.c_int64 * tensor.ndim
        arguments += ctypes.c_void_p(tensor.data_ptr()), axes(*tensor.shape), axes(*tensor.stride())
    arguments += *map(ctypes.c_float, case.scalars.values()), ctypes.c_void_p(stream)

    def call() -> None:
        if status := launch(*arguments):
            raise RuntimeError(f"{case.name} returned CUDA error {status}: {refusal().decode()}")

    return call


def compare(case: Case, library: Path) -> tuple[bool, float, float]:
    """Return whether the two launches give the same bits, and the milliseconds of Python's and of the exported one."""
    import torch
    from triton.testing import do_bench

    *inputs, out = map(case.random_array, case.shapes.values())
    calls = [functools.partial(case.launch_from_python, [*inputs, out]), exported_launch(case, library, [*inputs, out])]
    results = []
    for call in calls:
        out.fill_(math.nan)
        call()
        results.append(out.clone())
    # Taking turns, and going first in turn, spreads the GPU's throttling evenly.
    times: list[list[float]] = [[], []]
    for side in (0, 1, 1, 0) * (ROUNDS // 2):
        times[side].append(do_bench(calls[side], warmup=10, rep=60, return_mode="median"))
    python_ms, exported_ms = map(statistics.median, times)
    return torch.equal(*results), python_ms, exported_ms


def nvcc_version() -> str:
    return re.findall(r"release ([\d.]+)", subprocess.check_output(["nvcc", "--version"], text=True))[0]


def rows() -> list[dict[str, Any]]:
    import torch

    major, minor = torch.cuda.get_device_capability()
    found = []
    with tempfile.TemporaryDirectory(prefix="kt-export-") as folder:
        libraries = build_all(major * 10 + minor, Path(folder))
        for case in CASES:
            same, python_ms, exported_ms = compare(case, libraries[case.name])
            if not same:
                raise RuntimeError(f"the exported {case.name} gives other bits than the launch from Python")
            found.append({"name": case.name, "python_ms": python_ms, "exported/python": python_ms / exported_ms})
    return found
