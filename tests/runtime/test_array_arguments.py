"""Arrays of each library and layout, on whichever back end is present."""

import itertools
import random

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from sample_kernels import fresh, scale, shift

import kt
from kt._core.abi import ArrayParameter, ScalarParameter
from kt._core.dtypes import BY_NAME
from kt.runtime.arrays import overlap, recognize


class Exported:
    """Offers an array through DLPack alone, in the versioned form or the one before it."""

    def __init__(self, array, versioned=True):
        self.array, self.versioned = array, versioned

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if "max_version" in options and not self.versioned:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)


def matrix(rows=8, columns=8):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "columns": lambda a: a[:, 1:4],
    "reversed": lambda a: a[::-1, ::-2],
    "empty": lambda a: a[:3, :0],
}


@pytest.mark.parametrize("wrap", [lambda a: a, Exported, lambda a: Exported(a, versioned=False)])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_is_read_and_only_its_own_elements_are_written(view, wrap):
    x, out, expected = matrix(), -matrix(), -matrix()
    shift[1](wrap(view(x)), wrap(view(out)), 100.0)
    view(expected)[...] = view(x) + 100
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_a_narrow_float_keeps_its_values_through_dlpack(name):
    @kt.transpile
    def widen(x, out):
        kt.store(out, (0, 0), kt.load(x, (0, 0), (8, 8)).astype(kt.float32))

    expected, out = 2 ** (matrix() % 7 - 3), matrix()
    x = expected.astype(getattr(ml_dtypes, name))
    try:
        x.__dlpack__()
    except BufferError:
        pytest.skip(f"this NumPy cannot export {name}")
    widen[1](Exported(x), out)
    np.testing.assert_array_equal(out, expected)


def test_a_broadcast_array_can_be_read_but_not_written():
    row, out = np.broadcast_to(np.arange(8, dtype=np.float32), (8, 8)), matrix()
    shift[1](row, out, 1.0)
    np.testing.assert_array_equal(out, row + 1)
    with pytest.raises(kt.LaunchError, match="`out`.*read-only"):
        shift[1](out, row, 1.0)


def test_an_array_that_becomes_read_only_is_noticed():
    x, out = matrix(), matrix()
    shift[1](x, out, 1.0)
    out.flags.writeable = False
    with pytest.raises(kt.LaunchError, match="`out`.*read-only"):
        shift[1](x, out, 1.0)


def test_the_same_shape_at_another_alignment_is_right():
    x, out = np.arange(132, dtype=np.float32), np.zeros(132, np.float32)
    for start in (0, 1, 4, 2):
        scale[1](x[start : start + 128], out[start : start + 128], 2.0, 128)
        np.testing.assert_array_equal(out[start : start + 128], 2 * x[start : start + 128])


def test_overlap_is_decided_at_each_launch(transpiled):
    kernel, x, out = fresh(shift), matrix(), matrix()
    for _ in range(2):
        kernel[1](x, out, 1.0)
        kernel[1](x, x, 1.0)
    np.testing.assert_array_equal(x, matrix() + 2)
    assert [signature.disjoint for signature, _ in transpiled] == [True, False]


def test_an_out_may_interleave_with_another_argument_but_not_overlap_it():
    a = np.arange(132, dtype=np.float32)
    scale[1](a[0:128:2], a[1:128:2], 2.0)
    np.testing.assert_array_equal(a[1:128:2], 2 * a[0:128:2])
    scale[1](a[:64], a[64:128], 2.0)
    for x, out in [(a[:64], a[:64]), (a[:64], a[60:124]), (a[0:128:2], a[4:132:2])]:
        with pytest.raises(kt.LaunchError, match="`out`.*overlaps `x`"):
            scale[1](x, out, 2.0)
    with pytest.raises(kt.LaunchError, match="`out`.*overlaps itself"):
        scale[1](a[:64], as_strided(a[100:], (64,), (0,)), 2.0)


def test_overlap_agrees_with_listing_every_byte():
    draw = random.Random(0).randint

    def random_view(dtype):
        itemsize, axes = np.dtype(dtype).itemsize, [(draw(0, 4), draw(-9, 9)) for _ in range(draw(0, 3))]
        array = as_strided(np.zeros(1, dtype), [n for n, _ in axes], [stride * itemsize for _, stride in axes])
        starts = map(sum, itertools.product(*([i * stride * itemsize for i in range(n)] for n, stride in axes)))
        return recognize.view(array).geometry, [start + byte for start in starts for byte in range(itemsize)]

    for _ in range(3000):
        (a, a_bytes), (b, b_bytes), distance = random_view(np.int16), random_view(np.int32), 2 * draw(-20, 20)
        assert overlap.overlaps(a, b, distance) == bool({byte + distance for byte in a_bytes} & set(b_bytes)), (a, b)
        assert overlap.overlaps_itself(a) == (len(set(a_bytes)) < len(a_bytes)), a


