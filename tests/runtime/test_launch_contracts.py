"""Blocks, clusters, partitions, `Disjoint` and checked mode, on hand-written programs."""

import numpy as np
import pytest
from fake_cuda import CupyArray

import kt
from kt._core.abi import ArrayParameter, Ownership, ReportParameter, Site
from kt._core.errors import Location

NOTHING = 'extern "C" __global__ void idle() {}'


def idle(x): ...


def array(*shape):
    return CupyArray(np.zeros(shape, np.float32))


def test_over_covers_a_shape_with_whole_clusters(fake_gpu, handwritten):
    kernel, x = (
        handwritten(idle, NOTHING, [], block=(8, 4, 1), cluster=2).replace_hints(block=(8, 4), cluster=2),
        array(1),
    )
    for shape in (17, (5, 16), [3, 9, 33], 0, 17):
        kernel.over(shape)(x)
    kernel[lambda p: p.block[1]](x)
    assert [launch.grid for launch in fake_gpu.launches] == [(4, 1, 1), (2, 2, 1), (6, 3, 3), (4, 1, 1), (4, 1, 1)]
    assert {launch.cluster for launch in fake_gpu.launches} == {2}
    with pytest.raises(kt.LaunchError, match="clusters of 2.*3 along x"):
        kernel[3](x)
    with pytest.raises(kt.LaunchError, match="non-negative"):
        kernel.over((1, -1))
    with pytest.raises(kt.LaunchError, match="tile kernel"):
        kt.transpile(idle).over(4)


def test_over_follows_a_tuned_block(fake_gpu, handwritten):
    tuned, x = kt.autotune({"block": [8, 32]})(handwritten(idle, NOTHING, [])), array(1)
    fake_gpu.duration_ms = lambda launch: launch.grid[0]
    for _ in range(2):
        tuned.over(64)(x)
        assert fake_gpu.launches[-1].grid == (2, 1, 1)


@pytest.mark.parametrize("block", [0, 1025, (32, 33), (1, 1, 65), (1, 1, 1, 1), 32.0, [32], ()])
def test_an_impossible_block_is_refused(block):
    with pytest.raises(ValueError, match="block"):
        kt.transpile(block=block)


def test_partitions_make_the_grid(fake_gpu, handwritten):
    def idle(z: kt.Partition, other): ...

    kernel, z = handwritten(idle, NOTHING, []), array(9, 8)
    for pieces in [(4, 8), (4, 8), (9, 2), (4, 8)]:
        kernel(kt.partition(z, pieces), 1)
    kernel.bind(None, kt.partition(array(2, 3, 4, 5), (1, 1, 2, 2)), 1)()
    assert [launch.grid for launch in fake_gpu.launches] == [(3, 1, 1), (3, 1, 1), (1, 4, 1), (3, 1, 1), (2, 3, 6)]
    pieces = kt.partition(z, (4, 8))
    for launch, message in [
        (lambda: kernel[2](pieces, 1), r"`z`.*\(3, 1, 1\), but the launch has \(2, 1, 1\)"),
        (lambda: kernel[3](z, 1), "`z`.*whole array"),
        (lambda: kernel(pieces, z), "`z`.*Partition, but overlaps `other`"),
        (lambda: kernel(pieces, kt.partition(array(8), 2)), "`other`.*makes the grid"),
        (lambda: kernel(kt.partition(z, 4), 1), "`z`.*pieces of shape"),
        (lambda: kernel(kt.partition(array(1, 70000), (1, 1)), 1), "`z`.*65535"),
        (lambda: kt.partition(z, (0, 8)), "positive"),
    ]:
        with pytest.raises(kt.LaunchError, match=message):
            launch()


def test_threads_may_not_share_the_index_of_a_disjoint(fake_gpu, handwritten):
    def idle(out: kt.Disjoint, x): ...

    kernel, out = handwritten(idle, NOTHING, [], ownership=(Ownership(0, (0,)),)), array(64)
    kernel[2](out, 1)
    for grid, other, message in [((2, 2), 1, "2 threads along y"), (2**26 + 1, 1, "wrap"), (2, out, "overlaps `x`")]:
        with pytest.raises(kt.LaunchError, match=f"`out`.*Disjoint.*{message}"):
            kernel[grid](out, other)
    assert len(fake_gpu.launches) == 1


def poke(x): ...


POKE = """
    struct Report { unsigned site, block[3], thread[3], unused; long long index[8], extent[8]; };
    struct Floats { float* data; int shape[1]; int strides[1]; };
    extern "C" __global__ void poke(Floats x, Report* report) {
      const int i = blockIdx.x * 4 + threadIdx.x;
      if (i < x.shape[0]) x.data[i] = 1;
      else if (report && i == x.shape[0]) *report = {1, {blockIdx.x, 0, 0}, {threadIdx.x, 0, 0}, 0, {i}, {x.shape[0]}};
    }
"""


def poker(handwritten):
    site = Site("write", Location("poke.py", 3, 4, 8, "    x[i] = 1"), "x", 1)
    parameters = [ArrayParameter(0), ReportParameter()]
    return handwritten(poke, POKE, parameters, written=(0,), block=(4, 1, 1), sites=(site,))


def test_a_checked_launch_raises_its_fault_except_under_capture(fake_gpu, handwritten, monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")
    kernel, x = poker(handwritten), array(6)
    for launch in (lambda: kernel[2](x), kernel.bind(2, x)):
        kernel[1](x)
        with pytest.raises(
            kt.CheckError, match=r"poke.py:3:5.*thread \(2, 0, 0\) of block \(1, 0, 0\).*`x\[6\]`"
        ) as caught:
            launch()
        assert (caught.value.array, caught.value.index) == ("x", (6,))
    fake_gpu.capturing, waits = True, fake_gpu.calls["synchronize"]
    kernel[2](x)
    assert fake_gpu.calls["synchronize"] == waits and (x.host == 1).all()


@pytest.mark.gpu
def test_a_fault_leaves_a_real_gpu_usable(handwritten, monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")
    kernel, x = poker(handwritten), np.zeros(6, np.float32)
    with pytest.raises(kt.CheckError, match=r"x\[6\]"):
        kernel[2](x)
    kernel[1](x)
    assert (x[:4] == 1).all()


def test_a_dependent_launch_sets_its_attribute_beside_the_cluster(fake_gpu, handwritten):
    kernel, x = handwritten(idle, NOTHING, [], cluster=2), array(1)
    wanted = [(1, True), (2, True), (1, False), (2, False), (1, True)]
    for grid, dependent in wanted:
        kt.launch(0, (grid,), kernel, (x,), programmatic_dependent_launch=dependent)
    assert [(launch.cluster, launch.dependent) for launch in fake_gpu.launches] == wanted
