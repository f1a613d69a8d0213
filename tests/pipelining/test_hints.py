"""Each hint on the schedule takes effect, or `kt explain` says why not."""

import re

import pytest

import kt
from kt._cache.dependencies import Manifest
from kt.transpiler import explain
from mma.operands import Int, operands, product
from support import assert_equal, needs_nvrtc, poisoned

ZERO = kt.PaddingMode.ZERO
Latency = kt.Constant[int | None]


@kt.transpile
def multiply(a, b, c, TM: Int = 64, TN: Int = 64, TK: Int = 32, LOAD: Latency = None, STORE: Latency = None):
    m, n, acc = kt.bid(1), kt.bid(0), kt.zeros((TM, TN), kt.float32)
    for k in range(kt.cdiv(a.shape[1], TK)):
        left = kt.load(a, (m, k), (TM, TK), padding_mode=ZERO, latency=LOAD)
        right = kt.load(b, (k, n), (TK, TN), padding_mode=ZERO, latency=LOAD)
        acc = kt.mma(left, right, acc)
    kt.store(c, (m, n), acc, latency=STORE)


def arrays():
    return *operands((128, 320), (320, 128)), poisoned((128, 128))


def stages(kernel, arch, **constants):
    return int(re.search(r"kStages = (\d+)", kernel.emit(*arrays(), **constants, arch=arch, standalone=False))[1])


def unmet(kernel, arch="sm_90", **constants):
    signature, options = kernel._variant(arrays(), constants, arch)
    found = explain.examine(kernel._pyfunc, signature, options, Manifest(kernel._pyfunc, signature))
    return "\n".join(dict.fromkeys(each.problem for each in found.remarks if each.problem.startswith("The hint")))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"], indirect=True)
@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_num_stages_is_the_depth(launch, arch, count):
    kernel, (a, b, c) = multiply.replace_hints(num_stages=count), arrays()
    launch(kernel, (2, 2), a, b, c)
    assert_equal(c, product(a, b))
    assert stages(kernel, arch) == count and not unmet(kernel, arch)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_latency_is_the_depth_of_its_own_pipeline(arch):
    alone = multiply.replace_hints(occupancy=1)
    assert [stages(alone, arch, LOAD=count) for count in (3, 8)] == [3, 8] and not unmet(alone, arch, LOAD=8)
    assert "no room for more, with 3 blocks on an SM" in unmet(multiply, arch, LOAD=8)
    assert stages(alone.replace_hints(num_stages=4), arch, LOAD=5) == 5


@pytest.mark.parametrize("blocks", [1, 2, 4])
def test_occupancy_is_the_number_of_resident_blocks(blocks):
    kernel = multiply.replace_hints(occupancy=blocks)
    built = kernel.emit(*arrays(), arch="sm_90", standalone=False)
    assert f"__launch_bounds__(256, {blocks})" in built and not unmet(kernel)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_num_ctas_is_the_cluster(count):
    kernel = multiply.replace_hints(num_ctas=count)
    assert ("kt::Peer" in kernel.emit(*arrays(), arch="sm_90", standalone=False)) == (count > 1) and not unmet(kernel)


LARGE = {"TM": 128, "TN": 256, "TK": 64}


@pytest.mark.parametrize(
    ("hints", "constants", "arch", "expected"),
    [
        (
            {"num_stages": 8},
            LARGE,
            "sm_90",
            "`num_stages=8` gives this load 4 stages, because shared memory has no room",
        ),
        ({"num_stages": 3}, {}, "sm_75", "`num_stages=3` gives this load 2 stages, because sm_75 loads through"),
        (
            {"num_stages": 3},
            {"TN": 8, "TK": 8},
            "sm_80",
            "`num_stages=3` has no effect, because no loop has a pipeline",
        ),
        ({}, {"LOAD": 1}, "sm_90", "`latency=1` gives this load 3 stages, because with fewer it could not run ahead"),
        ({}, {"STORE": 4}, "sm_90", "`latency=4` has no effect, because this is no pipelined load"),
        ({"occupancy": 2}, LARGE, "sm_90", "`occupancy=2` is lowered to 1, because an SM lacks the shared memory"),
        ({"occupancy": 8}, {}, "sm_90", "`occupancy=8` is lowered to 4, because an SM lacks the registers"),
        ({"occupancy": 32}, {}, "sm_75", "`occupancy=32` is lowered to 2, because an SM lacks the shared memory"),
        ({"num_ctas": 8}, {}, "sm_90", "`num_ctas=8` gives clusters of 4, because a kernel with MMAs shares its loads"),
        ({"num_ctas": 2}, {}, "sm_80", "`num_ctas=2` has no effect, because a kernel with MMAs forms clusters only"),
    ],
)
def test_a_hint_that_is_not_met_is_explained(hints, constants, arch, expected):
    assert expected in unmet(multiply.replace_hints(**hints), arch, **constants)


@needs_nvrtc
def test_an_occupancy_that_an_mma_has_no_registers_for_still_compiles():
    @kt.transpile(occupancy=8)
    def once(a, b, c):
        left, right = -kt.load(a, (0, 0), (128, 64)), -kt.load(b, (0, 0), (64, 256))
        kt.store(c, (0, 0), kt.mma(left, right, kt.zeros((128, 256), kt.float32)))

    assert once.compile(*arrays(), arch="sm_90").spill_bytes == 0
    assert "`occupancy=8` is lowered to 1, because an SM lacks the registers" in unmet(once)
