"""DLPack, `__cuda_array_interface__` and `__cuda_stream__`, clause by clause, against the fake driver."""

import ctypes
import gc
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from fake_cuda import FIRST_CONTEXT, vectors
from sample_kernels import fresh, scale

import kt
from kt.runtime.arrays import dlpack, recognize

CPU, CUDA, PINNED, ROCM, MANAGED = 1, 2, 3, 10, 13


class Producer:
    """Exports a NumPy array as if it were on a device, with fields of the capsule overwritten."""

    def __init__(self, host, device=(CUDA, 0), **fields):
        self.host, self.device, self.fields, self.streams = host, device, fields, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, max_version, stream="none given"):
        self.streams.append(stream)
        capsule = self.host.__dlpack__(max_version=max_version)
        managed = dlpack._VersionedTensor.from_address(dlpack._capsule_pointer(capsule, b"dltensor_versioned"))
        for name, value in self.fields.items():
            setattr(managed if name in ("major", "minor", "flags") else managed.tensor, name, value)
        return capsule


def floats(count=64):
    return np.arange(count, dtype=np.float32)


needs_versions = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy has no DLPack 1")


@needs_versions
class TestDlpack:
    def test_the_producer_is_told_the_stream_of_every_launch_bound_ones_too(self, fake_gpu):
        kernel, x, (_, out) = fresh(scale), Producer(floats()), vectors()
        step = kernel.bind(1, x, out, 2.0)
        for fake_gpu.stream.ptr in (0, 2, 7):
            kernel[1](x, out, 2.0)
            step()
        assert x.streams[1:] == [1, 1, 2, 2, 7, 7]
        np.testing.assert_array_equal(out.host, 2 * x.host)

    def test_a_bound_launch_of_exported_arrays_alone_asks_them_each_time(self, fake_gpu):
        x, out = Producer(floats()), Producer(floats())
        step = fresh(scale).bind(1, x, out, 2.0)
        x.host = floats() + 1
        step()
        np.testing.assert_array_equal(out.host, 2 * x.host)

    @pytest.mark.parametrize("device_type", [CPU, PINNED])
    def test_a_host_producer_is_told_no_stream_and_is_staged(self, fake_gpu, device_type):
        x, out = Producer(floats(), (device_type, 0)), Producer(floats(), (device_type, 0))
        kt.launch(9, 1, scale, (x, out, 2.0))
        assert x.streams == ["none given"] and fake_gpu.calls["copy"] == 3
        np.testing.assert_array_equal(out.host, 2 * x.host)

    def test_managed_memory_runs_on_the_gpu_that_it_belongs_to(self, fake_gpu):
        x, out = Producer(floats(), (MANAGED, 0)), vectors(1)[1]
        fake_gpu.device_of_pointer[x.host.ctypes.data] = 1
        scale[1](x, out, 2.0)
        assert fake_gpu.launches[-1].context == FIRST_CONTEXT + 1
        np.testing.assert_array_equal(out.host, 2 * x.host)

    def test_a_byte_offset_null_strides_and_a_later_minor_version(self):
        whole, out = floats(68), floats()
        x = Producer(whole[:64], (CPU, 0), byte_offset=16, strides=None, minor=9)
        scale[1](x, out, 2.0)
        np.testing.assert_array_equal(out, 2 * whole[4:])

    def test_an_empty_array_may_have_no_pointer_and_a_scalar_no_shape(self):
        empty = recognize.view(Producer(np.zeros((3, 0), np.float32), data=None, byte_offset=2))
        scalar = recognize.view(Producer(np.zeros((), np.float32), shape=None, strides=None))
        assert (empty.pointer, empty.geometry.shape, scalar.geometry.shape) == (0, (3, 0), ())

    @pytest.mark.parametrize(
        ("fields", "message"),
        [
            ({"major": 2}, "version 2"),
            ({"lanes": 4}, "4 x 32 bits"),
            ({"code": 3}, "code 3"),
            ({"code": 6, "bits": 1}, "code 6, 1 x 1 bits"),
            ({"code": 17, "bits": 4}, "code 17"),  # two to a byte, where kt has one
            ({"data": None}, "null pointer"),
            ({"byte_offset": 2}, "not aligned"),
            ({"byte_offset": 2, "strides": None}, "not aligned"),
            ({"shape": (ctypes.c_int64 * 1)(-1)}, "negative extent"),
            ({"flags": 1}, "read-only"),
            ({"flags": 2}, "as a copy"),
            ({"flags": 2, "device": (CPU, 0)}, "read-only"),
            ({"device": (ROCM, 0)}, "type 10"),
            ({"device": (MANAGED, 0)}, "CUDA does not know"),
            ({"device": None}, "cannot be exported"),
        ],
    )
    def test_an_output_that_cannot_be_written_is_refused(self, fake_gpu, fields, message):
        with pytest.raises(kt.LaunchError, match=f"`out`.*{message}"):
            scale[1](floats(), Producer(floats(), **fields), 2.0)
        assert not fake_gpu.launches

    def test_the_deleter_runs_once_the_launch_is_made_or_refused(self):
        class Temporary(Producer):
            def __dlpack__(self, **options):
                made = floats()
                alive.append(weakref.ref(made))
                return made.__dlpack__(**options)

        alive = []
        scale[1](Temporary(None, (CPU, 0)), floats(), 2.0)
        with pytest.raises(kt.LaunchError, match="extent 32"):
            scale[1](Temporary(None, (CPU, 0)), floats(32), 2.0)
        gc.collect()
        assert [reference() for reference in alive] == [None] * 2

    @pytest.mark.parametrize(
        ("name", "code"),
        [("int8", 0), ("uint64", 1), ("float16", 2), ("bfloat16", 4), ("complex64", 5), ("complex128", 5), ("bool", 6)]
        + [("float8_e4m3fn", 10), ("float8_e5m2", 12), ("float8_e8m0fnu", 14)],
    )
    def test_each_dtype_has_its_code_in_both_directions(self, fake_gpu, name, code):
        array = kt.to_device(np.ones((2, 3), getattr(ml_dtypes, name, name)), 1)
        capsule = array.__dlpack__(max_version=(1, 0))
        tensor, flags = dlpack._open(capsule)
        assert (tensor.code, tensor.bits, tensor.lanes, flags) == (code, 8 * array.dtype.itemsize, 1, 0)
        assert (tensor.device_type, tensor.device_id) == array.__dlpack_device__() == (CUDA, 1)
        read = dlpack.view(array, 0).geometry
        assert (read.dtype.to_numpy(), read.shape, read.strides) == (array.dtype, (2, 3), (3, 1))


