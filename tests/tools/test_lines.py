"""With KT_LINEINFO=1, profilers and debuggers see the Python source."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import kt
from kt.runtime import line_map
from support import needs_nvrtc

SCRIPT = """\
import numpy as np, kt

@kt.transpile
def square(x, out):
    first = kt.bid(0) + 1
    values = kt.load(x, (first,), (128,))
    kt.store(out, (0,), values * values)

if __name__ == "__main__":
    square[1](np.ones(256, np.float32), np.ones(128, np.float32))
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv("KT_LINEINFO", "1")
    path = tmp_path / "my kernels.py"
    path.write_text(SCRIPT)
    return path


def run(*command, **settings):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not on PATH")
    done = subprocess.run(command, env={**os.environ, **settings}, capture_output=True, text=True, timeout=300)
    return done.stdout + done.stderr


def test_a_line_without_a_comment_belongs_to_the_next_that_has_one():
    source = [
        ("struct Rows {", None),
        ("  int row;", None),
        ("};", None),
        ("kernel(int n) {", 5),
        ("  for (int i = 0; i < n; ++i) {", 5),
        ("    call(i,", 5),
        ("        n);  // a.py:5", 5),
        ("  }", 5),
        ("", None),
        ("  // see b.py:9", 7),
        ("  done();  // a.py:7", 7),
        ("}", 7),
        ("// the end", None),
    ]
    found = line_map.origins("\n".join(text for text, _ in source))
    assert found == [line and ("a.py", line) for _, line in source]


@kt.transpile(grid=1)
def negate(x):
    kt.store(x, (0,), -kt.load(x, (0,), (128,)))


@needs_nvrtc
def test_the_cubin_names_the_python_file_only_when_asked(monkeypatch):
    x = np.ones(128, np.float32)
    assert b"test_lines.py" not in negate.compile(x).cubin
    monkeypatch.setenv("KT_LINEINFO", "1")
    built = negate.compile(x)
    assert b"test_lines.py" in built.cubin
    assert f'#line {negate._pyfunc.__code__.co_firstlineno + 2} "{__file__}"' in built.source
    assert "#line" not in negate.emit(x)
    negate(x)
    assert (x == -1).all()


def test_gdb_steps_through_a_kernel_on_the_cpu(script):
    steps = ["set breakpoint pending on", f"break '{script.name}':6", "run", "print first", "next", "kill"]
    options = [word for step in steps for word in ("-ex", step)]
    printed = run("gdb", "-nx", "-batch", *options, "--args", sys.executable, script, KT_BACKEND="cpu")
    if "ptrace" in printed:
        pytest.skip("gdb may not trace processes here")
    assert re.search(r"6\s+values = kt.load.*\n\$1 = 1\n7\s+kt.store\(out", printed), printed


@pytest.mark.gpu
def test_nsight_compute_shows_the_python_source(script):
    report = script.with_name("report")
    printed = run("ncu", "--import-source", "yes", "--section", "SourceCounters", "-o", report, sys.executable, script)
    if "ERR_NVGPUCTRPERM" in printed:
        pytest.skip("this user may not read the GPU's counters")
    printed += run("ncu", "--import", f"{report}.ncu-rep", "--page", "source", "--print-source", "cuda,sass")
    assert script.name in printed and "values * values" in printed, printed


@pytest.mark.gpu
def test_compute_sanitizer_cites_the_python_line(script):
    threads = SCRIPT.replace("@kt.transpile", "@kt.transpile(block=32, check_bounds=False)")
    script.write_text(threads.replace("kt.load(x, (first,), (128,))", "x[4096 * first]"))
    printed = run("compute-sanitizer", "--print-limit", "1", sys.executable, script)
    assert "Invalid __global__ read" in printed and f"{script.name}:6" in printed, printed


@pytest.mark.gpu
def test_cuda_gdb_stops_at_a_python_line(script):
    steps = ["set breakpoint pending on", f"break '{script.name}':7", "run", "backtrace", "delete", "continue"]
    options = [word for step in steps for word in ("-ex", step)]
    printed = run("cuda-gdb", "-nx", "-batch", *options, "--args", sys.executable, script)
    assert "CUDA thread hit Breakpoint" in printed and f"{script.name}:7" in printed, printed
