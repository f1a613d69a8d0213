"""Checks and times Triton's matmuls and attention on kt beside Triton, from the same source and configuration.

python -m bench.triton_products [--jobs N] [PATTERN ...]

A ratio above 1 means that kt is faster.
"""

import argparse
import fnmatch
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import kt
from bench import triton_product_kernels as kernels
from bench.measure import describe
from bench.trials import default_jobs, run_trials

TOLERANCE = 1e-2  # of the error's relative norm
_COMPILE_SECONDS = 120
_PERSISTENT_BLOCKS = 132


class Tiles(NamedTuple):
    m: int
    n: int
    k: int  # for attention, the size of a head
    warps: int
    stages: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} w{self.warps} s{self.stages}"


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    tiles: Tiles
    outputs: tuple[Tensor, ...]
    expected: Callable[[], tuple[Tensor, ...]]
    flops: float

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.tiles.warps, "num_stages": self.tiles.stages}

    def on(self, kernel: Any) -> Callable[[], object]:
        return partial(kernel[self.grid], *self.arguments, **self.options)

    def error(self, kernel: Any) -> float:
        for output in self.outputs:
            output.zero_()
        self.on(kernel)()
        errors = [(found - wanted).norm() / wanted.norm() for found, wanted in zip(self.outputs, self.expected())]
        return float(torch.stack(errors).max())


def matmul(kernel: Any, shape: tuple[int, int, int], layout: str, tiles: Tiles, dtype: Any, device: str) -> Launch:
    """A layout has a letter for each operand: "t" if it is the transpose of a contiguous matrix, and otherwise "n"."""
    m, n, k = shape
    random = partial(torch.randn, dtype=dtype, device=device)
    a, b = (random(j, i).T if letter == "t" else random(i, j) for letter, (i, j) in zip(layout, ((m, k), (k, n))))
    c = random(m, n)
    down, across = kt.cdiv(m, tiles.m), kt.cdiv(n, tiles.n)
    grids = {kernels.indexed: (down, across), kernels.persistent: (min(_PERSISTENT_BLOCKS, kt.cdiv(down * across, 2)),)}
    arguments = a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride(), *tiles[:3]
    grid = grids.get(kernel, (down * across,))
    return Launch(kernel, grid, arguments, tiles, (c,), lambda: (a.float() @ b.float(),), 2 * m * n * k)


