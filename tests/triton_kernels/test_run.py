"""`kt run --triton`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

PROGRAM = Path(__file__).with_name("program.py")

# Without PyTorch, which takes seconds to import.
SMALL = """
import numpy as np, triton, triton.language as tl
STEP = tl.constexpr(1)

@triton.jit
def stepped(x):
    return x + STEP

@triton.jit
def kernel(x_ptr):
    tl.store(x_ptr, stepped(tl.load(x_ptr)))

def main():
    kernel[(1,)](x := np.full(1, 10.0))
    print(x[0], flush=True)
"""
WITH_CHILDREN = """
import multiprocessing, subprocess, sys, small
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=small.main)
    child.start(), child.join()
    subprocess.run([sys.executable, "-c", "import small; small.main()"], check=True)
"""


def kt_run(*words, folder=None, **variables):
    command = [sys.executable, "-m", "kt", "run", "--triton", *map(str, words)]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def printed(*words, **options):
    result = kt_run(*words, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_a_program_runs_unchanged_with_its_own_wrappers_and_under_torch_compile():
    pytest.importorskip("torch")
    assert printed(PROGRAM, "plain", "wrapped", "compiled") == ["kt 102.0", "101.0 1 True", "True", "203.0 True"]


def test_children_hit_the_cache_and_edits_are_noticed(tmp_path):
    (tmp_path / "small.py").write_text(SMALL)
    (tmp_path / "parent.py").write_text(WITH_CHILDREN)
    launch = "-c", "import small; small.main()"
    assert printed(*launch, folder=tmp_path) == ["11.0"]
    assert printed("-m", "parent", folder=tmp_path, KT_CACHE_ONLY="1") == ["11.0"] * 2
    (tmp_path / "small.py").write_text(SMALL.replace("constexpr(1)", "constexpr(2)"))
    assert printed(*launch, folder=tmp_path) == ["12.0"]
    (tmp_path / "small.py").write_text(SMALL.replace("x + STEP", "x - STEP"))
    assert printed(*launch, folder=tmp_path) == ["9.0"]


def test_kt_itself_never_imports_triton():
    script = "import sys, kt; kt.from_triton; import kt.cli; print('triton' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
