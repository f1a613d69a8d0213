"""The softmax of attention, a tile of keys at a time. These helpers are compiled into the kernels.

Logits are kept in base 2, since the GPU computes powers of 2.
"""

from __future__ import annotations

import math
from typing import Any

import kt

LOG2_E = math.log2(math.e)
LOWEST = -3.4e38  # finite, so that a row that has seen no key yet computes no inf - inf
LEAST_TOTAL = 2.0**-14  # float16 has fewer bits for a smaller weight


def dot(a: Any, b: Any) -> Any:
    return kt.mma(a, b, kt.zeros((a.shape[0], b.shape[1]), kt.float32))


def score(a: Any, b: Any, inner: float | None, capped: bool) -> Any:
    """Return the score of each row of `a` with each row of `b`. A logit is a score times a positive `outer` factor.

    That factor costs nothing, since it joins the subtraction before exp2. Usually it is the only one.
    """
    scores = dot(a, b.T) if inner is None else dot(a, b.T) * inner
    if capped:
        return kt.tanh(scores, rounding_mode=None if a.dtype == kt.float32 else kt.RoundingMode.APPROX)
    return scores


def start_softmax(rows: int, width: int) -> tuple[Any, Any, Any]:
    """Return each row's best score, the total of its weights, and its weighted sum of values, before any key."""
    best, total = kt.full((rows, 1), -math.inf, kt.float32), kt.zeros((rows, 1), kt.float32)
    return best, total, kt.zeros((rows, width), kt.float32)


def top_logit(best: Any, outer: float) -> Any:
    return kt.maximum(best * outer, LOWEST)


def weigh(scores: Any, outer: float, top: Any) -> Any:
    return kt.exp2(kt.fma(scores, outer, -top), flush_to_zero=True)


def update_softmax(best: Any, total: Any, acc: Any, scores: Any, outer: float) -> tuple[Any, Any, Any, Any]:
    """Return the weights of some more keys, and the three running values, rescaled to match them."""
    new_best = kt.maximum(best, kt.max(scores, axis=1, keepdims=True))
    top = top_logit(new_best, outer)
    weights = weigh(scores, outer, top)
    decay = kt.exp2(top_logit(best, outer) - top, flush_to_zero=True)
    return weights, new_best, total * decay + kt.sum(weights, axis=1, keepdims=True), acc * decay


def finish_softmax(best: Any, total: Any, acc: Any, outer: float, dtype: Any) -> tuple[Any, Any]:
    """Return each row's result and its log-sum-exp.

    The best key's weight met its value in `dtype`. The divisor rounds it likewise, so that a row which picks that key
    alone gets exactly its value.
    """
    top = top_logit(best, outer)
    greatest = weigh(best, outer, top)
    rounding = greatest.astype(dtype).astype(kt.float32) - greatest
    return normalise(top, total + rounding, acc), top + kt.log2(total)


def normalise(top: Any, total: Any, acc: Any) -> Any:
    """A row that has seen no key gets zeros.

    The greatest weight is 1, but for the rounding of `top`. If that has made the weights vanish, the row gets NaN.
    """
    reciprocal = kt.truediv(1.0, total, rounding_mode=kt.RoundingMode.APPROX, flush_to_zero=True)
    factor = kt.where(total < LEAST_TOTAL, kt.where(top == LOWEST, 0.0, math.nan), reciprocal)
    return acc * factor
