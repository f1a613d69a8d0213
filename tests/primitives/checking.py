"""What the tests of checked mode share. A kernel's `fault` argument plants one fault, and 0 gives its correct twin."""

from pathlib import Path

from hand_written import kernel

RELAXED, ACQUIRE, RELEASE, ACQ_REL = range(4)
BLOCK, CLUSTER, DEVICE = range(3)

_ORDERED = (Path(__file__).parent / "ordered.cuh").read_text()


def checked_kernel(parameters, body, headers=""):
    """Return a kernel that has the helpers of ordered.cuh, its thread's index `t`, and its shared memory as `slots`."""
    opening = "[[maybe_unused]] const int t = threadIdx.x; [[maybe_unused]] int* slots = &kt::shared_memory<int>();\n"
    return kernel(f"ptx/memory ptx/site ptx/fence ptx/warp {headers}", parameters, opening + body, _ORDERED)
