"""A failed `assert` is the fault that is reported, and it ends the kernel."""

import numpy as np
import pytest

import kt
from kt import simt


@pytest.fixture(params=["plain", "checked"])
def fails(request):
    """Expects the failure of `assert step > 0`. By default that would end the CUDA context."""
    request.getfixturevalue("checked" if request.param == "checked" else "on_cpu")
    return pytest.raises(kt.Error, match="assertion.*step > 0")


@pytest.mark.parametrize("block", [None, 1, 64])
def test_the_loop_that_it_guards_does_not_run(fails, block):
    @kt.transpile(block=block)
    def walk(x, step: int):
        assert step > 0
        i = 0
        while i < len(x):
            x[i] += 1
            i += step

    x = np.zeros(4, "float32")
    with fails:
        walk[1](x, 0)
    assert not x.any()


def test_no_thread_of_a_tile_kernel_goes_on(fails):
    @kt.transpile
    def fill(x, step: int):
        assert step > 0
        kt.store(x, kt.bid(0), kt.ones((1024,), x.dtype))
        x[1 << 20] = 0

    x = np.zeros(8192, "float32")
    with fails:
        fill[8](x, 0)
    assert not x.any()


def test_those_that_wait_for_its_thread_are_not_blamed(fails):
    def publish(flag, step):
        assert step > 0
        simt.atomic_store(flag, 0, 1)

    @kt.transpile(block=64)
    def waiting(flag, step: int):
        if simt.index() == 40:
            publish(flag, step)
        while simt.atomic_load(flag, 0) == 0:
            pass
        simt.sync()
        simt.atomic_add(flag, 0, simt.warp_sum(1))

    with fails:
        waiting[1](np.zeros(1, "int32"), 0)


def test_in_a_cluster(clusters, fails):
    @kt.transpile(block=32, cluster=2)
    def swap(out, steps):
        board, step = simt.shared(32, kt.int32), steps[simt.cluster_rank()]
        assert step > 0
        board[simt.thread_idx()] = step
        simt.cluster_sync()
        out[simt.index()] = simt.cluster_shared(board, 1 - simt.cluster_rank())[0]
        simt.cluster_sync()

    with fails:
        swap[2](np.zeros(64, "int32"), np.array([1, 0], "int32"))


def test_beside_a_pipeline(fails):
    @kt.transpile
    def product(a: kt.In, c: kt.Out, step: int):
        assert step > 0
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 64)):
            acc = kt.mma(kt.load(a, (0, k), (64, 64)), kt.load(a, (0, k), (64, 64)).T, acc)
        kt.store(c, (0, 0), acc)

    with fails:
        product[1](np.zeros((64, 2048), "float16"), np.zeros((64, 64), "float32"), 0)


def test_a_loop_ends_after_another_kind_of_fault(checked):
    @kt.transpile(block=1)
    def search(x):
        i = 0
        while x[i] != 7:
            i = (i + 1) % 1000

    with pytest.raises(kt.CheckError, match=r"reads `x\[4\]`"):
        search[1](np.zeros(4, "int32"))


@pytest.fixture
def nvrtc_is_strict():
    """A call of the assertion's function makes ptxas note that it serialises `wgmma`."""
    return False
