"""Times the compilation of attention with its body repeated: `python -m bench.scaling`. It needs no GPU."""

import inspect
import os
import resource
import runpy
import tempfile
import time
from pathlib import Path

import kt
from bench import kernels

COPIES = (1, 10)
ARGUMENTS = (*[kt.ArrayLike(kt.bfloat16, (64, 4096, 128))] * 4, 0.125, 128, 128, 128, True)


def _measure(folder: Path, copies: int, name: str) -> str:
    module, body = inspect.getsource(kernels), inspect.getsource(kernels.attention).split('"""\n', 1)[1]
    path = folder / f"{name}.py"
    path.write_text(module.replace(body, body * copies).replace("def attention(", f"def {name}("), encoding="utf-8")
    kernel = runpy.run_path(str(path))[name]
    start = time.process_time()
    kernel.emit(*ARGUMENTS, arch="sm_90", standalone=False)
    written = time.process_time()
    kernel.compile(*ARGUMENTS, arch="sm_90")
    compiled, peak_mib = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return f"{copies:2} x attention: kt {written - start:.2f} s, NVRTC {compiled - written:.1f} s, {peak_mib} MiB"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KT_CACHE_DIR"] = os.path.join(folder, "cache")
        _measure(Path(folder), 1, "warm_up")
        for copies in COPIES:
            print(_measure(Path(folder), copies, f"attention_{copies}"), flush=True)


if __name__ == "__main__":
    main()
