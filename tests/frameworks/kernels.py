"""The kernels that the frameworks' tests launch."""

from dataclasses import dataclass

import kt
from kt import simt


@kt.transpile(grid=lambda p: kt.cdiv(p.x.shape[0], p.TILE))
def scale(x, out, factor: float, TILE: kt.Constant[int] = 64):
    i = kt.bid(0)
    kt.store(out, (i,), (kt.load(x, (i,), (TILE,)) * factor).astype(out.dtype))


@kt.autotune({"TILE": [32, 128]})
@kt.transpile
def increment(x, step: int, TILE: kt.Constant[int]):
    i = kt.bid(0)
    kt.store(x, (i,), kt.load(x, (i,), (TILE,)) + step)


@kt.transpile
def add(z: kt.Partition, x: kt.In, y: kt.In):
    z.store(kt.load_like(x, z) + kt.load_like(y, z))


@kt.autotune({"block": [32, 64]})
@kt.transpile(block=32)
def number(out):
    if simt.index() < out.shape[0]:
        out[simt.index()] = simt.index()


@dataclass(frozen=True)
class Job:
    source: object
    targets: tuple


@kt.transpile
def split(job, DTYPE: kt.Constant, PADDING: kt.Constant, NEGATE: kt.Constant[bool]):
    """Writes the source, rounded to a dtype, and its square."""
    values = kt.load(job.source, (0,), (128,), padding_mode=PADDING).astype(DTYPE).astype(kt.float32)
    kt.store(job.targets[0], (0,), -values if NEGATE else values)
    kt.store(job.targets[1], (0,), values * values)


@kt.transpile(grid=lambda p: kt.cdiv(p.x.shape[0], 64))
def multiply(x: kt.In, y: kt.In, out: kt.Out, factor: float):
    i = kt.bid(0)
    kt.store(out, (i,), kt.load(x, (i,), (64,)) * kt.load(y, (i,), (64,)) * factor)


@kt.transpile
def matmul(a: kt.In, b: kt.In, c: kt.Out):
    m, n = kt.bid(0), kt.bid(1)
    total = kt.zeros((64, 64), kt.float32)
    for k in range(kt.cdiv(a.shape[1], 64)):
        total = kt.mma(kt.load(a, (m, k), (64, 64)), kt.load(b, (k, n), (64, 64)), total)
    kt.store(c, (m, n), total)


@kt.transpile(grid=1)
def adam(weight, gradient, mean, square, rate: float):
    g = kt.load(gradient, 0, 64)
    m, v = 0.9 * kt.load(mean, 0, 64) + 0.1 * g, 0.99 * kt.load(square, 0, 64) + 0.01 * g * g
    kt.store(mean, 0, m)
    kt.store(square, 0, v)
    kt.store(weight, 0, kt.load(weight, 0, 64) - rate * m / (kt.sqrt(v) + 1e-8))


@kt.transpile(grid=1)
def count(like, out):
    """Reads only the shape of `like`."""
    out[0] = like.shape[0]


@kt.transpile(grid=1)
def largest(x, index):
    index[0] = kt.argmax(kt.load(x, 0, 64), axis=0)


@kt.transpile(grid=1)
def add_up(arrays, out):
    total = kt.zeros((64,), kt.float32)
    for i in range(len(arrays)):
        total += kt.load(arrays[i], 0, 64, padding_mode=kt.PaddingMode.ZERO)
    kt.store(out, 0, total)


@kt.transpile(grid=1, block=1)
def flip(source, target):
    """One thread copies in order, so the result shows whether the two arrays overlap."""
    for i in range(source.shape[0]):
        target[target.shape[0] - 1 - i] = source[i]
