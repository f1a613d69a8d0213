"""The extent of a slice with constant bounds is a constant where one is needed, and is clamped as NumPy's elsewhere."""

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, refused

MODELS = pytest.mark.parametrize("options", [{}, {"block": 32}], ids=["tile", "thread"])


def middle(x):
    return x[2:6]


def half(part):
    return part.shape[0] // 2


@MODELS
def test_an_extent_can_be_a_tiles_shape(options):
    def parts(x):
        return x.slice(axis=0, start=2, stop=6), x[2:6], x[:3], x[-4:], x[-5:-2], x[1:7][1:], x[1:7][-2:99], middle(x)

    @kt.transpile(**options)
    def copy(x, out):
        for row, part in enumerate(parts(x)):
            kt.store(out, (row, 0), kt.load(part, 0, part.shape)[None, :])

    x, out = np.arange(1, 9, dtype=np.int32), np.zeros((8, 8), np.int32)
    copy[1](x, out)
    expected = x[2:6], x[2:6], x[:3], x[-4:], x[-5:-2], x[1:7][1:], x[1:7][-2:99], middle(x)
    assert_equal(out, [np.pad(part, (0, 8 - len(part))) for part in expected])


def test_an_extent_is_constant_through_arithmetic_helpers_and_other_axes():
    @kt.transpile
    def corner(x, out, n):
        part = x[2:6, 1:n][:, :2]
        kt.static_assert(part.shape[0] == 4)
        kt.ensure_constant(len(part))
        tile = kt.load(part, (0, 0), (half(part), 2 * part.shape[1] - 2))
        for k in kt.static_iter(range(part.shape[0])):
            tile += k
        kt.store(out, (0, 0), tile)

    x, out = np.arange(64, dtype=np.int32).reshape(8, 8), poisoned((2, 2), "int32")
    corner[1](x, out, 5)
    assert_equal(out, x[2:4, 1:3] + 6)


def test_a_declared_extent_cuts_the_constant():
    @kt.transpile
    def count(x: kt.In[kt.int32, 4], out):
        out[0] = kt.zeros(x[2:6].shape, kt.int32).size + 10 * kt.zeros(x[1:].shape, kt.int32).size

    out = poisoned(1, "int32")
    count[1](np.zeros(4, np.int32), out)
    assert out[0] == 32


@MODELS
def test_the_extent_of_a_slice_that_overhangs_is_numpys(options):
    @kt.transpile(**options)
    def measure(x, out):
        out[0], out[1], out[2] = x[2:6].shape[0], x.slice(0, 2, 6).shape[0], len(x[-9:])

    out = poisoned(3, "int32")
    measure[1](np.zeros(4, np.int32), out)
    assert out.tolist() == [2, 2, 4]


def test_a_slice_that_overhangs_has_no_constant_extent(card_arch):
    if card_arch is not None:
        pytest.skip("a failed assertion would leave the CUDA context unusable")

    @kt.transpile
    def fill(x):
        part = x[2:6]
        kt.store(part, 0, kt.ones(part.shape, kt.int32))

    memory = np.zeros(8, np.int32)
    with pytest.raises(kt.Error, match=r"test_slice_extents.py:\d+: .*wholly inside"):
        fill[1](memory[:4])
    assert not memory[4:].any()


@pytest.mark.parametrize("part", [lambda x, n: x[2:], lambda x, n: x[:-1], lambda x, n: x[n:6], lambda x, n: x[-2:6]])
def test_other_extents_are_not_constant(part):
    @kt.transpile
    def fill(x, n):
        kt.store(x, 0, kt.ones(part(x, n).shape, kt.int32))  # <-

    with refused(match="constant integer"):
        fill[1](np.zeros(8, np.int32), 1)
