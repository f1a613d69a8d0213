"""The GPU back end against a fake driver: contexts, streams, staging, clusters and tensor maps."""

import os
import threading

import numpy as np
import pytest
from fake_cuda import FIRST_CONTEXT, CupyArray, vectors
from sample_kernels import fresh, scale, shift

import kt
from kt._core.abi import ArrayParameter, TensorMapParameter
from kt.runtime import cpu
from kt.runtime.cuda import driver
from kt.runtime.launch import backends
from pipelining.test_persistence import prefixes, problem

NOTHING = 'extern "C" __global__ void idle() {}'


def idle(x): ...


def test_a_launch_follows_the_current_stream_unless_given_one(fake_gpu):
    kernel, (x, out) = fresh(scale), vectors()
    step = kernel.bind(1, x, out, 2.0)
    for fake_gpu.stream.ptr in (7, 2**40):
        kernel[1](x, out, 2.0)
        step()
        kt.launch(9, 1, kernel, (x, out, 2.0))
    assert [launch.stream for launch in fake_gpu.launches] == [7, 7, 9, 2**40, 2**40, 9]
    assert fake_gpu.calls == {"load": 1}
    np.testing.assert_array_equal(out.host, 2 * x.host)


def test_a_persistent_kernel_is_launched_on_its_workers(fake_gpu):
    kernel = prefixes.replace_hints()
    for grid, launched, cluster in [((6, 2, 1), (4, 1, 1), 2), ((3, 1, 2), (4, 1, 1), 1), ((2, 2, 1), (2, 2, 1), 2)]:
        a, b, expected = problem(grid, "alike")
        arrays = [CupyArray(each) for each in (a, b, np.zeros(expected.shape, np.float32))]
        fake_gpu.launches.clear()
        for _ in range(3):  # the later ones take the fast path
            kernel[grid](*arrays, "alike")
        kernel.bind(grid, *arrays, "alike")()
        assert {(each.grid, each.cluster) for each in fake_gpu.launches} == {(launched, cluster)}
        np.testing.assert_array_equal(arrays[-1].host, 4 * expected)


def test_a_launch_runs_on_its_arrays_gpu_and_restores_the_callers(fake_gpu):
    kernel = fresh(scale)
    fake_gpu.cuCtxSetCurrent(FIRST_CONTEXT)
    for device in (1, 0, 1):
        kernel[1](*vectors(device), 2.0)
        assert fake_gpu.contexts == [FIRST_CONTEXT]
    assert [launch.context - FIRST_CONTEXT for launch in fake_gpu.launches] == [1, 0, 1]
    with pytest.raises(kt.LaunchError, match="`out`.*GPU 1, but `x` is on GPU 0"):
        kernel[1](vectors(0)[0], vectors(1)[1], 2.0)


def test_a_new_thread_can_launch_a_loaded_kernel(fake_gpu):
    kernel, (x, out) = fresh(scale), vectors()
    kernel[1](x, out, 2.0)
    thread = threading.Thread(target=kernel[1], args=(x, out, 3.0))
    thread.start()
    thread.join()
    np.testing.assert_array_equal(out.host, 3 * x.host)


def test_staging_keeps_aliasing_and_changes_only_the_views_elements(fake_gpu):
    a = np.arange(64, dtype=np.float32).reshape(8, 8)
    expected = a.copy()

    def meanwhile(launch):
        a[:, 5] = expected[:, 5] = -1  # as another thread might
        return 0

    fake_gpu.duration_ms = meanwhile
    fresh(shift)[1](a[::-1, :2], a[::-1, :2], 100.0)
    expected[:, :2] += 100
    np.testing.assert_array_equal(a, expected)
    assert fake_gpu.calls["copy"] == 2  # once there, and once back


def test_numpy_arrays_are_staged_among_device_arrays_but_not_under_capture(fake_gpu):
    kernel, (x, out) = fresh(scale), vectors(1)
    step = kernel.bind(1, x.host, out, 2.0)
    x.host += 1
    step()
    np.testing.assert_array_equal(out.host, 2 * x.host)
    assert fake_gpu.calls["copy"] == 1
    fake_gpu.capturing = True
    with pytest.raises(kt.LaunchError, match="`x`.*captured"):
        step()


def test_host_tensors_are_staged_only_when_every_array_is_on_the_host(fake_gpu):
    torch = pytest.importorskip("torch")
    kernel, x, out = fresh(scale), torch.ones(64), torch.zeros(64)
    kernel[1](x, out, 2.0)
    assert (out == 2).all() and len(fake_gpu.launches) == 1
    with pytest.raises(kt.LaunchError, match="`x`.*on the host, but `out` is on GPU 0"):
        kernel[1](x, vectors()[1], 2.0)


def test_a_launch_with_no_array_and_no_stream_waits_for_its_prints(fake_gpu):
    @kt.transpile
    def greet(n):
        print(n)

    for count, launch in enumerate([lambda: greet[1](3), lambda: greet[1](3), greet.bind(1, 3)], 1):
        launch()
        assert fake_gpu.calls["synchronize"] == len(fake_gpu.launches) == count
    kt.launch(0, (1,), greet, (3,))
    assert fake_gpu.calls["synchronize"] == 3


