"""The host's time to launch an addition of three small PyTorch tensors, and a copy of lists of them."""

import ctypes
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import triton
import triton.language as tl
from cuda.bindings import driver, nvrtc

import kt
from bench import kernels, triton_kernels

SIZE = 1024
CALLS = 500  # in a round: few enough that the driver's queue never fills
FRESH_SETS = 2003  # more than kt remembers, so that it packs nearly every launch anew
FRESH_LISTS = 2053  # more than a stream's ring of tables holds, so that each is copied anew
FRESH_SHAPES = 251  # more sequences of shapes than kt remembers, though it comes to know each single shape
SOURCE = b"""extern "C" __global__ void add(const float* x, const float* y, float* out) {
  out[threadIdx.x] = x[threadIdx.x] + y[threadIdx.x];
}"""
T, N = TypeVar("T"), TypeVar("N")


@kt.transpile
def owned_add(x: kt.In[T, N], y: kt.In[T, N], out: kt.Partition[T, N]) -> None:
    out.store(kt.load_like(x, out) + kt.load_like(y, out))


@kt.transpile(block=SIZE)
def disjoint_add(x: kt.In[T, N], y: kt.In[T, N], out: kt.Disjoint[T, N]) -> None:
    i = kt.simt.index()
    out[i] = x[i] + y[i]


@kt.transpile
def copy_each(sources: list[kt.In[T, int]], targets: list[kt.Out[T, int]]) -> None:
    i = kt.bid(0)
    kt.store(targets[i], (0,), kt.load(sources[i], (0,), (SIZE,)))


@triton.jit
def wide_add(x, y, out, a, b, c, d, e, n, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, scale, TILE: tl.constexpr):
    """Has as many arguments as an attention, and writes three of them."""
    i = tl.arange(0, TILE)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)
    tl.store(d, tl.load(a + s0 - s1) + tl.load(b + s2 - s3) + tl.load(c + s4 - s5))
    tl.store(e, (s6 + s7 + s8 + s9) * scale)


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if int(status) != 0:
        raise RuntimeError(f"a CUDA call failed: {status!r}")
    return values[0] if values else None


def _bare_launch(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> Callable[[], Any]:
    """Return the floor: one cuLaunchKernel with everything prepared."""
    program = _checked(nvrtc.nvrtcCreateProgram(SOURCE, b"add.cu", 0, [], []))
    major, minor = torch.cuda.get_device_capability()
    _checked(nvrtc.nvrtcCompileProgram(program, 1, [f"-arch=sm_{major}{minor}".encode()]))
    cubin = b" " * _checked(nvrtc.nvrtcGetCUBINSize(program))
    _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    function = _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(cubin)), b"add"))

    stream = driver.CUstream(torch.cuda.current_stream().cuda_stream)
    # The table of the arguments' addresses, followed by the arguments.
    words = (ctypes.c_void_p * 6)()
    words[:] = [ctypes.addressof(words) + 8 * (3 + i) for i in range(3)] + [t.data_ptr() for t in (x, y, out)]
    return lambda: driver.cuLaunchKernel(function, 1, 1, 1, SIZE, 1, 1, 0, stream, ctypes.addressof(words), 0)


def _cycling(add: Any, sets: list[tuple[torch.Tensor, ...]], *, is_triton: bool = False) -> Callable[[], None]:
    """Return a function that launches on each set of tensors in turn."""
    turns = itertools.cycle(sets)

    def call() -> None:
        x, y, out = next(turns)
        add[1](x, y, out, SIZE)

    def call_triton() -> None:
        x, y, out = next(turns)
        add[(1,)](x, y, out, SIZE, SIZE)

    return call_triton if is_triton else call


