"""A chunked linear attention: the gated delta rule.

Each head keeps a state S of D x D. A token with the query q, the unit key k, the value v, the gate g <= 0 and the rate
b makes `S = exp(g) * S`, then `S += b * outer(k, v - k @ S)`, and gives `q @ S`. Within a chunk of C tokens each
correction `b * (v - k @ S)` depends on those before it, which is a triangular system. `solve_chunks` solves that for
all chunks at once, in terms of the state that each will start from, and `scan_chunks` then carries the state along.
"""

from typing import Any

import kt
from bench.llm_kernels import ZERO, Int, f32, i32, put_rows, rows_of

NORM_EPSILON = 1e-6


def product(a: Any, b: Any, acc: Any) -> Any:
    return kt.mma(a.astype(kt.tfloat32), b.astype(kt.tfloat32), acc)


def inverse_of_one_minus(a: Any, C: int) -> Any:
    """Invert I - a, where `a` is strictly lower triangular."""
    rows, cols = kt.arange(C, dtype=i32)[:, None], kt.arange(C, dtype=i32)[None, :]
    identity = (rows == cols).astype(f32)
    if abs(a).sum(axis=0).max() * abs(a).sum(axis=1).max() < 1.0:
        # The powers of `a` shrink, so (I + a)(I + a^2)(I + a^4)... loses no digits.
        inverse, power = identity + a, a
        for _ in range((C - 1).bit_length() - 1):
            power = product(power, power, kt.zeros((C, C), f32))
            inverse = product(inverse, power, inverse)
    else:  # forward substitution
        inverse = identity
        for i in range(1, C):
            row = kt.where(rows == i, a, 0.0).sum(axis=0)
            inverse += kt.where(rows == i, (row[:, None] * inverse).sum(axis=0)[None, :], 0.0)
    return inverse


@kt.transpile(occupancy=2)
def solve_chunks(
    k: kt.In, v: kt.In, gate: kt.In, rate: kt.In, unit_k: kt.Out, decay: kt.Out, w: kt.Out, u: kt.Out, C: Int, D: Int
) -> None:
    """Find `w` and `u` such that a chunk's corrections are `u - w @ S`. `decay` gets the sums of its gates so far."""
    c, h = kt.bid(0), kt.bid(1)
    keys = rows_of(k, h, c, C, D).astype(f32)
    keys *= kt.rsqrt((keys * keys).sum(axis=1, keepdims=True) + NORM_EPSILON)
    put_rows(unit_k, h, c, keys)
    g = kt.load(gate, (h, c), (1, C), padding_mode=ZERO).cumsum(axis=1)
    kt.store(decay, (h, c), g)
    b = kt.load(rate, (h, c), (1, C), padding_mode=ZERO).T

    earlier = kt.arange(C, dtype=i32)[None, :] < kt.arange(C, dtype=i32)[:, None]
    overlaps = product(keys * b, keys.T, kt.zeros((C, C), f32))
    inverse = inverse_of_one_minus(kt.where(earlier, -overlaps * kt.exp(g.T - g), 0.0), C)
    put_rows(w, h, c, product(inverse, keys * (b * kt.exp(g.T)), kt.zeros((C, D), f32)))
    put_rows(u, h, c, product(inverse, rows_of(v, h, c, C, D).astype(f32) * b, kt.zeros((C, D), f32)))


@kt.transpile
def scan_chunks(
    q: kt.In, unit_k: kt.In, decay: kt.In, w: kt.In, u: kt.In, out: kt.Out, C: Int, D: Int, TV: Int
) -> None:
    """Each block has TV columns of one head's state. The sequence is a whole number of chunks."""
    n, h = kt.bid(0), kt.bid(1)
    visible = kt.arange(C, dtype=i32)[None, :] <= kt.arange(C, dtype=i32)[:, None]
    state = kt.zeros((D, TV), f32)
    for c in range(q.shape[1] // C):
        queries, keys = rows_of(q, h, c, C, D), rows_of(unit_k, h, c, C, D)
        g, last = kt.load(decay, (h, c), (1, C), padding_mode=ZERO), decay[h, c * C + C - 1]
        start = state.astype(q.dtype)
        known = kt.mma(rows_of(w, h, c, C, D), start, kt.zeros((C, TV), f32))
        corrections = kt.load(u, (h, c, n), (1, C, TV), padding_mode=ZERO).reshape((C, TV)).astype(f32) - known

        scores = kt.mma(queries, keys.T, kt.zeros((C, C), f32))
        scores = kt.where(visible, scores * kt.exp(g.T - g), 0.0)
        acc = kt.mma(queries, start, kt.zeros((C, TV), f32)) * kt.exp(g.T)
        acc = kt.mma(scores.astype(q.dtype), corrections.astype(q.dtype), acc)
        kt.store(out, (h, c, n), acc.astype(out.dtype)[None])
        state = kt.mma(keys.T, (corrections * kt.exp(last - g.T)).astype(q.dtype), state * kt.exp(last))