def test_a_lower_kt_arch_is_built_for_the_real_gpu(fake_gpu, transpiled, monkeypatch):
    kernel = fresh(scale)
    kernel[1](*vectors(), 2.0)
    monkeypatch.setenv("KT_ARCH", "sm80")
    kernel[1](*vectors(), 2.0)
    assert [options.arch for _, options in transpiled] == [90, 80] and fake_gpu.last_target == "sm_90"
    monkeypatch.setenv("KT_ARCH", "120")
    with pytest.raises(kt.SetupError, match="sm_120.*only sm_90"):
        kernel[1](*vectors(), 2.0)
    monkeypatch.setenv("KT_BACKEND", "cpu")
    with pytest.raises(kt.LaunchError, match="`x`.*KT_BACKEND is cpu"):
        kernel[1](*vectors(), 2.0)


def test_a_cluster_is_used_only_when_it_divides_the_grid(fake_gpu, handwritten):
    kernel, (x, _) = handwritten(idle, NOTHING, [], cluster=2), vectors()
    for grid in (4, 3, (2, 3)):
        kernel[grid](x)
        kernel.bind(grid, x)()
    assert [launch.cluster for launch in fake_gpu.launches] == [2, 2, 1, 1, 2, 2]


def test_shared_memory_is_opted_into_up_to_the_gpus_limit(fake_gpu, handwritten):
    handwritten(idle, NOTHING, [], shared_bytes=232448, block=(8, 4, 2))[1, 2, 3](vectors()[0])
    (launch,) = fake_gpu.launches
    assert (launch.grid, launch.block, launch.shared_bytes) == ((1, 2, 3), (8, 4, 2), 232448)
    with pytest.raises(kt.CompileError, match="232449 bytes.*232448"):
        handwritten(idle, NOTHING, [], shared_bytes=232449)[1](vectors()[0])


def test_tensor_maps_describe_their_array_and_are_encoded_once(fake_gpu, handwritten):
    def dump(x, out): ...

    source = """
        struct alignas(64) Map { unsigned char bytes[128]; };
        struct Bytes { unsigned char* data; int shape[1]; int strides[1]; };
        extern "C" __global__ void dump(Bytes out, const Map map) {
          for (int i = 0; i < 128; ++i) out.data[i] = map.bytes[i];
        }
    """
    parameters = [ArrayParameter(1), TensorMapParameter(0, (1, 2, 0), (16, 8, 1), 32)]
    kernel = handwritten(dump, source, parameters, written=(1,), block=(1, 1, 1))
    hosts = [np.zeros((1, 10, 24), np.float16)[:, :, :20].transpose(0, 2, 1) for _ in range(2)]
    for host in hosts * 2:
        out = np.zeros(128, np.uint8)
        kernel[1](CupyArray(host), CupyArray(out))
        assert bytes(out) == cpu.encode_tensor_map(host.ctypes.data, 2, (20, 10, 1), (48, 480), (16, 8, 1), 32)
    assert fake_gpu.calls["encode"] == 2


@pytest.mark.parametrize(("arch", "rows", "is_cleared"), [(100, 500, True), (120, 600, False), (90, 500, False)])
def test_blackwell_gets_bit_85_cleared_in_maps_that_are_small(fake_gpu, monkeypatch, arch, rows, is_cleared):
    fake_gpu.arch = arch
    monkeypatch.setattr(driver.Driver, "encode_tensor_map", lambda *_: b"\xff" * 128)
    geometry = driver.TensorMapGeometry(2, (64, rows), (256,), (64, 8), 128)
    words = np.frombuffer(backends.Gpu(driver.find(), 0)._encode(4096, geometry), np.uint64)
    assert (~words).tolist() == [0, is_cleared << 21, *[0] * 14]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_after_a_launch_is_told_to_spawn(fake_gpu):
    kernel = fresh(scale)
    kernel[1](*vectors(), 2.0)
    if (child := os.fork()) == 0:
        status = 1
        try:
            kernel[1](*vectors(), 2.0)
        except kt.SetupError as error:
            status = 0 if "spawn" in str(error) else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_without_a_driver_auto_says_so_once_and_cuda_refuses(monkeypatch, capsys):
    x, out = np.ones(64, np.float32), np.zeros(64, np.float32)
    monkeypatch.setattr(driver, "find", lambda: "this test hides the driver")
    monkeypatch.setenv("KT_BACKEND", "auto")
    fresh(scale)[1](x, out, 2.0)
    fresh(scale)[1](x, out, 2.0)
    assert capsys.readouterr().err.count("on the CPU") == 1 and (out == 2).all()
    for value, message in [("cuda", "no GPU.*hides the driver"), ("gpu", "KT_BACKEND is 'gpu'")]:
        monkeypatch.setenv("KT_BACKEND", value)
        with pytest.raises(kt.SetupError, match=message):
            fresh(scale)[1](x, out, 2.0)
