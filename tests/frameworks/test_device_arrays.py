"""`kt.to_device`, and its arrays as other libraries see them."""

import copy
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import kt

from .kernels import scale


def test_an_array_keeps_its_contents_between_launches():
    host = np.arange(200, dtype=np.float32)[::2]
    x = kt.to_device(host)
    twin = copy.copy(x)
    for _ in range(3):
        scale(x, x, 2.0)
    np.testing.assert_array_equal(x, 8 * host)
    np.testing.assert_array_equal(twin.numpy(), np.arange(0, 200, 2))
    assert (x.shape, x.dtype, len(x), x.nbytes) == ((100,), np.float32, 100, 400)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_any_shape_comes_back(shape):
    host = np.full(shape, 7, np.int16)
    np.testing.assert_array_equal(kt.to_device(host).numpy(), host, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool, ml_dtypes.bfloat16])
def test_pytorch_shares_the_memory_and_keeps_it_alive(dtype, card_arch):
    torch = pytest.importorskip("torch")
    array = kt.to_device(np.ones((2, 3), dtype))
    tensor, alive = torch.from_dlpack(array), weakref.ref(array)
    assert (str(tensor.dtype), tensor.is_cuda) == (f"torch.{np.dtype(dtype).name}", card_arch is not None)
    tensor[1] = 0
    assert array.numpy().tolist() == [[1, 1, 1], [0, 0, 0]]
    del array
    gc.collect()
    assert alive() is not None
    del tensor
    gc.collect()
    assert alive() is None


def test_what_is_no_array_of_numbers_is_refused():
    with pytest.raises(kt.LaunchError, match="an array of <U1, which kt lacks"):
        kt.to_device(["a"])
    with pytest.raises(kt.LaunchError, match="cannot make a host array of a list"):
        kt.to_device([[1], [2, 3]])
