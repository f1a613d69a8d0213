"""With a pipelining pass dropped, or swapped with the next, a kernel is right or the verifier stops it."""

import itertools
import math

import numpy as np
import pytest

import kt
from bench import kernels
from kt.transpiler.ir.verifier import VerifierError
from kt.transpiler.phases import PHASES
from mma.operands import Int, operands, product, tile
from passes import replacing_passes
from support import assert_equal, poisoned

_BY_NAME = {phase.name: phase.passes for phase in PHASES}
PASSES = [*_BY_NAME["pipeline"], *_BY_NAME["finalise"]]
CHANGES = {f"without {each.__name__}": {each: []} for each in (*_BY_NAME["select"][2:], *PASSES)}
CHANGES |= {f"{b.__name__} before {a.__name__}": {a: [b], b: [a]} for a, b in itertools.pairwise(PASSES)}


def matmul():
    (a, b), c = operands((128, 256), (256, 256), dtype="bfloat16"), poisoned((128, 256), "bfloat16")
    kt.transpile(kernels.matmul._pyfunc, occupancy=1)[8](a, b, c, 64, 64, 32)
    assert_equal(c, product(a, b).astype("bfloat16"))


def attention():
    q, k, v = operands(*[(1, 256, 64)] * 3, dtype="bfloat16", limit=1)
    out = poisoned(q.shape, "bfloat16")
    kt.transpile(kernels.attention._pyfunc, occupancy=1)[4, 1](q, k, v, out, 0.125, 64, 32, 64, False)
    weights = np.exp(product(q, k.swapaxes(1, 2)) / 8)
    assert_rows_close(out, product(weights / weights.sum(-1, keepdims=True), v))


def backward(q, k, v, d_out, lse, delta, d_q, d_k, d_v, TM: Int, TN: Int, D: Int):
    """Five MMAs, with keys as rows. dQ is added up by atomics."""
    n = kt.bid(0)
    keys, values = tile(k, (n, 0), (TN, D)), tile(v, (n, 0), (TN, D))
    dk, dv = kt.zeros((TN, D), kt.float32), kt.zeros((TN, D), kt.float32)
    for m in range(kt.cdiv(q.shape[0], TM)):
        queries, grads = tile(q, (m, 0), (TM, D)), tile(d_out, (m, 0), (TM, D))
        scores = kt.mma(keys, queries.T, kt.zeros((TN, TM), kt.float32))
        dp = kt.mma(values, grads.T, kt.zeros((TN, TM), kt.float32))
        p = kt.exp(scores / math.sqrt(D) - tile(lse, m, TM)[None, :])
        ds = (p * (dp - tile(delta, m, TM)[None, :]) / math.sqrt(D)).astype(q.dtype)
        dv = kt.mma(p.astype(q.dtype), grads, dv)
        dq = kt.mma(ds.T, keys, kt.zeros((TM, D), kt.float32))
        places = m * TM + kt.arange(TM, dtype=kt.int32)[:, None], kt.arange(D, dtype=kt.int32)[None, :]
        kt.atomic_add(d_q, places, dq, memory_order=kt.MemoryOrder.RELAXED)
        dk = kt.mma(ds, queries, dk)
    kt.store(d_k, (n, 0), dk)
    kt.store(d_v, (n, 0), dv)


def attention_backward():
    q, k, v, d_out = operands(*[(256, 32)] * 4, limit=1)
    scores = product(q, k.T) / math.sqrt(32)
    lse = np.log(np.exp(scores).sum(1))
    p, dp = np.exp(scores - lse[:, None]), product(d_out, v.T)
    delta = (p * dp).sum(1)
    ds = p * (dp - delta[:, None]) / math.sqrt(32)
    results = np.zeros(q.shape, np.float32), poisoned(k.shape), poisoned(v.shape)
    kt.transpile(backward, occupancy=1)[4](q, k, v, d_out, *np.float32([lse, delta]), *results, 64, 64, 32)
    for result, expected in zip(results, (product(ds, k), product(ds.T, q), product(p.T, d_out))):
        assert_rows_close(result, expected)


def assert_rows_close(actual, expected):
    errors = np.linalg.norm(actual.astype(np.float64) - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 2**-7  # the weights and the result are each rounded to 8 bits at worst


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"], indirect=True)
@pytest.mark.parametrize("run", [matmul, attention, attention_backward])
def test_every_change_is_harmless_or_caught(run, arch, monkeypatch):
    monkeypatch.delenv("KT_VERIFY")  # as users have it: only the final IR is verified
    run()
    caught = set()
    for name, change in CHANGES.items():
        try:
            with replacing_passes(change):
                run()
        except VerifierError:
            caught.add(name)
        except Exception as error:
            raise AssertionError(name) from error
    needed = ["insert_waits", "warp_specialize", "order_tma_stores"] if arch == "sm_90" else ["prefetch_copies"]
    needed = needed[run is matmul and arch == "sm_90" :]  # a matmul's only waits come with its overlap
    assert {f"without {name}" for name in (*needed, "allocate_smem")} <= caught
