"""Times the compilation of attention with its body repeated. It needs no GPU."""

import inspect
import multiprocessing
import os
import resource
import runpy
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import kt
from bench import kernels

COPIES = (1, 10)
ARGUMENTS = (*[kt.ArrayLike(kt.bfloat16, (64, 4096, 128))] * 4, 0.125, 128, 128, 128, True)


def _measure(folder: Path, copies: int, name: str) -> dict[str, Any]:
    module, body = inspect.getsource(kernels), inspect.getsource(kernels.attention).split('"""\n', 1)[1]
    path = folder / f"{name}.py"
    path.write_text(module.replace(body, body * copies).replace("def attention(", f"def {name}("), encoding="utf-8")
    kernel = runpy.run_path(str(path))[name]
    start = time.process_time()
    kernel.emit(*ARGUMENTS, arch="sm_90", standalone=False)
    written = time.process_time()
    kernel.compile(*ARGUMENTS, arch="sm_90")
    compiled, peak_mib = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"name": str(copies), "kt_s": written - start, "nvrtc_s": compiled - written, "peak_mib": peak_mib}


def _rows_of_this_process() -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KT_CACHE_DIR"] = os.path.join(folder, "cache")
        _measure(Path(folder), 1, "warm_up")
        return [_measure(Path(folder), copies, f"attention_{copies}") for copies in COPIES]


def rows() -> list[dict[str, Any]]:
    # A child of the fork server has a peak memory of its own, where a spawned one would inherit this process's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_rows_of_this_process).result()
