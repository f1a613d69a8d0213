"""Fixtures for the runtime's tests: a fake GPU, hand-written programs, and counts of compilations."""

import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from fake_cuda import CupyArray, FakeCuda

import kt
import kt._cache.programs
from kt._cache.dependencies import Manifest
from kt._core.abi import Program
from kt._launch import dispatch
from kt.runtime.arrays import recognize
from kt.runtime.build import binaries
from kt.runtime.cuda import driver


@pytest.fixture(scope="session")
def shared_cache():
    return os.environ["KT_CACHE_DIR"]


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty cache of this test's own."""
    monkeypatch.setenv("KT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def fake_gpu(monkeypatch, shared_cache):
    """Two fake GPUs, and a fake CuPy whose current stream is `fake_gpu.stream.ptr`."""
    fake = FakeCuda(pytest.importorskip("cuda.bindings.driver"), shared_cache)
    found, real_cubin = driver.Driver(fake), binaries.cubin

    def cubin(program, target, *options):
        output = real_cubin(program, target, *options)
        fake.programs[output.cubin], fake.last_target = program, target
        return output

    fake.stream = SimpleNamespace(ptr=0)
    cupy = SimpleNamespace(ndarray=CupyArray, cuda=SimpleNamespace(get_current_stream=lambda device: fake.stream))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(driver, "find", lambda: found)
    monkeypatch.setattr(binaries, "cubin", cubin)
    monkeypatch.setenv("KT_BACKEND", "cuda")
    monkeypatch.delenv("KT_ARCH", raising=False)
    recognize._cupy_library.cache_clear()
    yield fake
    recognize._cupy_library.cache_clear()
    dispatch._forget_quick_launches()  # they would go on launching through this driver
    assert not fake.allocations and not fake._event_times


@pytest.fixture
def handwritten(monkeypatch):
    """Return a function that makes a kernel from a `def`, for its parameters, and C++, for its body."""
    programs = {}

    def make(function, source, parameters, **fields):
        fields = {"target": "sm_90", "written": (), "block": (32, 1, 1), **fields}
        source = '#include "kt/ptx/thread.cuh"\n' + textwrap.dedent(source)
        programs[function] = Program(function.__name__, source, parameters=tuple(parameters), **fields)
        return kt.transpile(function)

    def obtain(function, signature, options):
        return programs[function], Manifest(function, signature)

    monkeypatch.setattr(kt._cache.programs, "obtain", obtain)
    return make


@pytest.fixture
def transpiled(monkeypatch, cache_dir):
    """The (signature, options) of each run of the transpiler, from an empty cache."""
    runs, real = [], kt._cache.programs.transpile

    def transpile(function, signature, options):
        runs.append((signature, options))
        return real(function, signature, options)

    monkeypatch.setattr(kt._cache.programs, "transpile", transpile)
    return runs


@pytest.fixture
def run_python(tmp_path):
    """Return a function that runs a script in a new process, and returns what it printed."""

    def run(text, name="script.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(text))
        done = subprocess.run([sys.executable, "-B", path], capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
