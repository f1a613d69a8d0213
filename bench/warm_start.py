"""Times `import kt` and a first launch from a warm cache, in fresh processes.

NumPy, `cuda.bindings` and CUDA's context are there before the clock starts.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
from cuda.bindings import driver

PROCESSES = 9


def _seconds_in_this_process() -> float:
    with contextlib.suppress(RuntimeError):  # no driver: the launch then runs on the CPU
        driver.cuInit(0)
        driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    x, out = np.ones(1000, np.float32), np.zeros(1000, np.float32)
    start = time.perf_counter()
    from bench.kernels import add

    add[1](x, x, out, 1024)
    seconds = time.perf_counter() - start
    if not (out == 2).all():
        raise RuntimeError("the launch gave a wrong result")
    return seconds


def rows() -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"KT_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-m", "bench.warm_start"]
        _, *warm = (float(subprocess.check_output(command, env=settings)) for _ in range(1 + PROCESSES))
    return [{"name": "Import and first launch", "median_s": statistics.median(warm)}]


if __name__ == "__main__":
    print(_seconds_in_this_process())
