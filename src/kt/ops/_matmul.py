"""`matmul` and `linear`."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import kt
from kt.ops._activations import ACTIVATIONS, Activation, activation_gradient, apply_activation
from kt.ops._arrays import Array, autocast, empty, may_autocast, permute
from kt.ops._checks import Checks
from kt.ops._matmul_launch import DENSE_KINDS, launch
from kt.ops._matmul_parts import Index, Streamed, finish, for_own_tiles, load_matrix, own_steps
from kt.ops._operator import Operator
from kt.ops._rows import Flag, In, Int, Out, wide_dtype

check_matmul, check_linear = Checks("matmul"), Checks("linear")


@kt.transpile
def dense_matmul(
    a: In,
    b: In,
    bias: In | None,
    out: Out,
    TM: Int = 128,
    TN: Int = 256,
    TK: Int = 64,
    ACTIVATION: Activation = None,
    PERSISTENT: Flag = False,
    STREAMED: Streamed = None,
    across: bool = False,
) -> None:
    """`out = ACTIVATION(a @ b + bias)`. If `out` has a further, first axis, K is split along that."""

    def multiply(index: Index) -> None:
        *batch, m, n = index
        first, steps = own_steps(a, b, out, index, TK)
        acc = kt.zeros((TM, TN), wide_dtype(a.dtype))
        for step in range(steps):
            left = load_matrix(a, (*batch, m, first + step), (TM, TK), STREAMED == "a")
            right = load_matrix(b, (*batch, first + step, n), (TK, TN), STREAMED == "b")
            acc = kt.mma(left, right, acc)
        finish(acc, bias, out, index, ACTIVATION)

    for_own_tiles(multiply, out, TM, TN, PERSISTENT, across)


def matmul(a: Array, b: Array) -> Array:
    """Return `a @ b`, as `torch.matmul` does. Either may be a vector, and the axes before the last two broadcast."""
    return _matmul(autocast(a), autocast(b)) if may_autocast() else _matmul(a, b)


def linear(input: Array, weight: Array, bias: Array | None = None, activation: str | None = None) -> Array:
    """Return `activation(input @ weight.T + bias)`, for a `weight` of `[out_features, in_features]`.

    The activation is None, "relu", "gelu", "gelu_tanh" or "silu".
    """
    if may_autocast():
        input, weight, bias = autocast(input), autocast(weight), autocast(bias)
    if activation is not None:
        check_linear.choice("activation", activation, ACTIVATIONS)
        if _wants_gradient(input, weight, bias):  # which needs the activation's argument
            return apply_activation(_linear(input, weight, bias, None), activation)
    return _linear(input, weight, bias, activation)


def _wants_gradient(*arrays: Any) -> bool:
    for array in arrays:
        if getattr(array, "requires_grad", False):
            return bool(sys.modules["torch"].is_grad_enabled())
    return False


def as_rows(array: Array) -> Array:
    """Return an array as a matrix with the same last axis."""
    if array.ndim == 2:
        return array
    length = array.shape[-1]
    return array.reshape(-1 if length else math.prod(array.shape[:-1]), length)


def _matmul_outputs(a: Array, b: Array) -> Array:
    check_matmul.dtype("a", a)
    check_matmul.same_dtype("b", b, "a", a)
    left, right = a.shape, b.shape
    if len(left) == len(right) == 2 and left[1] == right[0]:
        return empty(a, (left[0], right[1]))
    if len(left) == len(right) == 3 and left[0] == right[0] and left[2] == right[1]:
        return empty(a, (left[0], left[1], right[2]))
    check_matmul.min_rank("a", a, 1)
    check_matmul.min_rank("b", b, 1)
    if left[-1] != right[-min(len(right), 2)]:
        problem = f"must have {left[-1]} rows, as `a` has columns, but the shapes are {tuple(left)} and {tuple(right)}"
        raise check_matmul.error("b", problem)
    return empty(a, (*_broadcast(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:]))


def _broadcast(left: Sequence[int], right: Sequence[int]) -> list[int]:
    pairs = list(zip(_with_rank(left, len(right)), _with_rank(right, len(left))))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        raise check_matmul.error(
            "b", f"has the batch {tuple(right)}, which does not broadcast with {tuple(left)} of `a`"
        )
    return [y if x == 1 else x for x, y in pairs]


def _with_rank(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + tuple(shape)


def _as_matrices(a: Array, b: Array, result: Array) -> tuple[Array, Array, Array]:
    """Make vectors into matrices. A batch that shares one right operand becomes one tall matrix."""
    if b.ndim == 1:
        b, result = b[:, None], result[..., None]
    if b.ndim == 2:
        return as_rows(a), b, as_rows(result)
    return (a[None], b, result[..., None, :]) if a.ndim == 1 else (a, b, result)


def _matmul_forward(output: Array, a: Array, b: Array) -> None:
    if not a.ndim == b.ndim > 1:
        a, b, output = _as_matrices(a, b, output)
    launch(dense_matmul, DENSE_KINDS[a.itemsize], a, b, (), None, output, None)


def _matmul_backward(grad: Array, a: Array, b: Array, needs: Sequence[str]) -> dict[str, Array]:
    left, right, grad = _as_matrices(a, b, grad)
    gradients = {}
    if "a" in needs:
        gradients["a"] = _product_like(left, grad, right.mT).reshape(a.shape)
    if "b" in needs:
        gradients["b"] = _product_like(right, left.mT, grad).reshape(b.shape)
    return gradients


def _product_like(like: Array, a: Array, b: Array) -> Array:
    """Return `a @ b`, summed over the batch axes along which `like` was broadcast. Those become a part of K."""
    rank = max(a.ndim, b.ndim)
    left, right, wanted = (_with_rank(array.shape, rank) for array in (a, b, like))
    summed = [axis for axis in range(rank - 2) if wanted[axis] == 1 and left[axis] != 1 and right[axis] != 1]
    if summed:
        a, b = _into_rows(a.reshape(left).mT, summed).mT, _into_rows(b.reshape(right), summed)
    return _matmul(a, b)


def _into_rows(array: Array, axes: Sequence[int]) -> Array:
    """Merge some batch axes with the rows."""
    *batch, rows, columns = array.shape
    kept = [axis for axis in range(len(batch)) if axis not in axes]
    shape = *[batch[axis] for axis in kept], math.prod([batch[axis] for axis in axes]) * rows, columns
    return permute(array, (*kept, *axes, len(batch), len(batch) + 1)).reshape(shape)


def _linear_outputs(input: Array, weight: Array, bias: Array | None, activation: str | None) -> Array:
    check_linear.dtype("input", input)
    check_linear.min_rank("input", input, 1)
    check_linear.same_dtype("weight", weight, "input", input)
    check_linear.rank("weight", weight, 2)
    *outer, depth = input.shape
    columns = weight.shape[0]
    check_linear.shape("weight", weight, (columns, depth))
    if bias is not None:
        check_linear.same_dtype("bias", bias, "input", input)
        check_linear.shape("bias", bias, (columns,))
    return empty(input, (*outer, columns))


def _linear_forward(output: Array, input: Array, weight: Array, bias: Array | None, activation: str | None) -> None:
    launch(dense_matmul, DENSE_KINDS[input.itemsize], as_rows(input), weight.T, (), bias, as_rows(output), activation)


def _linear_backward(
    grad: Array, input: Array, weight: Array, bias: Array | None, activation: str | None, needs: Sequence[str]
) -> dict[str, Array]:
    if activation is not None:  # the call was traced while nothing wanted a gradient
        grad = activation_gradient(grad, _linear(input, weight, bias, None), activation)
    rows, gradients = as_rows(grad), {}
    if "input" in needs:
        gradients["input"] = _matmul(rows, weight).reshape(input.shape)
    if "weight" in needs:
        gradients["weight"] = _matmul(rows.T, as_rows(input))
    if "bias" in needs:
        gradients["bias"] = _matmul(rows.new_ones(rows.shape[0]), rows)
    return gradients


_matmul = Operator("matmul", _matmul_outputs, _matmul_forward, _matmul_backward)
_linear = Operator("linear", _linear_outputs, _linear_forward, _linear_backward)
