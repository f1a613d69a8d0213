"""Exported launchers, built by nvcc into one program whose CUDA runtime is a stub."""

import ctypes
import os
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from cpp.tools import ON_A_STUB, STRICT, export, needs_nvcc, run
from kt.templates import versioned

pytestmark = needs_nvcc

HERE = Path(__file__).parent
EXPORTS = {
    "scale": ["--namespace", "acme::kernels", "--c-interface"],
    "shift": [],
    "fill": ["--arg", "z=float32[64,64]/[32,16]"],
    "matmul": ["--arg", "TM=128"],
    "weigh": ["--namespace", "acme", "--c-interface"],
    "mirror": [],
}
VARIANT = re.compile(r"^namespace (fast\w*|general) \{$.*?__launch_bounds__\((\d+)", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gen")
    for name, options in EXPORTS.items():
        assert export(f"{HERE}/exported.py:{name}", folder, *options) == 0
    return folder


@pytest.fixture(scope="module")
def calls(folder):
    """Return a function that runs calls.cpp under some settings, and returns what each call did."""
    sources = [folder / f"{name}.cu" for name in EXPORTS]
    stub = [*ON_A_STUB, HERE / "stub_runtime.cpp"]
    run(
        "nvcc",
        *STRICT,
        "-gencode=arch=compute_75,code=compute_75",
        f"-I{folder}",
        *sources,
        HERE / "calls.cpp",
        *stub,
        "-o",
        folder / "calls",
    )
    bounds = {
        f"THREADS_{source.stem}_{variant}": threads
        for source in sources
        for variant, threads in VARIANT.findall(source.read_text())
    }

    def outcomes(**settings):
        lines = run(folder / "calls", env=os.environ | bounds | settings).splitlines()
        return {label: outcome.strip() for label, _, outcome in (line.partition(": ") for line in lines)}

    return outcomes


def test_arguments_arrive_as_the_kernel_lays_them_out(calls):
    done = calls()
    assert done["dense"] == f"fast grid=1,1,1 cluster=1 stream=7 {struct.pack('<f', 0.25).hex()}"  # four blocks in it
    assert done["pitched"].split()[::4] == ["fast", struct.pack("<Q4i", 1 << 20, 4, 64, 128, 1).hex()]
    assert done["reversed"].split()[::4] == ["general", struct.pack("<Q2i2q", 1 << 20, 4, 64, -64, 1).hex()]
    assert done["declared grid"].endswith(struct.pack("<e", 2).hex())


def test_the_fast_variant_gets_only_what_it_assumes(calls):
    done = calls()
    general = ["misaligned", "odd pitch", "ragged", "transposed", "wide", "C strided", "aliased", "misaligned product"]
    expected = dict.fromkeys(general, "general") | dict.fromkeys(["interleaved", "C", "broadcast product"], "fast")
    assert {label: done[label].split()[0] for label in expected} == expected


def test_a_broken_contract_is_refused_with_its_reason(calls):
    done = calls()
    reasons = {
        "in place": "scale: out must not overlap x",
        "folded": "scale: out must not overlap itself",
        "extents differ": "scale: out.shape[1] must equal x.shape[1]",
        "null": "scale: x has a null or misaligned pointer, or a bad shape",
        "negative": "scale: x has a null or misaligned pointer, or a bad shape",
        "tall grid": "scale: the grid is out of range",
        "threads in the grid": "weigh: the kernel never tells apart the blocks along y; it takes blocks, not threads",
        "zero step": "shift: the grid divides by zero",
        "literal extent": "shift: x.shape[1] must equal 2",
    }
    assert {label: done[label] for label in reasons} == {label: f"error 1 {text}" for label, text in reasons.items()}


def test_arrays_of_structs_need_only_their_own_alignment(calls):
    done = calls()
    assert done["structs"].split()[::4] == ["fast", struct.pack("<Qi", (1 << 20) + 4, 8).hex()]
    assert done["C structs"].startswith("fast ")
    assert done["misaligned structs"].startswith("error 1 weigh: bodies has a null or misaligned pointer")


def test_grids_are_those_of_python(calls):
    done = calls()
    assert "grid=101,3,1" in done["declared grid"] and "grid=132,3,1" in done["capped grid"]
    assert "grid=4,4,1" in done["partition"]
    assert done["empty"] == ""


def test_hopper_gets_tensor_maps_and_clusters_that_divide_the_grid(calls, folder):
    done = calls()
    assert re.match(r"map\(type=1 rank=2 64x256 pitch=128 box=64x\d+ swizzle=3\) map.* fast_sm90a", done["product"])
    cluster = re.search(r"cluster=\*/(\d+)", (folder / "matmul.cu").read_text())
    assert f"cluster={cluster[1] if cluster else 1}" in done["product"] and "cluster=1" in done["odd product"]


def test_a_persistent_kernel_is_launched_on_its_workers(calls):
    assert "fast_sm90a grid=4,1,1" in calls()["product"]
    done = calls(MULTIPROCESSORS="3")
    assert "fast_sm90a grid=2,1,1" in done["product"] and "grid=2,1,1 cluster=1" in done["odd product"]
    assert "general grid=4,1,1" in done["misaligned product"]


def test_other_gpus_and_builds_fall_back_or_fail(calls):
    assert calls(THREADS_matmul_fast_sm90a="1")["product"].startswith("fast ")
    nothing = {f"THREADS_matmul_{variant}": "1" for variant in ("fast_sm90a", "fast", "general")}
    assert calls(**nothing)["product"].startswith("error 209 no variant")
    assert calls(SHARED_BYTES="1024")["product"].startswith("error 701")


def test_each_target_gets_code_or_a_stand_in(folder):
    def entries(arch):
        run("nvcc", *STRICT, f"-arch={arch}", "-ptx", folder / "matmul.cu", "-o", folder / "matmul.ptx")
        ptx = (folder / "matmul.ptx").read_text()
        return sorted(int(threads) > 1 for threads in re.findall(r"\.maxntid (\d+)", ptx)), "wgmma" in ptx

    assert entries("compute_90") == ([False, True, True], False)
    assert entries("compute_90a") == ([True, True, True], True)


def test_overlap_agrees_with_numpy(folder):
    source = folder / "overlap.cpp"
    source.write_text(
        f'#include "{versioned.path("kt/checks.h")}"\nnamespace checks = {versioned.namespace()};'
        + """
        extern "C" int overlaps(void* a, const int64_t* a_axes, void* b, const int64_t* b_axes) {
          const auto x = kt::Array<short, 3>::from(a, a_axes, a_axes + 3);
          return checks::overlap(x, kt::Array<int, 2>::from(b, b_axes, b_axes + 2)) + 2 * checks::overlaps_itself(x);
        }"""
    )
    run("nvcc", *STRICT, "-O2", "-cudart=none", "-shared", "-Xcompiler=-fPIC", source, "-o", folder / "overlap.so")
    overlaps = ctypes.CDLL(str(folder / "overlap.so")).overlaps
    random, seen = np.random.default_rng(0), set()
    for _ in range(2000):
        passed, starts = [], []
        for rank, size in ((3, 2), (2, 4)):
            shape, strides = random.integers(1, 5, rank), random.integers(-12, 13, rank)
            address = 4096 + size * int(random.integers(0, 20))
            passed += ctypes.c_void_p(address), (ctypes.c_int64 * (2 * rank))(*shape, *strides)
            starts.append([address + size * int(np.dot(index, strides)) for index in np.ndindex(*shape)])
        shared = not set(starts[0]).isdisjoint(start + k for start in starts[1] for k in (0, 2))
        expected = shared + 2 * (len(set(starts[0])) < len(starts[0]))
        assert overlaps(*passed) == expected
        seen.add(expected)
    assert seen == {0, 1, 2, 3}
