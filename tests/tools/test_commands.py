"""`kt doctor`, `kt new` and `kt cache`."""

import subprocess
import sys

import pytest

from kt.runtime import cache, driver


def test_doctor_runs_a_kernel_on_a_sound_machine(command):
    status, printed = command("doctor")
    assert status == 0 and "matches NumPy" in printed and "FAULT" not in printed


@pytest.mark.parametrize(
    ("settings", "fault", "fix"),
    [
        ({"KT_BACKEND": "gpu"}, "KT_BACKEND is 'gpu'", "set it to auto, cuda or cpu"),
        ({"KT_BACKEND": "cpu", "CXX": "no-such-compiler"}, "CXX names no-such-compiler", "set CXX to"),
        ({"KT_BACKEND": "cuda"}, "no NVIDIA driver is installed", "r580"),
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


def test_no_framework_is_imported_before_it_is_used():
    script = """
import sys, kt.cli, kt.cutile
from kt import *
kt.cutile.install()
from cuda.tile.jax import cutile_call
kt.cli.main(["doctor"])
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
    cache.put("cubin", cache.digest("a"), bytes(1 << 20))
    assert command("cache", "info") == (0, f"{tmp_path}: 1 entry, 1.0 MB of at most 1024 MB\n")
    assert "deleted 1 entry" in command("cache", "clear")[1]
    assert "0 entries" in command("cache")[1] and (tmp_path / "notes.txt").exists()
