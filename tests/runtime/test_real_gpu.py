"""What only a real driver and the real array libraries can show."""

import threading

import numpy as np
import pytest
from sample_kernels import fresh, scale, shift

import kt
from kt._core.abi import ArrayParameter, TensorMapParameter

pytestmark = pytest.mark.gpu

SLEEP_CYCLES = 200_000_000  # long enough that work on the wrong stream would run too early


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return module


def pair(torch, device="cuda"):
    return torch.zeros(256, device=device), torch.zeros(256, device=device)


@pytest.mark.parametrize("form", ["current", "given", "bound"])
def test_a_launch_is_ordered_on_a_torch_side_stream(torch, form):
    (x, out), side = pair(torch), torch.cuda.Stream()
    step = scale.bind(4, x, out, 2.0)
    for value in (1.0, 2.0):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(SLEEP_CYCLES)
            x.fill_(value)
            if form != "given":
                (step if form == "bound" else lambda: scale[4](x, out, 2.0))()
        if form == "given":
            kt.launch(side, (4,), scale, (x, out, 2.0))
        side.synchronize()
        assert (out == 2 * value).all()
    assert out._version == 2


def test_a_first_launch_can_be_captured_and_replayed(torch):
    (x, out), graph = pair(torch), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        fresh(scale)[16](x, out, 2.0, 16)
    x.fill_(3)
    assert not out.any()
    graph.replay()
    assert (out == 6).all()


def test_staging_is_refused_under_capture_without_spoiling_it(torch):
    (_, out), graph = pair(torch), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(kt.LaunchError, match="captured"):
            scale[4](np.ones(256, np.float32), out, 2.0)
        out.add_(1)
    graph.replay()
    assert (out == 1).all()


def test_a_thread_with_no_context_can_launch(torch):
    x, out = pair(torch)
    scale[4](x.fill_(1), out, 2.0)
    thread = threading.Thread(target=scale[4], args=(x, out, 3.0))
    thread.start()
    thread.join()
    assert (out == 3).all()


def test_a_launch_from_a_foreign_context_switches_and_restores(torch):
    from cuda.bindings import driver

    x, out = pair(torch)
    scale[4](x.fill_(1), out, 2.0)
    parameters = [None] if driver.CUDA_VERSION >= 13000 else []
    status, foreign = driver.cuCtxCreate(*parameters, 0, 0)
    assert not status
    try:
        scale[4](x, out, 3.0)
        assert int(driver.cuCtxGetCurrent()[1]) == int(foreign)
    finally:
        driver.cuCtxDestroy(foreign)
    assert (out == 3).all()


def test_arrays_on_the_second_gpu(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, out = pair(torch, "cuda:1")
    for factor in (2.0, 3.0):
        scale[4](x.fill_(1), out, factor)
        assert torch.cuda.current_device() == 0 and (out == factor).all()


def test_a_cpu_tensor_among_gpu_tensors_is_refused(torch):
    with pytest.raises(kt.LaunchError, match="`x`.*on the host"):
        scale[4](torch.ones(256), pair(torch)[1], 2.0)


def test_cupy_on_a_side_stream_and_through_both_protocols():
    cupy = pytest.importorskip("cupy")

    class Interface:
        def __init__(self, array):
            self.__cuda_array_interface__ = array.__cuda_array_interface__

    class Exported:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    for wrap in (lambda array: array, lambda array: array, Interface, Exported):
        with cupy.cuda.Stream(non_blocking=True):
            x, out = cupy.arange(64, dtype="float32").reshape(8, 8)[::-1].T, cupy.zeros((8, 8), "float32")
            shift[1](wrap(x), out, 1.0)
            assert bool((out == x + 1).all())
    empty = cupy.zeros((3, 0), "float32")
    shift[1](empty, Interface(empty), 1.0)


def test_a_jax_array_can_be_read_but_not_written(torch, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX with CUDA")
    x, out = jax.numpy.ones(256), pair(torch)[1]
    scale[4](x, out, 2.0)
    assert (out == 2).all()
    with pytest.raises(kt.LaunchError, match="`out`.*read-only"):
        scale[4](out, x, 2.0)


def test_clusters_tensor_maps_and_large_shared_memory(torch, handwritten):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")

    def probe(x, out): ...

    source = r"""
        struct alignas(64) Map { unsigned char bytes[128]; };
        struct Floats { float* data; int shape[1]; int strides[1]; };
        struct Shared { float tile[4][8]; unsigned long long barrier; };
        extern "C" __global__ void probe(Floats out, const __grid_constant__ Map map) {
          if (blockIdx.x) return;
          Shared& shared = kt::shared_memory<Shared>();
          unsigned tile = __cvta_generic_to_shared(shared.tile), barrier = __cvta_generic_to_shared(&shared.barrier);
          unsigned done = 0, cluster;
          asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
          asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;" ::"r"(barrier) : "memory");
          asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                       " [%0], [%1, {0, 0}], [%2];" ::"r"(tile), "l"(&map), "r"(barrier) : "memory");
          for (int tries = 0; !done && tries < 1000000; ++tries)
            asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                         : "=r"(done) : "r"(barrier) : "memory");
          asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster));
          for (int i = 0; i < 32; ++i) out.data[i] = shared.tile[i / 8][i % 8];
          out.data[32] = cluster;
        }
    """
    parameters = [ArrayParameter(1), TensorMapParameter(0, (1, 0), (8, 4), 0)]
    fields = {"written": (1,), "block": (1, 1, 1), "shared_bytes": 200_000, "cluster": 2, "target": "sm_90a"}
    kernel = handwritten(probe, source, parameters, **fields)
    for grid, cluster in [(4, 2), (3, 1), (2, 2)]:
        x, out = torch.rand(3, 12, device="cuda")[:, :6], torch.full((33,), -1.0, device="cuda")
        kernel[grid](x, out)
        assert torch.equal(out[:32].view(4, 8), torch.nn.functional.pad(x, (0, 2, 0, 1))) and out[32] == cluster


def test_tuning_picks_a_sensible_tile_and_leaves_no_trace(torch, cache_dir):
    @kt.autotune({"TILE": [1, 1024]})
    @kt.transpile(grid=lambda p: kt.cdiv(p.x.shape[0], p.TILE))
    def increment(x, TILE: kt.Constant[int]):
        kt.store(x, (kt.bid(0),), kt.load(x, (kt.bid(0),), (TILE,)) + 1)

    x = torch.zeros(1 << 22, device="cuda")
    increment(x)
    assert (x == 1).all() and increment.tune(None, x) == {"TILE": 1024}


def test_forking_works_before_the_first_launch_and_is_explained_after_it(run_python):
    script = """
        import os
        import numpy as np
        import kt

        @kt.transpile
        def fill(out):
            kt.store(out, (0,), kt.ones((4,), kt.int32))

        def launch():
            out = np.zeros(4, np.int32)
            try:
                fill[1](out)
                print(out[0], flush=True)
            except kt.SetupError as error:
                print("spawn" if "spawn" in str(error) else error, flush=True)

        for _ in range(2):
            if os.fork() == 0:
                launch()
                os._exit(0)
            os.wait()
            launch()
    """
    assert run_python(script).split() == ["1", "1", "spawn", "1"]
