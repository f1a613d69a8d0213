"""Checked mode reports a result that depends on the default padding, and no other."""

import linecache

import numpy as np
import pytest

import kt
from kt import simt
from support import assert_equal, poisoned, small_integers

ZERO = kt.PaddingMode.ZERO


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")


def halved(value):
    return value / 2


@kt.transpile
def faulty(x, out, counts, fault: int):
    whole, last = kt.load(x, (0,), (8,)), kt.load(x, (1,), (8,))
    acc = kt.zeros((8,), kt.float32)
    for i in range(kt.cdiv(len(x), 8)):
        acc += kt.load(x, (i,), (8,))
    if fault == 1:
        kt.store(out, (0,), last)  # 1
    if fault == 2:
        out[0] = kt.max(acc)  # 2
    if fault == 3:
        out[0] = halved(kt.sum(whole + last))  # 3
    if fault == 4:
        out[0] = kt.min(kt.where(whole < 0, last, 0.0))  # 4
    if fault == 5:
        kt.store(out, (0,), kt.sort(last))  # 5
    if fault == 6 and last[7] > 0:  # 6
        out[0] = 1
    if fault == 7:
        kt.atomic_add(counts, last.astype(kt.int32) + 1, 1)  # 7
    if fault == 8:
        out[0] = (last[None, :] @ whole[:, None]).item()  # 8
    if fault == 9:
        out[0] = kt.cumsum(whole + last)[5]  # 9
    if fault == 10:
        kt.scatter(out, kt.arange(8, dtype=kt.int32), x.tiled_view(8, traversal_steps=5).load(1))  # 10
    if fault == 11:
        out[0] = kt.argmax(kt.gather(x, last.astype(kt.int32) + 1))  # 11


@pytest.mark.parametrize("fault", range(1, 12))
def test_a_result_that_depends_on_padding_is_reported(fault):
    with pytest.raises(kt.CheckError, match="default padding of `x`") as caught:
        faulty[1](np.full(11, -1, "float32"), poisoned(8), np.zeros(4, "int32"), fault)
    assert linecache.getline(__file__, caught.value.loc.line).endswith(f"# {fault}\n")
    assert caught.value.kind == "padding"
    faulty[1](np.full(16, -1, "float32"), poisoned(8), np.zeros(4, "int32"), fault)


def test_padding_that_is_skipped_or_masked_is_no_fault():
    @kt.transpile
    def right(x, ids, out, counts):
        whole, t, valid = kt.load(x, (0,), (8,)), kt.load(x, (1,), (8,)), kt.arange(8, dtype=kt.int32) < len(x) - 8
        out[0], out[1], out[2] = kt.max(t), kt.sum(t), kt.cumsum(t)[-1]
        out[3], out[4] = kt.sum(kt.where(valid, t, 2.0) + whole), kt.sum((t + whole) * valid)
        out[5], out[6] = kt.sum((t + whole < 0) & valid), kt.max(t + whole + kt.where(valid, 0.0, -np.inf))
        out[7], out[8] = kt.sort(t)[2], (t + whole)[2]
        numbers = kt.load(ids, (0,), (8,))
        out[9] = kt.sum(6 // numbers)
        kt.atomic_add(counts, numbers, 1, mask=valid)
        assert numbers > 0
        print(t)

    out, counts = poisoned(10), np.zeros(4, "int32")
    right[1](np.full(11, -1, "float32"), np.int32([1, 2, 3]), out, counts)
    assert_equal(out, [-1, -3, -3, -1, -6, 3, -2, -1, -2, 11])
    assert_equal(counts, [0, 1, 1, 1])


def test_a_product_is_reported_only_if_it_adds_up_padding():
    @kt.transpile
    def product(a, b, out, MODE: kt.Constant):
        acc = kt.zeros((32, 32), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 16)):
            acc = kt.mma(kt.load(a, (0, k), (32, 16)), kt.load(b, (k, 0), (16, 32), padding_mode=MODE), acc)
        kt.store(out, (0, 0), acc)

    def multiply(depth, mode):
        a, b, out = small_integers((20, depth), "float16"), small_integers((depth, 24), "float16"), poisoned((20, 24))
        product[1](a, b, out, mode)
        assert_equal(out, a @ b)

    multiply(32, kt.PaddingMode.UNDETERMINED)
    multiply(24, ZERO)
    with pytest.raises(kt.CheckError, match="default padding of `a` or `b`"):
        multiply(24, kt.PaddingMode.UNDETERMINED)


def test_a_reduction_of_padding_in_a_thread_kernel():
    @kt.transpile(block=32)
    def scale(x, out, ROW: kt.Constant[int]):
        out[simt.thread_idx()] = kt.max(kt.load(x, (0, 0), (2, 32)), axis=1)[ROW]

    scale[1](np.ones((1, 20), "float32"), poisoned(32), 0)
    with pytest.raises(kt.CheckError, match="default padding"):
        scale[1](np.ones((1, 20), "float32"), poisoned(32), 1)


@pytest.mark.parametrize("fault", range(5))
def test_no_mask_hides_padding_that_has_become_infinite(fault):
    @kt.transpile
    def entropy(p, out, fault: int):
        logs, weights = kt.log(kt.load(p, (0,), (16,))), kt.load(p, (0,), (16,), padding_mode=ZERO)
        if fault == 0:
            out[0] = kt.sum(logs * weights)
        if fault == 1:
            out[0] = (logs[None, :] @ weights[:, None]).item()
        if fault == 2:
            out[0] = (weights[None, :] @ logs[:, None]).item()
        if fault == 3:
            out[0] = kt.sum(kt.exp(kt.where(weights > 0, weights, -np.inf) - logs))
        if fault == 4:
            out[0] = kt.max(kt.minimum(-logs, kt.where(weights > 0, weights, np.inf)))

    entropy[1](np.ones(16, "float32"), poisoned(1), fault)
    with pytest.raises(kt.CheckError, match="default padding of `p`"):
        entropy[1](np.ones(10, "float32"), poisoned(1), fault)


def test_a_vast_number_masks_padding():
    @kt.transpile
    def masked(x, out):
        valid = kt.arange(8, dtype=kt.int32) < len(x)
        t = kt.where(kt.arange(8, dtype=kt.int32) < 8, kt.load(x, (0,), (8,)), 0.0)
        out[0], out[1] = kt.max(t + kt.where(valid, 0.0, -1e30)), kt.max(t - kt.where(valid, 0.0, 1e9))
        out[2] = kt.max(kt.minimum(t, kt.where(valid, np.inf, -np.inf)))
        out[3] = kt.min(kt.maximum(kt.where(valid, -1e30, 1e30), t))

    out = poisoned(4)
    masked[1](np.float32([-3, -2, -5]), out)
    assert_equal(out, [-2, -2, -2, -5])