def _triton_calls(
    name: str, adopt: Callable[[Any], Any], sets: list[tuple[torch.Tensor, ...]]
) -> dict[str, Callable[[], Any]]:
    """Return the usual ways to launch a Triton kernel, on what `adopt` makes of it. The first set is checked."""
    configs = [triton.Config({"TILE": tile}) for tile in (SIZE, SIZE // 2)]
    heuristics = triton.heuristics({"TILE": lambda named: SIZE})
    add, moved, resized, alternated = (adopt(triton_kernels.add) for _ in range(4))
    chosen = adopt(heuristics(triton_kernels.add))
    tuned = adopt(triton.autotune(configs, key=["n"])(triton_kernels.add))
    wide, strides = adopt(wide_add), (SIZE,) * 10
    x, y, out = sets[0]
    spares = itertools.cycle([(*first, *second[:2]) for first, second in itertools.pairwise(sets[1:])])
    lengths = itertools.cycle([SIZE, SIZE - 1])
    sizes = itertools.cycle([(x[:n], y[:n], out[:n], n) for n in range(SIZE, 1, -1)])

    def grid(named: dict[str, Any]) -> tuple[int]:
        return (-(-named["n"] // named["TILE"]),)

    return {
        name: lambda: add[(1,)](x, y, out, SIZE, SIZE),
        f"{name}, new pointers": _cycling(moved, sets, is_triton=True),
        f"{name}, new shapes": lambda: resized[(1,)](*next(sizes), SIZE),
        f"{name}, two variants": lambda: alternated[(1,)](x, y, out, next(lengths), SIZE),
        f"{name}, 21 arguments": lambda: wide[(1,)](x, y, out, *next(spares), SIZE, *strides, 0.5, TILE=SIZE),
        f"{name}, keywords": lambda: add[grid](x=x, y=y, out=out, n=SIZE, TILE=SIZE, num_warps=4),
        f"{name}, heuristics": lambda: chosen[grid](x, y, out, SIZE),
        f"{name}, autotune": lambda: tuned[grid](x, y, out, SIZE),
    }


def _list_calls(count: int) -> dict[str, Callable[[], Any]]:
    """Return launches on `count` tensors in two lists. As with gradients, one list may be new at each step."""
    half = count // 2
    targets, rows = ([torch.randn(SIZE, device="cuda") for _ in range(n)] for n in (half, half + FRESH_LISTS))
    sets = [rows[start : start + half] for start in range(FRESH_LISTS)]
    turns = itertools.cycle(sets)
    sizes = (4 * torch.randint(1, SIZE // 4 + 1, (FRESH_SHAPES, half))).tolist()
    resized = itertools.cycle([[[t[:n] for t, n in zip(each, own)] for each in (sets[0], targets)] for own in sizes])
    calls = {
        f"kt, lists of {count}": lambda: copy_each[half](sets[0], targets),
        f"kt, lists of {count}, new pointers": lambda: copy_each[half](next(turns), targets),
        f"torch._foreach_copy_, {count}": lambda: torch._foreach_copy_(targets, sets[0]),
    }
    for name, call in calls.items():
        torch._foreach_zero_(targets)
        call()
        if not all(map(torch.equal, targets, sets[0])):
            raise RuntimeError(f"the launch through {name} gave a wrong result")
    return calls | {f"kt, lists of {count}, new shapes": lambda: copy_each[half](*next(resized))}


def _microseconds(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def launch_times(quick: bool) -> dict[str, float]:
    """Return the median microseconds of each way to launch. Some rows show what one fast path is worth:

    | Row | Does without |
    |---|---|
    | kt, new views | the watch on the words of the very same tensors |
    | kt, new pointers | that, and the parameter buffers that are kept |
    | kt, many shapes | the fused entry, and so the watch too |
    """
    x, y, out = (torch.randn(SIZE, device="cuda") for _ in range(3))
    others = [tuple(torch.empty(SIZE, device="cuda") for _ in range(3)) for _ in range(FRESH_SETS - 1)]
    kt_add = kernels.add
    pieces = kt.partition(out, (SIZE,))
    views = [(x[:], y[:], out[:]) for _ in range(FRESH_SETS)]
    shapes = [(x[:size], y[:size], out[:size]) for size in range(SIZE, 0, -SIZE // 16)]
    calls = {
        "kt": lambda: kt_add[1](x, y, out, SIZE),
        "kt, two sets": _cycling(kt_add, [(x, y, out), others[0]]),
        "kt, new views": _cycling(kt_add.replace_hints(), views),
        "kt, many shapes": _cycling(kt_add.replace_hints(), shapes),
        "kt, new pointers": _cycling(kt_add, [(x, y, out), *others]),
        "kt.launch": lambda: kt.launch(None, (1,), kt_add, (x, y, out, SIZE)),
        "kt, Partition": lambda: owned_add(x, y, pieces),
        "kt, Disjoint": lambda: disjoint_add[1](x, y, out),
        "kt bound": kt_add.bind(1, x, y, out, SIZE),
        **_triton_calls("triton", lambda kernel: kernel, [(x, y, out), *others]),
        **_triton_calls("from_triton", kt.from_triton, [(x, y, out), *others]),
        "torch.add": lambda: torch.add(x, y, out=out),
        "cuLaunchKernel": _bare_launch(x, y, out),
    }
    for name, call in calls.items():
        out.fill_(torch.nan)
        call()
        if not torch.equal(out, x + y):
            raise RuntimeError(f"the launch through {name} gave a wrong result")
    calls |= _list_calls(4) | _list_calls(148)
    rounds = [{name: _microseconds(call) for name, call in calls.items()} for _ in range(5 if quick else 21)]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}
