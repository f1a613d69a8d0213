"""`kt doctor`, `kt new` and `kt cache`."""

import os
import subprocess
import sys

import pytest

from kt.runtime.cache import store
from kt.runtime.cuda import driver, nvrtc_builds
from support import needs_nvrtc


def test_doctor_runs_a_kernel_on_a_sound_machine(command):
    status, printed = command("doctor")
    assert status == 0 and "matches NumPy" in printed and "FAULT" not in printed


@pytest.mark.parametrize(
    ("settings", "fault", "fix"),
    [
        ({"KT_BACKEND": "gpu"}, "KT_BACKEND is 'gpu'", "set it to auto, cuda or cpu"),
        ({"KT_BACKEND": "cpu", "CXX": "no-such-compiler"}, "CXX names no-such-compiler", "set CXX to"),
        ({"KT_BACKEND": "cuda"}, "no NVIDIA driver is installed", "r535"),
    ],
)
def test_doctor_gives_the_fix_for_a_fault(command, monkeypatch, settings, fault, fix):
    monkeypatch.setattr(driver, "find", lambda: "no NVIDIA driver is installed")
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    status, printed = command("doctor")
    lines = printed.splitlines()
    at = next(index for index, line in enumerate(lines) if line.startswith("FAULT"))
    assert status == 1 and fault in lines[at] and fix in lines[at + 1]


def test_doctor_finds_a_cache_that_cannot_be_made(command, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    status, printed = command("doctor")
    assert status == 1 and "cannot be created" in printed and "set KT_CACHE_DIR" in printed


def test_doctor_finds_a_temporary_folder_that_cannot_be_written(command, monkeypatch, tmp_path):
    monkeypatch.setenv("KT_BACKEND", "cpu")
    monkeypatch.setenv("KT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    status, printed = command("doctor")
    assert status == 1 and "cannot write to the temporary folder" in printed and "set TMPDIR" in printed


@needs_nvrtc
def test_doctor_says_which_nvrtc_it_chose_and_why(command, monkeypatch):
    build = nvrtc_builds.chosen()
    monkeypatch.setenv("KT_NVRTC", build.library)
    [line] = [line for line in command("doctor")[1].splitlines() if line.split()[1] == "NVRTC"]
    assert line.startswith("ok") and f"{build.version} ({build.library})" in line and "as KT_NVRTC names its" in line


def test_doctor_imports_the_frameworks_before_it_starts_cuda(tmp_path):
    modules = {
        "torch": "import types; version = types.SimpleNamespace(cuda='13.0')",
        "jax": "from kt.runtime.cuda import driver; assert driver.find.cache_info().misses == 0",
        "cupy": "raise OSError('libcudart.so.12:\\n no such file')",
    }
    for name, text in modules.items():
        (tmp_path / f"{name}.py").write_text(text)
    script = """
import importlib.metadata, types, kt.cli.doctor
from kt.runtime.cuda import driver
versions = {"torch": "2.11.0", "jax": "0.10.0", "cupy-cuda12x": "14.0", "nvidia-cuda-nvrtc-cu12": "12.9.86"}
importlib.metadata.distributions = lambda: [types.SimpleNamespace(name=n, version=v) for n, v in versions.items()]
del kt.cli.doctor._CHECKS["kernel"]  # a launch would want more of PyTorch
for major in (12, 13):
    driver.cuda_major = lambda: major
    kt.cli.main(["doctor"])
"""
    settings = os.environ | {"KT_BACKEND": "cpu"}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=settings, capture_output=True, text=True)
    for expected in [
        "jax 0.10.0, imported",
        "cupy-cuda12x 14.0 cannot be imported: OSError: libcudart.so.12: no such file",
        "torch 2.11.0 is built for CUDA 13, which the driver cannot run",
        "fix: pip uninstall nvidia-cuda-nvrtc-cu12",
    ]:
        assert expected in done.stdout, done.stdout + done.stderr


def test_no_framework_is_imported_before_it_is_used():
    script = """
import sys, kt.cli.doctor, kt.cutile
from kt import *
kt.cutile.install()
from cuda.tile.jax import cutile_call
kt.cli.main(["cache", "info"])
assert all(finding.verdict == "ok" for finding in kt.cli.doctor._kernel())
sys.exit(", ".join({"torch", "jax", "cupy", "IPython"} & set(sys.modules)) or 0)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_new_project_passes_its_test(command, tmp_path):
    project = tmp_path / "My Kernels"
    assert command("new", project)[0] == 0
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=project, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
    assert "__global__" in command("emit", project / "my_kernels" / "kernels.py", "--no-headers")[1]


@pytest.mark.parametrize("name", ["kt", "numpy", "class", "3d", "tests"])
def test_a_new_package_has_a_name_that_can_be_imported_and_hides_nothing(command, tmp_path, name):
    command("new", tmp_path / name)
    assert (tmp_path / name / f"kernels_{name}" / "kernels.py").is_file()


def test_new_overwrites_nothing(command, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for target in (tmp_path, tmp_path / "README.md"):
        status, printed = command("new", target)
        assert status == 2 and "is not an empty folder" in printed
    assert (tmp_path / "README.md").read_text() == "mine"


def test_cache_counts_and_clears_only_its_own_entries(command, monkeypatch, tmp_path):
    monkeypatch.setenv("KT_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").touch()
    store.put("cubin", store.digest("a"), bytes(1 << 20))
    assert command("cache", "info") == (0, f"{tmp_path}: 1 entry, 1.0 MB of at most 1024 MB\n")
    assert "deleted 1 entry" in command("cache", "clear")[1]
    assert "0 entries" in command("cache")[1] and (tmp_path / "notes.txt").exists()
