"""A compiler that refuses a kernel or never ends, and a kernel that needs more than a GPU has."""

import dataclasses
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from sample_kernels import fresh, scale

import kt
from kt._cache import programs
from kt.runtime import timeout
from kt.runtime.cuda import nvrtc
from support import needs_nvrtc, refused

X = kt.ArrayLike(kt.float32, 64)


@kt.transpile
def spoiled(x, out):
    first = kt.load(x, 0, 64)
    second = first * 1.5  # <-
    kt.store(out, 0, second * second)


@kt.transpile  # <-
def plain(x):
    kt.store(x, 0, kt.zeros(64, kt.float32))


@pytest.fixture
def alter(monkeypatch):
    """Return a function that changes the fields of every program, as a bug in kt might."""
    real = programs.obtain

    def install(change):
        def obtain(*arguments):
            program, manifest = real(*arguments)
            return dataclasses.replace(program, **change(program)), manifest

        monkeypatch.setattr(programs, "obtain", obtain)

    return install


def vector():
    return np.zeros(64, np.float32)


@needs_nvrtc
@pytest.mark.parametrize("line_info", ["0", "1"])
def test_rejected_source_cites_the_python_line_and_is_saved(alter, monkeypatch, cache_dir, line_info):
    monkeypatch.setenv("KT_LINEINFO", line_info)
    alter(lambda program: {"source": program.source.replace("1.5f", "nonsense")})
    with pytest.raises(kt.TileCompilerExecutionError, match="(?s)nonsense.*is undefined.*bug in kt") as caught:
        spoiled.compile(X, X)
    assert caught.value.loc.filename == __file__ and caught.value.loc.text.endswith("# <-")
    saved = Path(re.search(r"saved as (.*)", str(caught.value))[1]).read_text().split("\n")
    cited = [saved[int(number) - 1] for number in re.findall(r"spoiled\.cu\((\d+)\)", caught.value.message)]
    assert all("nonsense" in line for line in cited) and len(cited) == (line_info == "0")


def test_a_launch_cites_the_line_that_its_back_end_rejects(alter):
    alter(lambda program: {"source": program.source.replace("1.5f", "nonsense")})
    with pytest.raises(kt.TileCompilerExecutionError, match="nonsense") as caught:
        fresh(spoiled)[1](vector(), vector())
    assert caught.value.loc.text.endswith("# <-")


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"block": (2048, 1, 1)}, "2048 threads.*1024"), ({"shared_bytes": 300_000}, r"300000 bytes.* has \d+")],
)
def test_a_kernel_that_no_gpu_can_launch_is_cited(alter, fields, message):
    alter(lambda program: fields)
    for attempt in (lambda: plain.compile(X), lambda: fresh(plain)[1](vector())):
        with refused(match=message):
            attempt()


def test_a_cluster_on_an_older_gpu_cites_the_decorator():
    @kt.transpile(block=32, cluster=2)  # <-
    def paired(x): ...

    for kernel in (paired, paired.replace_hints(cluster=4), kt.autotune({"block": [32, 64]})(paired)):
        with refused(match="clusters need sm_90.*sm_80"):
            kernel.emit(X, arch="sm_80")


@needs_nvrtc
def test_too_many_bytes_of_parameters_are_no_bug_in_kt(alter):
    source = 'struct Big { char bytes[32765]; };\nextern "C" __global__ void plain(Big big) {}'
    alter(lambda program: {"source": source})
    with refused(kt.TileUnsupportedFeatureError, match="32765 bytes.*32764"):
        plain.compile(X)


def replace_compiler(monkeypatch, function):
    monkeypatch.setattr(nvrtc._api(), "nvrtcCompileProgram", function)


@needs_nvrtc
@pytest.mark.parametrize("status, name", [(1, "OUT_OF_MEMORY"), (7, "BUILTIN_OPERATION_FAILURE")])
def test_a_broken_nvrtc_is_no_bug_in_kt(monkeypatch, cache_dir, status, name):
    replace_compiler(monkeypatch, lambda *arguments: status)
    with pytest.raises(kt.SetupError, match=name):
        plain.compile(X)


def compilations():
    return [thread for thread in threading.enumerate() if isinstance(thread, timeout._Compilation)]


@needs_nvrtc
def test_nvrtc_is_stopped_at_the_default_limit(monkeypatch, cache_dir):
    release, real, statuses = threading.Event(), nvrtc._api().nvrtcCompileProgram, []

    def late(*arguments):
        release.wait()
        statuses.append(real(*arguments))
        return statuses[-1]

    assert 60 <= timeout._limit_seconds <= 600
    monkeypatch.setattr(timeout, "_limit_seconds", 0.01)
    replace_compiler(monkeypatch, late)
    try:
        with pytest.raises(kt.TileCompilerTimeoutError, match="`plain` took more than 0.01 s") as caught:
            plain.compile(X)
    finally:
        release.set()
    for thread in compilations():
        thread.join()
    outcome = "NVRTC_ERROR_CANCELLED" if nvrtc.release() >= (12, 8) else "NVRTC_SUCCESS"  # older ones cannot be stopped
    assert list(map(nvrtc._status_name, statuses)) == [outcome]
    assert caught.value.loc.text.endswith("# <-")
    with kt.compiler_timeout(float("inf")):
        replace_compiler(monkeypatch, real)
        assert plain.compile(X).cubin


def test_the_hosts_compiler_is_killed_with_its_children(monkeypatch, tmp_path):
    compiler = tmp_path / "endless++"
    compiler.write_text("#!/bin/sh\nsleep 600 &\nwait\n")  # the child holds the pipe of messages open
    compiler.chmod(0o700)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("KT_BACKEND", "cpu")
    with kt.compiler_timeout(0.2), pytest.raises(kt.TileCompilerTimeoutError, match="`scale`"):
        fresh(scale)[1](vector(), vector(), 1.0)
    for thread in compilations():
        thread.join(300)
    assert not compilations()


@needs_nvrtc
@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_compiler_that_cannot_be_stopped_lets_the_process_exit(tmp_path):
    os.mkfifo(tmp_path / "endless.h")  # nobody writes it, so NVRTC waits to open it
    script = f"""if True:
        import sys, threading, kt
        from kt.runtime import timeout
        from kt.runtime.cuda import nvrtc

        nvrtc.version()
        endless = lambda: nvrtc.compile_source('#include "{tmp_path}/endless.h"', "a.cu", {{}}, []).cubin
        try:
            with kt.compiler_timeout(0.3):
                timeout.limited(endless, "endless")
        except kt.TileCompilerTimeoutError:
            print("gave up")
            sys.exit(7)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (7, "gave up\n"), done.stderr
