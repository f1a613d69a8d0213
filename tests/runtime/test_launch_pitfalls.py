"""Arguments, processes and installations that similar compilers have got wrong."""

import os

import ml_dtypes
import numpy as np
import pytest
from fake_cuda import vectors
from sample_kernels import fresh, scale, shift

import kt
from kt import simt
from support import assert_equal, needs_nvrtc, sample

ROWS, COLUMNS = 70000, 40000


@kt.transpile
def mark_by_tiles(x, row, column):
    kt.store(x, (row // 4, column // 64), kt.full((4, 64), 1, kt.uint8))
    kt.scatter(x, (row - 4, column - kt.arange(4, dtype=kt.int32)), 2)
    kt.store(x, (row - 5, column // 64), kt.load(x, (row, column // 64), (1, 64)) + 2)


@kt.transpile(block=1)
def mark_by_threads(x, row, column):
    x[row, column] = 1
    x[-5, -1] = 2
    x[row - 5, column] = x[row, column] + 2


@pytest.mark.parametrize("kernel", [mark_by_tiles, mark_by_threads])
@pytest.mark.parametrize("direction", [1, -1])
def test_the_last_elements_of_a_huge_array_are_written(kernel, direction, tmp_path, monkeypatch):
    monkeypatch.setenv("KT_BACKEND", "cpu")  # which touches only the pages that the kernel does
    x = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(ROWS, COLUMNS))[::direction]
    (tmp_path / "sparse").unlink()
    kernel[1](x, ROWS - 1, COLUMNS - 1)
    assert x[[-1, -5, -6, -7], -1].tolist() == [1, 2, 3, 0]


@kt.transpile
def describe_by_tiles(out, n):
    kt.store(out, 0, kt.full(4, (n * 2**30 * 4 - 3 * n) // 2 + (n.dtype == kt.int32), kt.int32))


@kt.transpile(block=4)
def describe_by_threads(out, n):
    out[simt.thread_idx()] = (n * 2**30 * 4 - 3 * n) // 2 + (n.dtype == kt.int32)


@pytest.mark.parametrize("kernel", [describe_by_tiles, describe_by_threads])
def test_no_value_of_an_integer_is_special(kernel):
    kernel, out, programs = fresh(kernel), np.zeros(4, np.int32), set()
    for n in (1, 16, 7, 0):
        kernel[1](out, n)
        assert (out == -3 * n // 2 + 1).all()
        programs.add(kernel.emit(out, n, standalone=False))
    assert len(programs) == 1


@pytest.mark.parametrize("shape", [(0, 8), (3, 0)])
def test_an_empty_tensor_with_a_null_pointer_is_no_work(shape):
    x = pytest.importorskip("torch").empty(shape)
    out = np.ones((8, 8), np.float32)
    shift[1](x, out[: shape[0], : shape[1]], 1.0)
    shift[1](out, x, 1.0)
    assert x.data_ptr() == 0 and (out == 1).all()


def test_a_read_only_input_is_not_copied_back(fake_gpu):
    x, out = np.frombuffer(np.ones(64, np.float32).tobytes(), np.float32), np.zeros(64, np.float32)
    scale[1](x, out, 2.0)
    assert (out == 2).all() and fake_gpu.calls["copy"] == 3


@kt.transpile
def square(x, out):
    values = kt.load(x, 0, 64)
    kt.store(out, 0, values * values)


def test_nan_and_bfloat16_give_the_same_on_the_cpu_as_on_the_default_back_end(monkeypatch):
    x = sample(64, "bfloat16")
    x[:3] = np.nan, np.inf, -np.inf
    for backend in (os.environ.get("KT_BACKEND", "auto"), "cpu"):
        monkeypatch.setenv("KT_BACKEND", backend)
        out = np.zeros_like(x)
        square[1](x, out)
        assert_equal(out, (x.astype(np.float32) ** 2).astype(ml_dtypes.bfloat16))


def test_a_first_launch_under_capture_neither_waits_nor_allocates(fake_gpu):
    fake_gpu.capturing, fake_gpu.stream.ptr = True, 7
    fake_gpu.cuCtxSynchronize = fake_gpu.cuMemAlloc = lambda *arguments: (900, None)
    fresh(scale)[1](*vectors(), 2.0)
    assert [launch.stream for launch in fake_gpu.launches] == [7] and fake_gpu.calls == {"load": 1}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_importing_and_decorating_leave_cuda_alone_so_that_a_child_can_launch(run_python):
    script = """
        import os, sys
        import numpy as np
        import kt

        @kt.transpile
        def fill(out):
            kt.store(out, (0,), kt.ones((4,), kt.int32))

        print([name for name in sys.modules if name.startswith("cuda.")], flush=True)
        if os.fork() == 0:
            out = np.zeros(4, np.int32)
            fill[1](out)
            print(out.sum(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(script).split() == ["[]", "4"]


@needs_nvrtc
def test_wheels_alone_compile_half_floats_despite_an_old_toolkit_and_an_odd_home(run_python, tmp_path, monkeypatch):
    home, toolkit = tmp_path / "Jürgen 王", tmp_path / "cuda-11.0"
    (toolkit / "include").mkdir(parents=True)
    home.mkdir()
    for header in ("cuda_fp16.h", "cuda_bf16.h", "cuda_runtime.h"):
        (toolkit / "include" / header).write_text("#error a header of another release\n")
    for name in ("KT_CACHE_DIR", "XDG_CACHE_HOME", "CXX"):
        monkeypatch.delenv(name, raising=False)
    for name, folder in {
        "HOME": home,
        "TMPDIR": home,
        "PATH": home,
        "CUDA_PATH": toolkit,
        "CUDA_HOME": toolkit,
    }.items():
        monkeypatch.setenv(name, str(folder))
    script = """
        import kt

        @kt.transpile
        def convert(x, out):
            kt.store(out, 0, (kt.load(x, 0, 64) * 2).astype(kt.bfloat16))

        built = convert.compile(kt.ArrayLike(kt.float16, 64), kt.ArrayLike(kt.bfloat16, 64), arch="sm_80")
        print(built.cubin[1:4].decode())
    """
    assert run_python(script, f"{home.name}/script.py") == "ELF"
    assert any((home / ".cache" / "kt").iterdir())


@kt.transpile
def convert(x, out):
    kt.store(out, 0, kt.load(x, 0, 64).astype(out.dtype))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_the_oldest_gpu_has_dtypes_that_its_hardware_lacks(fake_gpu, dtype):
    fake_gpu.arch = 75
    x, out = sample(64), np.zeros(64, dtype)
    convert[1](x, out)
    assert fake_gpu.last_target == "sm_75"
    assert_equal(out, x.astype(dtype))
