"""What the tests of launches share."""

import contextlib

import pytest

import kt

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

DEVICE = "cuda" if torch.cuda.is_available() and kt.runtime.settings.backend() != "cpu" else "cpu"


@triton.jit
def add(x_ptr, out_ptr, n, step=1.0, BLOCK: tl.constexpr = 64):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask=offsets < n) + step, mask=offsets < n)


def covering(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def ramp(*shape, dtype=torch.float32):
    return torch.arange(torch.Size(shape).numel(), device=DEVICE).to(dtype).reshape(shape)


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


@contextlib.contextmanager
def slow_launches():
    """Collect the name of the kernel of each launch that takes the slow path."""
    names = []
    kt._kernel.WATCHERS.append(lambda kernel, grid, given: names.append(kernel.__name__))
    try:
        yield names
    finally:
        kt._kernel.WATCHERS.pop()
