"""Many matmuls of unlike sizes in one launch, as a mixture of experts needs. Only the GPU reads the sizes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import kt
from kt._core import dtypes
from kt.ops._arrays import Array, empty
from kt.ops._checks import Checks
from kt.ops._device import Device, device_of
from kt.ops._matmul import matmul
from kt.ops._matmul_launch import DENSE_KINDS, Copy, Geometry, check_size, geometry, layout, planned_copies, with_hints
from kt.ops._matmul_model import Problem
from kt.ops._matmul_parts import banded, count_tiles, load_matrix, numbered_tile, store_matrix
from kt.ops._matmul_plan import choose_plan
from kt.ops._operator import Operator
from kt.ops._rows import In, Int, Out, wide_dtype

check = Checks("grouped_matmul")


def group_bounds(offsets: Any, group: int, total: int) -> tuple[int, int]:
    """Return where a group starts and stops. What follows the last offset counts as one more group."""
    start = offsets[group - 1] if group > 0 else 0
    stop = offsets[group] if group < len(offsets) else total
    assert 0 <= start <= stop <= total, "`offsets` must not decrease, and must lie within the axis that it cuts"
    return start, stop


@kt.transpile
def grouped_rows_matmul(a: In, b: In, offsets: In, out: Out, halvings: int, TM: Int, TN: Int, TK: Int) -> None:
    """`out[start:stop] = a[start:stop] @ b[group]` for each group. The rows after the last group become zeros.

    A group's rows of tiles take the slots from `start // TM + group` on. That leaves each enough, and needs no prefix
    sum, so a block finds its group by a bisection of so many `halvings`. A slot that is left over does nothing.
    """
    groups, rows = len(offsets), out.shape[0]
    if kt.bid(0) < groups:  # a bisection of bad offsets could miss a group, so each is checked
        group_bounds(offsets, kt.bid(0), rows)
    slot, n = banded(kt.bid(0), rows // TM + groups + 1, kt.cdiv(out.shape[1], TN))
    group = 0
    for bit in range(halvings - 1, -1, -1):
        later = group + (1 << bit)
        if later <= groups and offsets[later - 1] // TM + later <= slot:
            group = later
    start, stop = group_bounds(offsets, group, rows)
    m = slot - (start // TM + group)

    own_rows, has_work = a[start:stop], group < groups and m * TM < stop - start
    acc = kt.zeros((TM, TN), wide_dtype(a.dtype))
    for k in range(kt.cdiv(a.shape[1], TK) if has_work else 0):
        acc = kt.mma(load_matrix(own_rows, (m, k), (TM, TK)), load_matrix(b, (group, k, n), (TK, TN)), acc)
    store_matrix(out[start:stop], (m, n), acc)


@kt.transpile
def grouped_depth_matmul(a: In, b: In, offsets: In, out: Out, depth: int, TM: Int, TN: Int, TK: Int) -> None:
    """`out[group] = a[:, start:stop] @ b[start:stop]` for each group. `depth` is K without a copy's padding."""
    group, m, n = numbered_tile(kt.bid(0), out.shape, TM, TN)
    start, stop = group_bounds(offsets, group, depth)
    left, right = a[:, start:stop], b[start:stop]
    acc = kt.zeros((TM, TN), wide_dtype(a.dtype))
    for k in range(kt.cdiv(stop - start, TK)):
        acc = kt.mma(load_matrix(left, (m, k), (TM, TK)), load_matrix(right, (k, n), (TK, TN)), acc)
    store_matrix(out, (group, m, n), acc)


def grouped_matmul(a: Array, b: Array, offsets: Array | None = None) -> Array:
    """Multiply each group of `a` by that of `b`, as `torch._grouped_mm` does. `offsets` holds each group's end.

    | `a` | `b` | `offsets` cuts | Result |
    |---|---|---|---|
    | `[M, K]` | `[groups, K, N]` | M | `[M, N]` |
    | `[groups, M, K]` | `[K, N]` | N | `[M, N]` |
    | `[M, K]` | `[K, N]` | K | `[groups, M, N]` |
    | `[groups, M, K]` | `[groups, K, N]` | Nothing, and is None | `[groups, M, N]` |
    """
    if offsets is None and getattr(a, "ndim", None) == getattr(b, "ndim", None) == 3:
        check.shape("b", b, (a.shape[0], a.shape[2], b.shape[2]))
        return matmul(a, b)
    return _grouped_matmul(a, b, offsets)


def _outputs(a: Array, b: Array, offsets: Array) -> Array:
    check.dtype("a", a)
    check.same_dtype("b", b, "a", a)
    check.rank("a", a, 2, 3)
    check.rank("b", b, 2, 3)
    check.dtype("offsets", offsets, (dtypes.int32,))
    check.rank("offsets", offsets, 1)
    if a.ndim == b.ndim == 3:
        raise check.error("offsets", "must be None, since both operands have an axis of groups")
    groups, (m, k), n = offsets.shape[0], a.shape[-2:], b.shape[-1]
    check.shape("a", a, (groups, m, k)[-a.ndim :])
    check.shape("b", b, (groups, k, n)[-b.ndim :])
    return empty(a, (groups, m, n) if a.ndim == b.ndim else (m, n))


@functools.lru_cache(4096)
def _launches(
    device: Device, a: Geometry, b: Geometry, groups: int
) -> tuple[Copy | None, Copy | None, kt.Kernel, int, tuple[int, ...]]:
    """Return the copies of the operands, the kernel, its grid, and its arguments that follow the result."""
    (m, k), n, itemsize, cuts_k = a[0], b[0][-1], a[2], len(b[0]) == 2
    usual = kt.cdiv(k if cuts_k else m, groups or 1)
    rows, depth = (m, usual) if cuts_k else (usual + usual // 8, k)  # groups seldom fill their last tiles
    problem = Problem(DENSE_KINDS[itemsize], groups, rows, n, depth, layout(a, -1), layout(b, -2), itemsize)
    plan = choose_plan(device, problem, is_grouped=True)
    TM, TN, TK = plan.tile.rows, plan.tile.columns, plan.tile.depth
    if cuts_k:
        kernel, blocks, count = grouped_depth_matmul, count_tiles((groups, m, n), TM, TN), k
    else:
        kernel, blocks, count = grouped_rows_matmul, (m // TM + groups + 1) * kt.cdiv(n, TN), groups.bit_length()
    check_size(a, b, blocks)
    return *planned_copies(plan, a, b), with_hints(kernel, plan.tile, may_pair=False), blocks, (count, TM, TN, TK)


def _forward(output: Array, a: Array, b: Array, offsets: Array) -> None:
    if 0 in output.shape:
        return
    if a.ndim == 3:  # groups of columns are groups of the transpose's rows
        a, b, output = b.T, a.swapaxes(1, 2), output.T
    copy_a, copy_b, kernel, blocks, others = _launches(device_of(output), geometry(a), geometry(b), offsets.shape[0])
    kernel[blocks](copy_a(a) if copy_a else a, copy_b(b) if copy_b else b, offsets, output, *others)


def _backward(grad: Array, a: Array, b: Array, offsets: Array, needs: Sequence[str]) -> dict[str, Array]:
    return {
        "a": _grouped_matmul(grad, b.mT, offsets) if "a" in needs else None,
        "b": _grouped_matmul(a.mT, grad, offsets) if "b" in needs else None,
    }


_grouped_matmul = Operator("grouped_matmul", _outputs, _forward, _backward)
