"""CuPy's arrays, streams and graphs."""

import numpy as np
import pytest

import kt

from .kernels import increment, scale

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu


def test_strided_views_are_read_and_written_in_place():
    x = cupy.arange(200, dtype=cupy.float32)
    scale(x[::-2], x[::2], 2.0)
    np.testing.assert_array_equal(x[::2].get(), 2 * np.arange(200)[::-2])


def test_a_launch_goes_on_the_current_stream():
    x = cupy.zeros(1 << 24, cupy.float32)
    out = cupy.zeros_like(x)
    scale(x, out, 2.0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(100):
            x += 1
        scale(x, out, 2.0)
        stream.synchronize()
    assert (out.get() == 200).all()


def test_launches_are_captured_and_replayed():
    x = cupy.zeros(100, cupy.int32)
    step = increment.bind(4, x, 10, TILE=32)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        increment[lambda p: kt.cdiv(100, p.TILE)](x, 1)
        step()
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
        stream.synchronize()
    assert (x.get() == 33).all()


def test_cupy_shares_the_memory_of_a_device_array():
    array = kt.to_device(np.arange(100, dtype=np.float32))
    with cupy.cuda.Stream(non_blocking=True):
        shared = cupy.from_dlpack(array)
        scale(array, shared, 3.0)
    np.testing.assert_array_equal(array.numpy(), 3 * np.arange(100))
