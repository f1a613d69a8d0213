"""Times one compilation from Python to an sm_90 cubin, in a fresh process with empty caches and its imports done.

cuTile runs in an environment of its own, where kt is not installed, so this module imports neither at the top.
"""

import gc
import importlib
import io
import os
import pkgutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# The shapes of each kernel's bfloat16 arrays, and its other arguments.
KERNELS: dict[str, tuple[list[tuple[int, ...]], tuple[float, ...]]] = {
    "matmul": ([(4096, 4096)] * 3, (128, 256, 64)),
    "attention": ([(64, 4096, 128)] * 4, (0.125, 128, 128, 128, False)),
}


def _prepare_kt(name: str) -> Callable[[], bytes]:
    import kt
    from bench import kernels

    for package in map(importlib.import_module, ["kt.transpiler", "kt.runtime"]):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    importlib.import_module("kt.runtime.cuda.nvrtc").architectures()  # loads the library

    shapes, others = KERNELS[name]
    arrays = [kt.ArrayLike(kt.bfloat16, shape) for shape in shapes]
    return lambda: getattr(kernels, name).compile(*arrays, *others, arch="sm_90").cubin


def _prepare_cutile(name: str) -> Callable[[], bytes]:
    import cuda.tile as ct
    from cuda.tile import compilation

    sys.modules["kt"] = ct
    from bench import kernels

    importlib.import_module("cuda.tile._compile")
    shapes, others = KERNELS[name]
    rank = len(shapes[0])
    array = compilation.ArrayConstraint(  # what cuTile's launcher finds for a contiguous tensor
        ct.bfloat16,
        rank,
        index_dtype=ct.int32,
        stride_lower_bound_incl=0,
        alias_groups=(),
        may_alias_internally=False,
        stride_constant=[None] * (rank - 1) + [1],
        stride_divisible_by=[8] * (rank - 1) + [1],
        shape_divisible_by=16,
        base_addr_divisible_by=16,
    )
    scalars = [compilation.ScalarConstraint(ct.float32) if isinstance(value, float) else value for value in others]
    convention = compilation.CallingConvention.cutile_python_v1()
    signature = compilation.KernelSignature([array] * len(shapes) + scalars, convention)

    def compile_() -> bytes:
        cubin = io.BytesIO()
        compilation.export_kernel(getattr(kernels, name), [signature], cubin, gpu_code="sm_90", output_format="cubin")
        return cubin.getvalue()

    return compile_


def _seconds(python: str, side: str, name: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        settings = {"KT_CACHE_DIR": cache, "CUDA_TILE_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        command = [python, "-m", "bench.cold_compile", side, name]
        root = Path(__file__).parent.parent
        return float(subprocess.check_output(command, cwd=root, env=os.environ | settings, text=True))


def cutile_version(python: str) -> str:
    return subprocess.check_output([python, "-c", "import cuda.tile as ct; print(ct.__version__)"], text=True).strip()


def compile_times(cutile_python: str | None, rounds: int) -> dict[str, dict[str, float]]:
    """Return the median seconds, by kernel and side."""
    sides = {"kt": sys.executable} | ({"cutile": os.path.abspath(cutile_python)} if cutile_python else {})
    medians = {}
    for name in KERNELS:
        times = [{side: _seconds(python, side, name) for side, python in sides.items()} for _ in range(rounds)]
        medians[name] = {side: statistics.median(row[side] for row in times) for side in sides}
    return medians


def _print_seconds(side: str, name: str) -> None:
    compile_ = {"kt": _prepare_kt, "cutile": _prepare_cutile}[side](name)
    gc.collect()  # the imports leave a full collection due, which would fall inside some compilations and not others
    start = time.perf_counter()
    cubin = compile_()
    seconds = time.perf_counter() - start
    if not cubin.startswith(b"\x7fELF"):
        raise RuntimeError(f"{side} made no cubin of {name}")
    print(seconds)


if __name__ == "__main__":
    _print_seconds(*sys.argv[1:])
