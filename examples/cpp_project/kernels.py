"""The kernels that this project writes in Python. CMake exports each as C++ when it builds."""

from typing import TypeVar

import kt

M = TypeVar("M")
N = TypeVar("N")
K = TypeVar("K")

ZERO = kt.PaddingMode.ZERO


@kt.extern("activations.cuh", name="scorer::soft_cap", include_dirs=["include"])
def soft_cap(x: kt.float32, limit: kt.float32) -> kt.float32:
    raise NotImplementedError


@kt.transpile(grid=lambda p: (kt.cdiv(p.c.shape[0], p.TM), kt.cdiv(p.c.shape[1], p.TN)))
def matmul(
    a: kt.In[kt.float16, M, K],
    b: kt.In[kt.float16, K, N],
    c: kt.Out[kt.float32, M, N],
    TM: kt.Constant[int] = 128,
    TN: kt.Constant[int] = 128,
    TK: kt.Constant[int] = 64,
) -> None:
    """Computes c = a @ b, summing in float32."""
    m, n = kt.bid(0), kt.bid(1)
    acc = kt.zeros((TM, TN), kt.float32)
    for k in range(kt.cdiv(a.shape[1], TK)):
        lhs = kt.load(a, (m, k), (TM, TK), padding_mode=ZERO)
        rhs = kt.load(b, (k, n), (TK, TN), padding_mode=ZERO)
        acc = kt.mma(lhs, rhs, acc)
    kt.store(c, (m, n), acc)


@kt.transpile(grid=lambda p: p.logits.shape[0])
def score(
    logits: kt.In[kt.float32, M, N], scores: kt.Out[kt.float32, M], limit: float, TILE: kt.Constant[int] = 256
) -> None:
    """Sums each row of the logits, after capping each at `limit` with the project's own function."""
    row = kt.bid(0)
    total = kt.zeros((1, TILE), kt.float32)
    for k in range(kt.cdiv(logits.shape[1], TILE)):
        total += soft_cap(kt.load(logits, (row, k), (1, TILE), padding_mode=ZERO), limit)
    kt.store(scores, (row,), kt.sum(total, axis=1))
