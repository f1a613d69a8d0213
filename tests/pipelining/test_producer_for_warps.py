"""A producer that loads by TMA for MMAs that are not asynchronous, as on Blackwell."""

import re

import pytest

import kt
from bench import kernels
from mma.operands import operands, product
from pipelining.test_workloads import assert_attention
from support import assert_equal, needs_nvrtc, poisoned, sample


@pytest.fixture(params=["sm_90", "sm_120"])
def arch(request, monkeypatch, card_arch):
    if card_arch not in (None, int(request.param.removeprefix("sm_"))):
        pytest.skip(f"an sm_{card_arch} card cannot run code for {request.param}; KT_BACKEND=cpu can")
    monkeypatch.setenv("KT_ARCH", request.param)
    return request.param


def test_matmul(arch, monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1" if arch == "sm_120" else "0")  # the CPU then looks for races too
    kernel = kernels.matmul.replace_hints(max_tier="mma.sync", occupancy=1)
    (a, b), c = operands((184, 264), (264, 120)), poisoned((184, 120), "float16")
    kernel[6](a, b, c, 64, 64, 32)
    assert_equal(c, product(a, b).astype("float16"))
    source = kernel.emit(a, b, c, 64, 64, 32, arch=arch, standalone=False)
    assert all(each in source for each in ("kt::tma_pipeline", "kt::warp_mma", "kt::tma_store_tile"))
    assert ("kt::Peer" in source) == (arch == "sm_90")


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_attention(arch):
    (q, k, v), out = (sample((1, 152, 64), "float16", seed) for seed in range(3)), poisoned((1, 152, 64), "float16")
    kernel, arguments = kernels.attention.replace_hints(max_tier="mma.sync"), (q, k, v, out, 1 / 8, 64, 32, 64, True)
    kernel[3, 1](*arguments)
    assert "kt::tma_pipeline" in kernel.emit(*arguments, arch=arch, standalone=False)
    assert_attention(out, q, k, v, causal=True)


def test_small_tiles_keep_their_registers_for_more_blocks():
    matrix = kt.ArrayLike(kt.bfloat16, (1024, 1024))
    source = kernels.matmul.emit(matrix, matrix, matrix, 32, 32, 32, arch="sm_100", standalone=False)
    assert "kt::cp_async_pipeline" in source and "producer.is_active" not in source


@needs_nvrtc
@pytest.mark.parametrize("target, stages", [("sm_100", 4), ("sm_120", 2)])
def test_the_largest_tile_keeps_its_stages_and_its_registers(target, stages):
    matrix = kt.ArrayLike(kt.bfloat16, (1024, 1024))
    built = kernels.matmul.compile(matrix, matrix, matrix, 128, 256, 64, arch=target)
    assert built.target == f"{target}a" and not re.search(r"C75\d\d", built.log)
    assert f"kStages = {stages};" in built.source and "kt::setmaxnreg_inc<232>" in built.source