@pytest.mark.parametrize(
    ("shape", "strides", "unit_axis", "facts"),
    [
        ((8, 16), (16, 1), 1, {"aligned", "whole_vectors", "tensor_map"}),
        ((8, 3), (16, 1), 1, {"aligned", "tensor_map"}),
        ((8, 3), (3, 1), 1, set()),
        ((8, 1), (1, 1), 0, {"aligned", "whole_vectors", "tensor_map"}),
        ((1, 8), (3, 1), 1, {"aligned", "whole_vectors", "tensor_map"}),
        ((8, 4), (-4, 1), 1, {"aligned", "whole_vectors"}),
        ((8, 4), (0, 1), 1, {"aligned", "whole_vectors"}),
        ((8,), (4,), None, {"aligned"}),
        ((), (), None, {"aligned"}),
        ((2**16, 2**15), (2**15, 1), 1, {"aligned", "whole_vectors", "tensor_map"}),
        ((2**31 - 16,), (1,), 0, {"aligned", "whole_vectors"}),
        ((2**16 + 1, 2**15), (2**15, 1), 1, {"aligned", "whole_vectors", "tensor_map", "wide"}),
    ],
)
def test_the_facts_that_a_variant_is_compiled_for(shape, strides, unit_axis, facts):
    spec = recognize.view(kt.ArrayLike("float32", shape)).geometry._replace(strides=strides).spec()
    assert spec.unit_axis == unit_axis
    assert {name for name in ("aligned", "whole_vectors", "tensor_map", "wide") if getattr(spec, name)} == facts


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (matrix().astype("datetime64[s]"), "dtype datetime64"),
        (matrix().astype(">f4"), "dtype >f4"),
        (np.zeros((8, 8), [("a", "u1"), ("b", "f4")])["b"], "not aligned"),
        (np.ma.masked_less(matrix(), 3), "masked"),
        (np.broadcast_to(np.float32(0), (1, 2**31)), "2147483647 at most"),
        (Exported(matrix().astype("datetime64[s]")), "cannot be exported"),
    ],
)
def test_an_array_that_cannot_be_passed_is_refused_by_name(array, message):
    shift[1](matrix(), matrix(), 1.0)
    with pytest.raises(kt.LaunchError, match=f"`x`.*{message}"):
        shift[1](array, matrix(), 1.0)


def test_every_kind_of_parameter_arrives_intact(handwritten):
    def echo(small: kt.int8, out, half: kt.float16, wide, brain: kt.bfloat16, rank0, big: kt.uint64, real: float): ...

    source = """
        template <class T, int R, class Offset> struct Array { T* data; int shape[R]; Offset strides[R]; };
        extern "C" __global__ void echo(signed char small, Array<long long, 1, int> out, unsigned short half,
                                        Array<char, 3, long long> wide, unsigned short brain,
                                        Array<short, 1, int> rank0, unsigned long long big, double real) {
          long long seen[] = {small, out.shape[0], half, wide.shape[2], wide.strides[0], wide.strides[2], brain,
                              *rank0.data, (long long)(big >> 1), real == 0.1};
          for (int i = 0; i < 10; ++i) out.data[i] = seen[i];
        }
    """
    names = ["int8", None, "float16", None, "bfloat16", None, "uint64", "float64"]
    parameters = [ScalarParameter(i, BY_NAME[name]) if name else ArrayParameter(i) for i, name in enumerate(names)]
    kernel = handwritten(echo, source, parameters, written=(1,), block=(1, 1, 1))
    wide = as_strided(np.zeros(16, np.int8), (1, 2, 3), (2**33, 4, 1))
    for small in (-5, 7):
        out = np.zeros(10, np.int64)
        kernel[1](small, out, 1.0, wide, 1.0, np.array(9, np.int16), 2**64 - 1, 0.1)
        assert out.tolist() == [small, 10, 0x3C00, 3, 2**33, 1, 0x3F80, 9, 2**63 - 1, 1]


class TestTorchOnTheHost:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    def test_written_tensors_and_no_others_get_a_new_version(self, torch):
        x, out = torch.nn.Parameter(torch.ones(64)), torch.zeros(64)
        for launches, launch in enumerate([lambda: scale[1](x, out, 2.0)] * 2 + [scale.bind(1, x, out, 2.0)], 1):
            launch()
            assert (x._version, out._version) == (0, launches)
        assert (out == 2).all()

    def test_inference_tensors_can_be_written(self, torch):
        with torch.inference_mode():
            x, out = torch.ones(8, 8, dtype=torch.bfloat16).T, torch.zeros(8, 8, dtype=torch.bfloat16)
        shift[1](x, out, 1)
        assert (out == 2).all()

    def test_tensors_without_plain_memory_are_refused(self, torch):
        x, out = torch.ones(8, 8), torch.zeros(8, 8)
        shift[1](x, out, 1.0)
        for bad, message in [(x._neg_view(), "negated"), (x.to_sparse(), "not a dense"), (x.to("meta"), "device meta")]:
            with pytest.raises(kt.LaunchError, match=f"`x`.*{message}"):
                shift[1](bad, out, 1.0)
