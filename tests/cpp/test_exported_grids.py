"""An export that synchronises its grid and sizes its shared memory at launch: on a stub, and on a GPU."""

import ctypes
import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import kt
from cpp.tools import ON_A_STUB, STRICT, STUB_RUNTIME, export, needs_nvcc, run
from kt import simt

pytestmark = needs_nvcc

INVALID_VALUE, TOO_LARGE = 1, 720


def spare(a, b):
    return max(a % b, 3 - a // b) + min(kt.cdiv(a, b), 2) + (-a >> 1) + (1 << b % 4) + ((a**2 | b) & ~abs(b) & 15)


@kt.transpile(block=32)
def reverse(x: kt.Out[kt.int32, int], a: int, b: kt.int64):
    kept, other = simt.shared(len(x), kt.int32), simt.shared((spare(a, b), 3), kt.int8)
    i = simt.index()
    if i >= len(x):
        return
    kept[i] = x[len(x) - 1 - i] + other.size
    simt.sync_grid()
    x[i] = kept[i]


def built(folder, *options):
    assert export(f"{Path(__file__)}:reverse", folder, "--namespace", "acme", "--c-interface") == 0
    run("nvcc", *STRICT, "-shared", "-Xcompiler=-fPIC", folder / "reverse.cu", *options, "-o", folder / "reverse.so")
    library = ctypes.CDLL(str(folder / "reverse.so"))
    library.acme_reverse_launch_last_refusal.restype = ctypes.c_char_p
    return library


def arguments(length, a, b, address=1 << 20):
    return ctypes.c_void_p(address), (ctypes.c_int64 * 1)(length), None, a, ctypes.c_int64(b)


@pytest.fixture(scope="module")
def stubbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gen")
    (folder / "stub.cpp").write_text(STUB_RUNTIME)
    return built(folder, "-gencode=arch=compute_75,code=compute_75", *ON_A_STUB, folder / "stub.cpp")


def seen(library, name):
    return ctypes.c_int.in_dll(library, name).value


def test_the_launcher_computes_each_shape_as_python_does(stubbed):
    for a, b in itertools.product(range(-9, 10), [-7, -2, 1, 3, 4]):
        status, rows = stubbed.acme_reverse_launch(2, 1, 1, *arguments(50, a, b), None), spare(a, b)
        if rows < 0:
            assert status == INVALID_VALUE and b"other is negative" in stubbed.acme_reverse_launch_last_refusal()
        else:
            assert (status, seen(stubbed, "cooperative")) == (0, 1)
            assert seen(stubbed, "shared_bytes") == 16 + 208 + kt.cdiv(3 * rows, 16) * 16
    for a, b in [(1, 0), (1, 2**32 + 1), (-(2**31), 3)]:
        assert stubbed.acme_reverse_launch(2, 1, 1, *arguments(50, a, b), None) == INVALID_VALUE


def test_it_refuses_what_does_not_fit(stubbed):
    most = ctypes.c_int()
    assert stubbed.acme_reverse_launch_max_resident_blocks(ctypes.byref(most), *arguments(20_000, 0, 1)) == 0
    assert most.value == 4
    assert stubbed.acme_reverse_launch(4, 1, 1, *arguments(20_000, 0, 1), None) == 0
    assert stubbed.acme_reverse_launch(5, 1, 1, *arguments(20_000, 0, 1), None) == TOO_LARGE
    assert b"has 5 blocks, but at most 4 fit" in stubbed.acme_reverse_launch_last_refusal()
    assert stubbed.acme_reverse_launch(1, 1, 1, *arguments(25_000, 0, 1), None) == INVALID_VALUE
    assert b"need 100032 bytes of shared memory, but a block has 100000" in stubbed.acme_reverse_launch_last_refusal()
    assert seen(stubbed, "blocks") == 4


def test_the_barrier_is_that_of_cooperative_groups(tmp_path):
    """The two share the driver's counter, so they must find it in the same place."""

    def steps(ptx):
        high, low = (re.search(rf"mov\.u32 (%r\d+), %envreg{number};", ptx)[1] for number in (1, 2))
        widened = [re.search(rf"cvt\.u64\.u32\s+(%rd\d+), {half};", ptx) for half in (high, low)]
        high, low = (found[1] if found else half for found, half in zip(widened, (high, low), strict=True))
        is_joined = re.search(rf"bfi\.b64\s+%rd\d+, {high}, {low}, 32, 32|shl\.b64\s+%rd\d+, {high}, 32", ptx)
        offsets = re.findall(r"add\.s64\s+%rd\d+, %rd\d+, (\d+);", ptx)
        return bool(is_joined), set(offsets), re.findall(r"(?:atom|ld)\.\S*gpu\S*|-2147483647", ptx)

    @kt.transpile(block=32)
    def ours():
        simt.sync_grid()

    theirs = "#include <cooperative_groups.h>\n__global__ void k() { cooperative_groups::this_grid().sync(); }\n"
    (tmp_path / "theirs.cu").write_text(theirs)
    (tmp_path / "ours.cu").write_text(ours.emit(arch="sm_80"))
    run("nvcc", "-std=c++17", "-arch=sm_80", "-ptx", "ours.cu", "theirs.cu", cwd=tmp_path)
    found, wanted = (steps((tmp_path / name).read_text()) for name in ("ours.ptx", "theirs.ptx"))
    assert found == wanted and wanted[:2] == (True, {"4"})


@pytest.mark.gpu
def test_on_a_gpu(tmp_path, card_arch):
    torch = pytest.importorskip("torch")
    library, x = built(tmp_path, f"-arch=sm_{card_arch}"), torch.arange(100, dtype=torch.int32, device="cuda")
    assert library.acme_reverse_launch(5, 1, 1, *arguments(100, 0, 1, x.data_ptr()), None) == 0
    np.testing.assert_array_equal(x.cpu().numpy(), np.arange(100)[::-1] + 3 * spare(0, 1))
