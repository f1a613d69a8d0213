"""Checks and times Triton's matmuls and attention on kt beside Triton, from the same source and configuration.

python -m bench.triton_products [--jobs N] [PATTERN ...]

A ratio above 1 means that kt is faster.
"""

import argparse
import fnmatch
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import kt
from bench import triton_product_kernels as kernels
from bench.measure import describe
from bench.problem import times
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


def _halves(count: int, *shape: int, device: str) -> list[Tensor]:
    """Each has its own storage, so that kt need not allow for overlap."""
    return [torch.randn(shape, dtype=torch.float16, device=device) for _ in range(count)]


def matmul(kernel: Any, shape: tuple[int, int, int], layout: str, tiles: Tiles, dtype: Any, device: str) -> Launch:
    """A layout has a letter for each operand: "t" if it is the transpose of a contiguous matrix, and otherwise "n"."""
    m, n, k = shape
    random = partial(torch.randn, dtype=dtype, device=device)
    a, b = (random(j, i).T if letter == "t" else random(i, j) for letter, (i, j) in zip(layout, ((m, k), (k, n))))
    c = random(m, n, dtype=torch.float32 if kernel is kernels.split else dtype)
    down, across = kt.cdiv(m, tiles.m), kt.cdiv(n, tiles.n)
    grids = {kernels.indexed: (down, across), kernels.persistent: (min(_PERSISTENT_BLOCKS, kt.cdiv(down * across, 2)),)}
    grids[kernels.split] = (down * across, 8)
    arguments = a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride(), *tiles[:3]
    grid = grids.get(kernel, (down * across,))
    return Launch(kernel, grid, arguments, tiles, (c,), lambda: (a.float() @ b.float(),))


def routed(shape: tuple[int, int, int], experts: int, tiles: Tiles, device: str) -> Launch:
    """The tiles of rows go to the experts in turn, and the last has some rows of padding."""
    m, n, k = shape
    x, out = (torch.randn(m, extent, dtype=torch.float16, device=device) for extent in (k, n))
    weights, down = torch.randn(experts, n, k, dtype=torch.float16, device=device), kt.cdiv(m, tiles.m)
    tokens = torch.randperm(down * tiles.m, dtype=torch.int32, device=device)
    chosen = torch.arange(down, dtype=torch.int32, device=device) * experts // down

    def expected() -> tuple[Tensor]:
        expert = chosen.repeat_interleave(tiles.m)[tokens.argsort()[:m]]
        return (sum((x @ weights[each].T).float() * (expert == each)[:, None] for each in range(experts)),)

    arguments = x, weights, out, tokens, chosen, tokens.new_full((1,), len(tokens)), m, n, k, *tiles[:3]
    return Launch(kernels.routed, (down * kt.cdiv(n, tiles.n),), arguments, tiles, (out,), expected)


