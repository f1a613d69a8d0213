"""The C++ leads back to its Python: by comments, by a table, and with KT_LINEINFO=1 in profilers and debuggers."""

import linecache
import os
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

import kt
from kt._cache import programs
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


def doubled(value):
    return value * 2


@kt.transpile
def annotated(x, out, n: int):
    first = doubled(n)
    # A remark of the user's.
    values = kt.exp(
        kt.load(x, (first,), (1024,)),  # not a part of the quotation
    )
    kt.store(
        out, (0,), values / kt.sum(values) + len("*/ größe ??/ \\") + len("and a string that makes it too long") * 1.5
    )


def program_of(kernel, *arguments):
    return programs.obtain(kernel._pyfunc, *kernel._variant(arguments, {}, "sm_90"))[0]


def test_the_table_gives_each_line_of_a_function_its_python_line():
    program = program_of(annotated, np.ones(2048, np.float32), np.ones(1024, np.float32), 1)
    table = list(zip(program.source.split("\n"), program.origins, strict=True))

    def python_of(text):
        [(file, number)] = {origin for line, origin in table if text in line}
        assert file == "test_lines.py"
        return linecache.getline(__file__, number).strip()

    assert python_of("* 2;") == python_of("int doubled(") == "return value * 2"
    assert python_of("const int first") == "first = doubled(n)"
    assert python_of("kt::load<") == python_of("expf(") == python_of("A remark") == "values = kt.exp("
    assert python_of("kt::reduce<").startswith("kt.store(") and python_of("kt::store<").startswith("kt.store(")
    start = next(place for place, (line, _) in enumerate(table) if line.startswith("annotated("))
    assert all(bool(origin) == bool(line) for line, origin in table[start:])
    assert not any(origin for line, origin in table if line.startswith(("#include", "struct", "inline", "}  //")))


def test_a_statement_of_several_lines_is_quoted_once_above_them():
    source = annotated.emit(np.ones(2048, np.float32), np.ones(1024, np.float32), 1)
    quotes = re.findall(r"^ *// test_lines.py:\d+: (.*)", source, re.MULTILINE)
    assert quotes[0] == "values = kt.exp(kt.load(x, (first,), (1024,)),)" and len(quotes) == 2
    assert "*/ größe ??/ \\" in quotes[1] and quotes[1].endswith("...")
    assert re.search(r"// A remark of the user's.\n *// test_lines.py:\d+: values = ", source)
    assert not re.search(r";  // test_lines.py", source)


def test_a_cached_program_quotes_the_text_as_it_is_now(tmp_path):
    path, x = tmp_path / "edited.py", np.ones(1024, np.float32)
    for above, product in ("", "values * values"), ("", "(values)*values"), ("\n", "(values)*values"):
        path.write_text(above + SCRIPT.replace("values * values", product).replace("128", "1024"))
        linecache.checkcache(str(path))
        program = program_of(runpy.run_path(str(path))["square"], x, x.copy())
        assert f"// edited.py:{7 + len(above)}: kt.store(out, (0,), {product})\n" in program.source
        assert program.origins[-2] == ("edited.py", 7 + len(above))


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