def test_a_consumer_of_a_device_array_is_made_to_wait_unless_it_declines(fake_gpu):
    array = kt.to_device(floats())
    names = [dlpack._capsule_name(array.__dlpack__(stream=stream)) for stream in (None, -1, 1, 2, 7)]
    assert fake_gpu.waits == [(2, 0), (7, 0)] and set(names) == {b"dltensor"}
    for options in ({"copy": True}, {"dl_device": (CPU, 0)}):
        with pytest.raises(BufferError):
            array.__dlpack__(**options)


class TestArrayInterface:
    def test_its_stream_is_used_or_ordered_both_ways(self, fake_gpu):
        kernel, (x, out) = fresh(scale), vectors()
        produced = fake_gpu.interface_array(x.host, stream=5)
        kernel[1](produced, fake_gpu.interface_array(out.host), 2.0)
        assert (fake_gpu.launches[-1].stream, fake_gpu.waits) == (5, [])
        kt.launch(9, 1, kernel, (produced, out, 3.0))
        assert (fake_gpu.launches[-1].stream, fake_gpu.waits) == (9, [(9, 5), (5, 9)])
        fake_gpu.capturing = True
        kt.launch(9, 1, kernel, (produced, out, 3.0))
        assert len(fake_gpu.waits) == 2
        np.testing.assert_array_equal(out.host, 3 * x.host)

    @pytest.mark.parametrize(("named", "waits"), [(None, []), (1, []), (2, [(0, 2), (2, 0)])])
    def test_the_numbers_of_the_default_streams(self, fake_gpu, named, waits):
        scale[1](fake_gpu.interface_array(floats(), stream=named), vectors()[1], 2.0)
        assert (fake_gpu.launches[-1].stream, fake_gpu.waits) == (0, waits)

    def test_a_bound_launch_sees_a_stream_that_is_named_later(self, fake_gpu):
        x = fake_gpu.interface_array(floats())
        step = scale.bind(1, x, fake_gpu.interface_array(floats()), 2.0)
        x.__cuda_array_interface__["stream"] = 5
        step()
        assert fake_gpu.launches[-1].stream == 5

    @pytest.mark.parametrize("version", range(4))
    def test_each_version_with_strides_or_none(self, fake_gpu, version):
        for x in (floats(), floats(128)[::-2]):
            out = vectors(1)[1]
            scale[1](fake_gpu.interface_array(x, device=1, version=version), out, 2.0)
            np.testing.assert_array_equal(out.host, 2 * x)

    @pytest.mark.parametrize("pointer", [0, None])
    def test_an_empty_array_has_no_pointer(self, fake_gpu, pointer):
        empty = fake_gpu.interface_array(floats(0), data=(pointer, False))
        scale[1](empty, empty, 2.0)
        assert len(fake_gpu.launches) == 1

    def test_records_are_read_from_the_descr(self, fake_gpu):
        host = np.zeros(4, np.dtype([("kind", "u1"), ("mass", "f4")], align=True))
        assert recognize.view(fake_gpu.interface_array(host)).geometry.dtype is recognize.view(host).geometry.dtype

    @pytest.mark.parametrize(
        ("entries", "message"),
        [
            ({"stream": 0}, "stream 0"),
            ({"stream": -1}, "malformed"),
            ({"stream": "default"}, "malformed"),
            ({"mask": 1}, "masked"),
            ({"version": 4}, "version 4"),
            ({"data": (64, False)}, "does not know"),
            ({"data": (66, False)}, "not aligned"),
            ({"data": (0, False)}, "null pointer"),
            ({"data": 1}, "malformed"),
            ({"shape": (64.0,)}, "malformed"),
            ({"shape": (-64,)}, "negative extent"),
            ({"strides": (4, 4)}, "but strides"),
            ({"strides": (6,)}, "not aligned"),
            ({"typestr": ">f4"}, "(?s:dtype >f4.*byte order)"),
            ({"typestr": "<V2", "descr": [("", "<V2")]}, r"dtype \|V2"),  # how PyTorch names bfloat16
            ({"typestr": "|V8", "descr": [("a", "<f4")]}, "malformed"),
            ({"typestr": "nonsense"}, "malformed"),
        ],
    )
    def test_a_bad_one_is_refused(self, fake_gpu, entries, message):
        with pytest.raises(kt.LaunchError, match=f"`x`.*{message}"):
            scale[1](fake_gpu.interface_array(floats(), **entries), vectors()[1], 2.0)

    def test_a_read_only_one_is_read_but_not_written(self, fake_gpu):
        host, out = floats(), vectors()[1]
        x = fake_gpu.interface_array(host, data=(host.ctypes.data, True))
        scale[1](x, out, 2.0)
        np.testing.assert_array_equal(out.host, 2 * host)
        with pytest.raises(kt.LaunchError, match="`out`.*read-only"):
            scale[1](out, x, 2.0)

    def test_a_producer_that_raises_is_named(self):
        class Unwilling:
            @property
            def __cuda_array_interface__(self):
                raise RuntimeError("it requires grad")

        with pytest.raises(kt.LaunchError, match="`x`.*it requires grad"):
            scale[1](Unwilling(), floats(), 2.0)