def block_scaled(shape: tuple[int, int, int], tiles: Tiles, device: str) -> Launch:
    m, n, k = shape
    a, b = (torch.randn(extent, k, device=device).to(torch.float8_e4m3fn) for extent in (m, n))
    a_scales, b_scales = (torch.rand(extent, k // tiles.k, device=device) for extent in (m, n // tiles.n))
    c = torch.empty(m, n, dtype=torch.float16, device=device)

    def expected() -> tuple[Tensor]:
        right = b.float() * b_scales.repeat_interleave(tiles.n, 0).repeat_interleave(tiles.k, 1)
        return ((a.float() * a_scales.repeat_interleave(tiles.k, 1)) @ right.T,)

    grid, arguments = (kt.cdiv(m, tiles.m) * (n // tiles.n),), (a, b, c, a_scales, b_scales, m, n, k, *tiles[:3])
    return Launch(kernels.block_scaled, grid, arguments, tiles, (c,), expected)


def quantised(shape: tuple[int, int, int], tiles: Tiles, device: str) -> Launch:
    m, n, k = shape
    a, c, scales = (torch.randn(each, dtype=torch.float16, device=device) for each in ((m, k), (m, n), (k // 128, n)))
    words = torch.randint(-(2**31), 2**31 - 1, (k // 8, n), dtype=torch.int32, device=device)

    def expected() -> tuple[Tensor]:
        nibbles = words[:, None] >> torch.arange(0, 32, 4, device=device)[:, None] & 15
        return (a.float() @ ((nibbles - 8).reshape(k, n) * scales.repeat_interleave(128, 0)).float(),)

    grid, arguments = (kt.cdiv(m, tiles.m) * (n // tiles.n),), (a, words, c, scales, m, n, k, *tiles[:3])
    return Launch(kernels.quantised, grid, arguments, tiles, (c,), expected)


def linear_attention(has_state: bool, batch: int, length: int, heads: int, tiles: Tiles, device: str) -> Launch:
    """The last head of the last sequence is checked."""
    q, k, v, out = (each / 4 for each in _halves(4, batch, length, heads, tiles.k, device=device))

    def expected() -> tuple[Tensor]:
        query, keys, values = (each[-1, :, -1].float() for each in (q, k, v))
        chunk = torch.arange(length, device=device) // (length if has_state else tiles.m)
        return ((query @ keys.T).tril() * (chunk[:, None] == chunk) @ values,)

    kernel = kernels.linear_attention if has_state else kernels.within_chunks
    grid = tiles.k // tiles.n if has_state else kt.cdiv(length, tiles.m), batch * heads
    arguments = q, k, v, out, length, heads, tiles.k, tiles.m, tiles.n
    return Launch(kernel, grid, arguments, tiles, (out[-1, :, -1],), expected)


def paged(batch: int, length: int, heads: int, tiles: Tiles, device: str) -> Launch:
    """The last sequence is checked."""
    pages = kt.cdiv(length, 16)
    q, out = _halves(2, batch, heads, tiles.m, tiles.k, device=device)
    k, v = _halves(2, batch * pages, 16, heads, tiles.k, device=device)
    table = torch.randperm(batch * pages, dtype=torch.int32, device=device)

    def expected() -> tuple[Tensor]:
        keys, values = (each[table[-pages:]].flatten(0, 1)[:length].transpose(0, 1) for each in (k, v))
        return _attended(q[-1], keys, values, causal=False)[:1]

    sizes = tiles.k**-0.5, pages, heads, tiles.k, tiles.m, tiles.n
    arguments = q, k, v, out, table, table.new_full((batch,), length), *sizes
    return Launch(kernels.paged, (batch, heads), arguments, tiles, (out[-1],), expected)


def _attended(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm to base 2 of each row's total."""
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores[0], dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ v.float(), scores.logsumexp(-1) * kernels.LOG2_E.value


def attention(kernel: Any, heads: int, length: int, causal: bool, tiles: Tiles, device: str) -> Launch:
    """The first and the last head are checked."""
    q, k, v, out = _halves(4, heads, length, tiles.k, device=device)
    lse, ends = torch.empty(heads, length, device=device), slice(0, None, max(heads - 1, 1))
    arguments = q, k, v, out, lse, tiles.k**-0.5, length, *q.stride()[:2], tiles.k, tiles.m, tiles.n, causal
    expected = partial(_attended, q[ends], k[ends], v[ends], causal)
    return Launch(kernel, (kt.cdiv(length, tiles.m), heads), arguments, tiles, (out[ends], lse[ends]), expected)


def backward(adds_dq: bool, heads: int, length: int, causal: bool, tiles: Tiles, device: str) -> Launch:
    """Only the first head has its true statistics, and is checked."""
    q, k, v, d_out, dk, dv = _halves(6, heads, length, tiles.k, device=device)
    inputs = [each[:1].float().requires_grad_() for each in (k, v, q)]
    out, logs = _attended(inputs[2], *inputs[:2], causal)
    gradients = torch.autograd.grad(out, inputs, d_out[:1].float())
    lse, delta = (each.detach().repeat(heads, 1) for each in (logs, (out * d_out[:1]).sum(-1)))
    dq = torch.empty_like(q, dtype=torch.float32)
    sizes = tiles.k**-0.5, length, *q.stride()[:2], tiles.k, tiles.m, tiles.n
    arguments = q, k, v, d_out, lse, delta, dq, dk, dv, *sizes, causal, adds_dq
    grid, outputs = (kt.cdiv(length, tiles.n), heads), (dk[:1], dv[:1], dq[:1])[: 2 + adds_dq]
    return Launch(kernels.attention_backward, grid, arguments, tiles, outputs, lambda: gradients)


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
        (kernels.split, (512, 512, 32768), "nn", square, half),
    ]:
        name = f"matmul {kernel.__name__} {times(*shape)} {layout} {str(dtype)[6:]} {tiles}"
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
    for shape, tiles in [((8100, 4096, 2048), wide), ((1000, 4096, 2048), Tiles(64, 128, 64, 4, 3))]:
        yield f"other experts {times(*shape)} {tiles}", partial(routed, shape, 8, tiles)
    for tiles in [Tiles(128, 128, 128, 8, 3), Tiles(64, 128, 128, 4, 3)]:
        yield f"other float8 with scales {times(*cube)} {tiles}", partial(block_scaled, cube, tiles)
    for shape, tiles in [(cube, square), ((16, 8192, 8192), Tiles(16, 64, 64, 4, 4))]:
        yield f"other 4-bit weights {times(*shape)} {tiles}", partial(quantised, shape, tiles)
    for tiles in [Tiles(64, 64, 128, 4, 3), Tiles(64, 64, 64, 4, 2)]:
        yield f"other linear attention 4000 {tiles}", partial(linear_attention, True, 8, 4000, 16, tiles)
        yield f"other attention within chunks 4000 {tiles}", partial(linear_attention, False, 8, 4000, 16, tiles)
    for tiles in [Tiles(16, 64, 128, 4, 3), Tiles(16, 32, 128, 2, 2)]:
        yield f"other paged decoding 4000 {tiles}", partial(paged, 64, 4000, 8, tiles)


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

    found = [do_bench(launch.on(each), 3, milliseconds, return_mode="median") for each in candidates + candidates[::-1]]
    return [statistics.mean((found[k], found[~k])) for k in range(len(candidates))]


def rows(names: Iterable[str] = CASES, jobs: int | None = None) -> list[dict[str, Any]]:
    names, found = list(names), []
    for name, fault in zip(names, run_trials(check, names, jobs or default_jobs(), _COMPILE_SECONDS)):
        if fault:
            raise AssertionError(f"{name}: {fault}")
        launch = CASES[name]("cuda")
        theirs, ours = measure(launch, sides(launch))
        found.append({"name": name, "kt_us": ours * 1e3, "triton_us": theirs * 1e3, "kt/triton": theirs / ours})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="a part of a case's name, with * and ?")
    parser.add_argument("--jobs", type=int, help="processes that compile")
    options, ratios = parser.parse_args(), defaultdict(list)
    names = [name for name in CASES if any(fnmatch.fnmatch(name, f"*{each}*") for each in options.patterns or [""])]
    for row in rows(names, options.jobs):
        ratios[row["name"].split()[0]].append(row["kt/triton"])
        print("{name:68}{kt/triton:5.2f}x  Triton {triton_us:8.1f} µs, kt {kt_us:8.1f} µs".format_map(row))
    for group, found in ratios.items():
        print(f"{group}: geometric mean {statistics.geometric_mean(found):.3f}x, the least {min(found):.2f}x")


if __name__ == "__main__":
    main()