def _attended(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm to base 2 of each row's total."""
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores[0], dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ v.float(), scores.logsumexp(-1) * kernels.LOG2_E.value


def attention(kernel: Any, heads: int, length: int, causal: bool, tiles: Tiles, device: str) -> Launch:
    """The first and the last head are checked."""
    q, k, v, out = torch.randn(4, heads, length, tiles.k, dtype=torch.float16, device=device)
    lse, ends = torch.empty(heads, length, device=device), slice(0, None, max(heads - 1, 1))
    arguments = q, k, v, out, lse, tiles.k**-0.5, length, *q.stride()[:2], tiles.k, tiles.m, tiles.n, causal
    expected = partial(_attended, q[ends], k[ends], v[ends], causal)
    flops = 4 * heads * length**2 * tiles.k / (1 + causal)
    return Launch(kernel, (kt.cdiv(length, tiles.m), heads), arguments, tiles, (out[ends], lse[ends]), expected, flops)


def backward(adds_dq: bool, heads: int, length: int, causal: bool, tiles: Tiles, device: str) -> Launch:
    """Only the first head has its true statistics, and is checked."""
    q, k, v, d_out, dk, dv = torch.randn(6, heads, length, tiles.k, dtype=torch.float16, device=device)
    inputs = [each[:1].float().requires_grad_() for each in (k, v, q)]
    out, logs = _attended(inputs[2], *inputs[:2], causal)
    gradients = torch.autograd.grad(out, inputs, d_out[:1].float())
    lse, delta = (each.detach().repeat(heads, 1) for each in (logs, (out * d_out[:1]).sum(-1)))
    dq = torch.empty_like(q, dtype=torch.float32)
    sizes = tiles.k**-0.5, length, *q.stride()[:2], tiles.k, tiles.m, tiles.n
    arguments = q, k, v, d_out, lse, delta, dq, dk, dv, *sizes, causal, adds_dq
    flops = (8 + 2 * adds_dq) * heads * length**2 * tiles.k / (1 + causal)
    grid, outputs = (kt.cdiv(length, tiles.n), heads), (dk[:1], dv[:1], dq[:1])[: 2 + adds_dq]
    return Launch(kernels.attention_backward, grid, arguments, tiles, outputs, lambda: gradients, flops)


def _cases() -> Iterator[tuple[str, Callable[[str], Launch]]]:
    wide, square, small = Tiles(128, 256, 64, 8, 3), Tiles(128, 128, 64, 4, 4), Tiles(64, 64, 32, 4, 3)
    cube, ragged, short = (4096, 4096, 4096), (5000, 3088, 2064), (8192, 8192, 512)
    half = torch.float16
    for kernel, shape, layout, tiles, dtype in [
        *((kernels.masked, shape, "nn", tiles, half) for shape in (cube, ragged, short) for tiles in (wide, square)),
        (kernels.masked, cube, "nt", wide, torch.bfloat16),
        (kernels.masked, cube, "tn", Tiles(128, 128, 32, 4, 4), half),
        (kernels.masked, cube, "nt", Tiles(128, 128, 64, 8, 2), half),
        (kernels.masked, (1024, 1024, 1024), "nn", small, half),
        (kernels.masked, (16, 8192, 8192), "nt", Tiles(16, 64, 128, 4, 4), half),
        (kernels.masked, (3000, 3000, 3000), "nn", square, half),
        (kernels.masked, (2047, 2049, 2051), "nn", Tiles(128, 128, 32, 4, 3), half),
        (kernels.masked, cube, "nt", Tiles(128, 128, 32, 8, 3), torch.float32),
        (kernels.masked, cube, "nn", Tiles(128, 64, 32, 4, 4), torch.float32),
        (kernels.wrapped, cube, "nn", wide, half),
        (kernels.wrapped, ragged, "nt", square, half),
        (kernels.wrapped, (2048, 2048, 2048), "nn", Tiles(64, 32, 32, 2, 5), half),
        (kernels.indexed, cube, "nt", square, half),
        (kernels.persistent, cube, "nt", wide, half),
        (kernels.blocked, cube, "nn", wide, half),
        (kernels.described, cube, "nn", wide, half),
    ]:
        name = f"matmul {kernel.__name__} {'x'.join(map(str, shape))} {layout} {str(dtype)[6:]} {tiles}"
        yield name, partial(matmul, kernel, shape, layout, tiles, dtype)

    one, two = kernels.attention, kernels.attention_in_two_loops
    for kernel, length, causal, tiles in [
        *((each, 4096, causal, Tiles(128, 64, 64, 4, 3)) for each in (one, two) for causal in (False, True)),
        *((each, 4096, causal, Tiles(128, 128, 128, 8, 3)) for each in (one, two) for causal in (False, True)),
        (one, 4096, False, Tiles(128, 64, 128, 8, 3)),
        (one, 3001, True, Tiles(64, 64, 128, 4, 2)),
        (two, 1024, True, Tiles(128, 64, 64, 8, 4)),
        (two, 4096, False, Tiles(64, 64, 64, 4, 3)),
        (two, 4096, False, Tiles(128, 32, 128, 4, 2)),
    ]:
        name = f"attention {'one loop' if kernel is one else 'two loops'} {length}{' causal' * causal} {tiles}"
        yield name, partial(attention, kernel, 262144 // length, length, causal, tiles)
    for adds_dq, causal, tiles in [
        (False, False, Tiles(64, 128, 128, 8, 2)),
        (False, True, Tiles(32, 128, 64, 4, 5)),
        (True, False, Tiles(64, 128, 64, 8, 2)),
        (True, True, Tiles(64, 64, 128, 4, 2)),
    ]:
        name = f"backward{' with dq' * adds_dq} 4096{' causal' * causal} {tiles}"
        yield name, partial(backward, adds_dq, 32, 4096, causal, tiles)


CASES = dict(_cases())


def sides(launch: Launch) -> list[Any]:
    import triton

    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    return [launch.kernel, kt.from_triton(launch.kernel)]


def check(name: str) -> tuple[str, bool]:
    """Compile and run both sides. Return what is wrong, and whether this process can go on."""
    try:
        launch = CASES[name]("cuda")
        errors = [launch.error(kernel) for kernel in sides(launch)]
    except Exception as error:
        return describe(error), False
    return "" if all(error < TOLERANCE for error in errors) else f"the errors are {errors}", True


def measure(launch: Launch, candidates: list[Any], milliseconds: float = 20) -> list[float]:
    """The GPU's clock follows the power that the last kernel drew, so each side goes first once."""
    from triton.testing import do_bench

    times = [do_bench(launch.on(each), 3, milliseconds, return_mode="median") for each in candidates + candidates[::-1]]
    return [statistics.mean((times[k], times[~k])) for k in range(len(candidates))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="a part of a case's name, with * and ?")
    parser.add_argument("--jobs", type=int, help="processes that compile")
    options = parser.parse_args()
    names = [name for name in CASES if any(fnmatch.fnmatch(name, f"*{each}*") for each in options.patterns or [""])]
    faults, ratios = run_trials(check, names, options.jobs or default_jobs(), _COMPILE_SECONDS), defaultdict(list)
    for name, fault in zip(names, faults):
        if fault:
            print(f"{name}: {fault}")
            continue
        launch = CASES[name]("cuda")
        theirs, ours = measure(launch, sides(launch))
        ratios[name.split()[0]].append(theirs / ours)
        rates = f"Triton {launch.flops / theirs / 1e9:5.0f}, kt {launch.flops / ours / 1e9:5.0f} TFLOP/s"
        print(f"{name:68}{theirs / ours:5.2f}x  {rates}", flush=True)
    for group, found in ratios.items():
        print(f"{group}: geometric mean {statistics.geometric_mean(found):.3f}x, the least {min(found):.2f}x")
    return any(faults)


if __name__ == "__main__":
    sys.exit(main())
