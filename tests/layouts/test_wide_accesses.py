"""The benchmark's memory-bound kernels, as PTX: every access to an array moves 16 bytes, and nothing spills."""

import re

import ml_dtypes  # noqa: F401 (it gives NumPy the name bfloat16)
import numpy as np
import pytest

from bench.suite import PROBLEMS
from support import needs_nvrtc

LAUNCHES = [
    pytest.param(problem, launch, id=f"{problem.name} {launch.label}")
    for problem in PROBLEMS
    if problem.group == "memory"
    for launch in problem.launches
]
_ACCESS = re.compile(r"\b(ld|st)\.global(?:\.[\w:]+)*?(?:\.v(\d))?\.[busf](\d+)\s")


def small_like(buffer):
    """Return an array that the compiler cannot tell from the benchmark's."""
    return np.zeros([min(extent, 1024) for extent in buffer.shape], buffer.dtype)


@needs_nvrtc
@pytest.mark.parametrize(("problem", "launch"), LAUNCHES)
def test_accesses_move_16_bytes_and_nothing_spills(problem, launch):
    arguments = (*map(small_like, problem.buffers), *launch.arguments)
    ptx = launch.kernel.emit(*arguments, arch="sm_90", stage="ptx")
    widths = {(kind, int(count or 1) * int(bits) // 8) for kind, count, bits in _ACCESS.findall(ptx)}
    assert widths == {("ld", 16), ("st", 16)}
    assert ".local" not in ptx
    assert launch.kernel.compile(*arguments, arch="sm_90").spill_bytes == 0
