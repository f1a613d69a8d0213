"""`kt.bench`. What it reports of a GPU's clock is tested against a fake one, in tests/runtime."""

import numpy as np
import pytest

import kt


@kt.autotune({"TILE": [64, 128]})
@kt.transpile(grid=lambda p: kt.cdiv(p.x.shape[0], p.TILE))
def accumulate(x, total, TILE: kt.Constant[int]):
    i = kt.bid(0)
    kt.store(total, (i,), kt.load(total, (i,), (TILE,)) + kt.load(x, (i,), (TILE,)))


def test_bench_counts_each_array_once_and_changes_none():
    x, total = np.ones(1000, np.float32), kt.to_device(np.zeros(1000, np.float32))
    timing = kt.bench(accumulate, None, (x, total))
    assert timing.bytes_moved == 8000 and timing.tflop_per_s is None and str(timing).endswith("GB/s")
    assert not total.numpy().any()


def test_bench_says_what_it_cannot_time():
    x = np.ones(4, np.float32)
    with pytest.raises(kt.CallError, match="a kernel, a grid and a tuple"):
        kt.bench(accumulate[1], x, x)
    with pytest.raises(kt.CallError, match="flops"):
        kt.bench(accumulate, 1, (x, x), flops="many")
    with pytest.raises(kt.LaunchError, match="nothing to time"):
        kt.bench(accumulate, 0, (x, x))
