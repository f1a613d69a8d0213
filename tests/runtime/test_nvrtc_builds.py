"""Which NVRTC kt chooses: among empty files that stand for builds, and among the real ones of this machine."""

import itertools
import os
import re
import sys

import pytest
from fake_cuda import vectors
from sample_kernels import fresh, scale

import kt
from kt.runtime.cuda import driver, nvrtc, nvrtc_builds
from kt.runtime.sources import files
from support import needs_nvrtc

X = kt.ArrayLike(kt.float32, 64)
WHEELS = {"12": "site/nvidia/cuda_nvrtc/lib", "13": "site/nvidia/cu13/lib"}
REAL = [build for build in nvrtc_builds.installed() if build.release >= nvrtc_builds.OLDEST]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Return a function that leaves a machine only the given driver and builds, as `version` or `version@folder`."""
    for name in ("KT_NVRTC", "CUDA_PATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    monkeypatch.setattr(nvrtc_builds, "_LAYOUT", nvrtc_builds.LINUX._replace(system=()))
    monkeypatch.syspath_prepend(tmp_path / "site")
    folders = nvrtc_builds._folders
    monkeypatch.setattr(nvrtc_builds, "_folders", lambda: [f for f in folders() if f.startswith(str(tmp_path))])

    def set_up(driver_major, builds):
        monkeypatch.setattr(driver, "cuda_major", lambda: driver_major)
        for version, _, place in (build.partition("@") for build in builds.split()):
            folder = tmp_path / (place or WHEELS[version[:2]])
            folder.mkdir(parents=True, exist_ok=True)
            for name in (f"libnvrtc.so.{version[:2]}", f"libnvrtc-builtins.so.{version}"):
                (folder / name).touch()
        nvrtc_builds._choose.cache_clear()

    yield set_up
    nvrtc_builds._choose.cache_clear()


@pytest.mark.parametrize(
    "driver_major, builds, chosen",
    [
        (None, "12.8 13.0", "13.0"),
        (13, "12.8 13.5", "13.5"),
        (14, "12.8 13.5", "13.5"),
        (12, "12.8 13.5", "12.8"),
        (13, "12.4", "12.4"),
        (12, "13.5", "13.5"),  # which still compiles, though a launch is refused
        (12, "12.1 13.5 12.6@toolkit/lib64", "12.6"),
        (12, "12.6 12.9@toolkit/lib64", "12.6"),
        (13, "12.8 13.1@conda/lib 13.2@toolkit/lib64", "13.1"),
        (13, "12.8@conda/lib 13.0@conda/lib 13.10@conda/lib", "13.10"),
    ],
)
def test_the_newest_that_the_driver_can_load_is_chosen(machine, driver_major, builds, chosen):
    machine(driver_major, builds)
    assert nvrtc.version() == chosen
    assert ("--no-cache" in nvrtc.flags("sm_90")) == chosen.startswith("13")


@pytest.mark.parametrize(
    "setting, chosen",
    [
        ("12", "12.8"),
        (" 12.9 ", "12.9"),
        ("", "13.5"),
        ("other/lib64/libnvrtc.so.12", "12.4"),
        ("other/lib64", "13.0"),
        ("other", "13.0"),
        ("target", "12.6"),
    ],
)
def test_kt_nvrtc_is_a_version_or_a_path(machine, monkeypatch, tmp_path, setting, chosen):
    machine(13, "12.8 13.5 12.9@toolkit/lib64 12.4@other/lib64 13.0@other/lib64 12.6@target/nvidia/cuda_nvrtc/lib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KT_NVRTC", setting)
    assert nvrtc.version() == chosen


@pytest.mark.parametrize(
    "builds, setting, message",
    [
        ("", "", "no NVRTC to compile with; it found none.*pip install --upgrade nvidia-cuda-nvrtc-cu12"),
        ("12.1", "", r"NVRTC 12\.1 in .* \(too old: kt needs 12\.4\).*--target"),
        ("12.1 13.0", "12", r"KT_NVRTC is 12, .*13\.0 in .*12\.1 in .*too old.*cu12"),
        ("12.1 13.0", "site/nvidia/cuda_nvrtc", r"12\.1 in .*too old"),
        ("13.0", "11", "KT_NVRTC is 11, .*help: unset KT_NVRTC$"),
        ("13.0", "newest", "KT_NVRTC names .*newest, which holds no NVRTC"),
        ("13.0", "site/nvidia/cu13/lib/libnvrtc-builtins.so.13.0", "holds no NVRTC"),
        ("13.0", "", r"NVRTC 13\.0 in .* cannot be loaded: .*install it again"),
    ],
)
def test_an_unusable_nvrtc_is_refused_by_name(machine, monkeypatch, tmp_path, builds, setting, message):
    machine(12, builds)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KT_NVRTC", setting)
    with pytest.raises(kt.SetupError, match=f"(?s){message}"):
        fresh(scale).compile(X, X, 2.0, arch="sm_90")


@pytest.mark.parametrize(
    "builds, setting, message",
    [
        ("13.5", "", r"supports CUDA 12\.2, so kt needs an NVRTC 12; it found NVRTC 13\.5.*nvidia-cuda-nvrtc-cu12"),
        ("12.1 13.5", "", r"needs an NVRTC 12; .*12\.1 in .*too old"),
        ("12.8 13.5", "13", r"KT_NVRTC chooses NVRTC 13\.5 .* CUDA 12\.2 cannot load.*set it to 12"),
    ],
)
def test_a_launch_needs_code_that_the_driver_can_load(machine, fake_gpu, monkeypatch, builds, setting, message):
    machine(12, builds)
    driver.find().version = 12020
    monkeypatch.setenv("KT_NVRTC", setting)
    with pytest.raises(kt.SetupError, match=f"(?s){message}"):
        fresh(scale)[1](*vectors(), 2.0)


def test_the_names_and_folders_of_windows(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(nvrtc_builds, "_LAYOUT", nvrtc_builds.WINDOWS)
    for folder, major, minor in [("site/torch/lib", 12, 8), ("site/nvidia/cu13/bin/x86_64", 13, 0)]:
        (tmp_path / folder).mkdir(parents=True)
        for name in (f"nvrtc64_{major}0_0.dll", f"nvrtc-builtins64_{major}{minor}.dll"):
            (tmp_path / folder / name).touch()
    for major, version in [(12, "12.8"), (13, "13.0")]:
        machine(major, "")
        assert nvrtc.version() == version


def test_nvrtc_12_gets_only_the_headers_of_cuda_12(machine, tmp_path):
    machine(12, "12.8 13.0 12.6@toolkit/lib64 13.1@conda/lib")
    cuda12, cuda13 = (
        ["site/nvidia/cuda_runtime/include", "toolkit/include"],
        ["site/nvidia/cu13/include", "conda/include"],
    )
    for folder in cuda12 + cuda13:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "cuda_runtime.h").touch()
    assert [f for f in files.nvidia_dirs() if f.startswith(str(tmp_path))] == [str(tmp_path / f) for f in cuda12]


def test_builds_have_their_own_keys_in_the_cache(machine, monkeypatch, tmp_path):
    machine(13, "12.8 13.0 12.8@toolkit/lib64")
    (tmp_path / "toolkit/lib64/libnvrtc.so.12").write_text("another patch")
    identities = set()
    for setting in ("12", "13", str(tmp_path / "toolkit")):
        monkeypatch.setenv("KT_NVRTC", setting)
        identities.add(nvrtc.identity())
    assert len(identities) == 3


@needs_nvrtc
def test_a_shipped_cache_from_another_nvrtc_is_explained(request, monkeypatch, cache_dir):
    fresh(scale).compile(X, X, 2.0, arch="sm_90")
    request.getfixturevalue("machine")(12, "12.6 13.5")
    monkeypatch.setenv("KT_CACHE_ONLY", "1")
    with pytest.raises(kt.SetupError, match=r"(?s)KT_CACHE_ONLY.*NVRTC 12\.6 in .*for CUDA 12.*KT_NVRTC=12\.6 there"):
        fresh(scale).compile(X, X, 2.0, arch="sm_90")


@needs_nvrtc
@pytest.mark.skipif(sys.platform != "linux", reason="uses the names and the loader of Linux")
def test_a_library_beside_the_builtins_of_another_release_is_refused(tmp_path, monkeypatch):
    build = nvrtc_builds.chosen()
    (tmp_path / os.path.basename(build.library)).symlink_to(build.library)
    (tmp_path / f"libnvrtc-builtins.so.{build.release[0]}.99").symlink_to(build.builtins)
    monkeypatch.setenv("KT_NVRTC", str(tmp_path))
    with pytest.raises(kt.SetupError, match=rf"is NVRTC {build.version}, but its nvrtc-builtins is 1\d\.99"):
        fresh(scale).compile(X, X, 2.0, arch="sm_90")


@needs_nvrtc
def test_cpp_for_a_gpu_that_nvrtc_lacks_is_not_blamed():
    with pytest.raises(kt.SetupError, match="cannot compile for compute_99; it knows sm_75, "):
        nvrtc.compile_source("", "k.cu", {}, nvrtc.flags("compute_99"))


@needs_nvrtc
@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's map")
def test_a_warm_start_loads_no_nvrtc(run_python, cache_dir):
    script = """
        import kt

        @kt.transpile
        def fill(x):
            kt.store(x, 0, kt.ones(64, kt.float32))

        assert fill.compile(kt.ArrayLike(kt.float32, 64), arch="sm_90").cubin
        print("libnvrtc" in open("/proc/self/maps").read())
    """
    assert [run_python(script), run_python(script)] == ["True", "False"]


@pytest.mark.parametrize("other, own", list(itertools.permutations(REAL[:3], 2)), ids=lambda build: build.version)
def test_the_build_that_another_library_loaded_first_is_not_used(run_python, monkeypatch, other, own):
    monkeypatch.setenv("KT_NVRTC", own.library)
    script = f"""
        import ctypes
        ctypes.CDLL({other.library!r}, ctypes.RTLD_GLOBAL), ctypes.CDLL({other.builtins!r}, ctypes.RTLD_GLOBAL)
        from kt.runtime.cuda import nvrtc
        source = 'extern "C" __global__ void k(float* x) {{ *x = sinf(*x); }}'
        print(nvrtc.compile_source(source, "k.cu", {{}}, nvrtc.flags("sm_90")).ptx)
    """
    assert re.search(rf"release {own.version},", run_python(script))
