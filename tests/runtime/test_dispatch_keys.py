"""Arguments that look alike, and that a kernel or a repeated launch must still tell apart."""

import dataclasses
import enum
import functools
from typing import Annotated, TypeVar

import numpy as np
import pytest

import kt
from support import refused

N = TypeVar("N")
OTHER_N = TypeVar("N")  # noqa: PLC0132 - as another module would declare it


def test_two_extent_variables_of_one_name():
    @kt.transpile
    def extents(x: kt.In[kt.int32, N], y: kt.In[kt.int32, OTHER_N], out):
        out[0], out[1] = x.shape[0], y.shape[0]

    out = np.zeros(2, np.int32)
    extents[1](np.zeros(3, np.int32), np.zeros(5, np.int32), out)
    assert out.tolist() == [3, 5]


def test_a_shared_extent_has_each_arrays_own_dtype():
    @kt.transpile
    def square(x: kt.In[kt.int8, N], y: Annotated[kt.In[kt.int8, N], kt.ArrayAnnotation(index_dtype=kt.int64)], out):
        out[0] = y.shape[0] * y.shape[0]

    x, out = np.zeros(100_000, np.int8), np.zeros(1, np.int64)
    square[1](x, x, out)
    assert out[0] == 10**10


def test_a_list_with_an_empty_array_of_wide_strides():
    @kt.transpile
    def count(arrays, out):
        out[0] = len(arrays)

    out = np.zeros(1, np.int32)
    count[1]([np.zeros((1, 1, 1), np.int8), np.zeros((0, 65536, 65536), np.int8)], out)
    assert out[0] == 2


@dataclasses.dataclass(frozen=True)
class Settings:
    offset: int
    given: dataclasses.InitVar[object] = None
    factors = (1,)

    def __post_init__(self, given):
        if given is not None:
            object.__setattr__(self, "factors", given)

    @functools.cached_property
    def doubled(self):
        return 2 * self.offset


def test_constants_that_differ_only_outside_their_fields():
    def store(out, SETTINGS: kt.Constant):
        out[0] = SETTINGS.factors[0] + SETTINGS.doubled

    kernel, out = kt.transpile(store), np.zeros(1, np.int32)
    for given in (None, (2,), (3,), [4], [5], None):
        for each in (kernel, kt.transpile(store)):  # the second finds its program on disk
            each[1](out, Settings(10, given))
            assert out[0] == 20 + (given or (1,))[0]


def test_an_attribute_that_is_no_field_is_not_taken_from_the_class():
    @kt.transpile
    def store(out, settings):
        out[0] = settings.factors[0] + settings.doubled  # <-

    out, settings = np.zeros(1, np.int32), Settings(10)
    for _ in range(3):
        store[1](out, settings)
        assert out[0] == 1 + settings.doubled
    with refused(kt.TileTypeError, "not a field"):
        store[1](out, Settings(10, (2,)))


def test_members_of_float_enums():
    class Ours(float, enum.Enum):
        ONE = 1.0

    class Theirs(float, enum.Enum):
        ONE = 1.0

    @kt.transpile
    def is_ours(out, VALUE: kt.Constant):
        out[0] = VALUE is Ours.ONE

    out = np.zeros(1, bool)
    for value in (Ours.ONE, Theirs.ONE, 1.0, Ours.ONE):
        is_ours[1](out, value)
        assert out[0] == (value is Ours.ONE)


@pytest.mark.parametrize("wrap", [lambda count: count, lambda count: (count, 1)], ids=["alone", "in a tuple"])
def test_a_grid_that_changes_in_place(wrap):
    torch = pytest.importorskip("torch")

    @kt.transpile
    def mark(out):
        out[kt.bid(0)] = 1

    out, count = torch.zeros(8, dtype=torch.int32), torch.tensor(2)
    out = out.cuda() if torch.cuda.is_available() else out
    for _ in range(300):
        mark[wrap(count)](out)
    count += 4
    mark[wrap(count)](out)
    assert out.sum() == 6


def test_a_bound_launch_never_takes_a_changed_global():
    factor = 2

    @kt.transpile
    def scale(arrays, out):
        out[0] = arrays[0][0] * factor

    arrays, out = [np.int32([1])], np.zeros(1, np.int32)
    step = scale.bind(1, arrays, out)
    arrays[0] = np.int32([5])
    step()
    assert out[0] == 10
    step = scale.bind(1, arrays, out)
    factor, out[0] = 3, 0
    step()
    assert out[0] == 10
    arrays[0] = np.int32([7])
    with pytest.raises(kt.LaunchError, match="bind it again"):
        step()


class ScalarWithDlpack(np.float64):
    """As NumPy's own scalars are from 2.6 on."""

    def __dlpack__(self, **options):
        return np.array(float(self)).__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


@pytest.mark.parametrize("kind", [ScalarWithDlpack, np.float32, np.int64])
def test_a_numpy_scalar_is_a_number_though_it_has_dlpack(kind):
    three = kind(3)

    @kt.transpile
    def add(out, plain, declared: float, pair):
        out[0] = plain + declared + pair[0]
        out[1] = 1 if three and kind else 0

    out = np.zeros(2, np.float32)
    for step in (1, 2):
        add[1](out, kind(step), kind(10 * step), (kind(100 * step), 0))
        assert out.tolist() == [111 * step, 1]