def test_a_host_array_interface_is_never_taken_for_a_devices():
    host = floats()
    with pytest.raises(kt.LaunchError, match="`x`.*must be an array"):
        scale[1](SimpleNamespace(__array_interface__=host.__array_interface__), floats(), 2.0)


def test_a_field_named_mask_makes_no_masked_array():
    assert recognize.view(np.zeros(4, [("mask", "i4")]).view(np.recarray)).geometry.shape == (4,)


def test_each_kind_of_stream_object(fake_gpu):
    streams = [
        SimpleNamespace(cuda_stream=7),
        SimpleNamespace(ptr=7),
        SimpleNamespace(__cuda_stream__=lambda: (0, 7)),
        SimpleNamespace(__cuda_stream__=(0, 7)),
        fake_gpu.CUstream(7),
    ]
    for stream in streams:
        kt.launch(stream, 1, scale, (*vectors(), 2.0))
    assert [launch.stream for launch in fake_gpu.launches] == [7] * len(streams)
    for bad in (-1, 2**64, True, SimpleNamespace(__cuda_stream__=(1, 7)), SimpleNamespace(__cuda_stream__=7)):
        with pytest.raises(kt.LaunchError, match="not a CUDA stream"):
            kt.launch(bad, 1, scale, (*vectors(), 2.0))
