"""Products with packed weights, which go from their stage to the tensor cores by way of registers alone."""

import numpy as np
import pytest

import kt
from mma.operands import operands, product, tile
from support import assert_equal, poisoned, sample

K, N, STEP = 192, 120, 64
ORDERS = {"rising": lambda j: j, "falling": lambda j: 7 - j, "interleaved": lambda j: j // 2 + j % 2 * 4}


def along_k(w, k, shifts):
    return ((tile(w, (k, 0), (STEP // 8, 128))[:, None, :] >> shifts[:, None]) & 15).reshape((STEP, 128)) - 8


def along_n(w, k, shifts):
    return ((tile(w, (k, 0), (STEP, 16))[:, :, None] >> shifts) & 15).reshape((STEP, 128)) - 8


def unpacked(w, k, shifts):
    return kt.unpack_from_bytes(tile(w, (0, k), (128, STEP // 2)).reshape((-1,)), kt.int4).reshape((128, STEP)).T


def packed_weights(form, shifts):
    """Return the array that the kernel reads, and the weights in it."""
    if form is unpacked:
        w = sample((N, K // 2), "uint8")
        return w, np.stack([w & 15, w >> 4], 2).view("int4").astype(int).reshape(N, K).T
    w = sample((K // 8, N) if form is along_k else (K, 16), "int32")
    fields = (w[:, :, None] >> shifts & 15) - 8
    return w, fields.transpose(0, 2, 1).reshape(K, N) if form is along_k else fields.reshape(K, 128)[:, :N]


@pytest.mark.parametrize(
    ("arch", "form", "order", "reads_bytes"),
    [
        ("sm_90", along_k, "rising", True),
        ("sm_90", along_k, "falling", False),
        ("sm_90", along_n, "interleaved", True),
        ("sm_90", unpacked, "rising", False),
        ("sm_80", along_k, "rising", None),
    ],
    indirect=["arch"],
)
def test_4_bit_weights(launch, arch, form, order, reads_bytes):
    ordered = ORDERS[order]

    @kt.transpile
    def kernel(x, w, scales, out):
        acc, shifts = kt.zeros((16, 128), kt.float32), ordered(kt.arange(8, dtype=kt.int32)) * 4
        for k in range(x.shape[1] // STEP):
            weights = form(w, k, shifts).astype(x.dtype) * tile(scales, (k, 0), (1, 128))
            acc = kt.mma(tile(x, (0, k), (16, STEP)), weights, acc)
        kt.store(out, (0, 0), acc)

    (x, scales), out = operands((16, K), (K // STEP, N), dtype="bfloat16"), poisoned((16, N))
    w, weights = packed_weights(form, ordered(np.arange(8)) * 4)
    launch(kernel, 1, x, w, scales, out)
    assert_equal(out, product(x, weights * scales.astype(np.float32).repeat(STEP, axis=0)))
    if arch == "sm_90":
        source = kernel.emit(x, w, scales, out, arch=arch, standalone=False)
        assert "kt::set_pair" in source and "kt::store_to_smem" not in source and "kt::convert_layout" not in source
        assert ("kt::load_bytes_from_smem" in source) == reads_bytes


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_bytes_are_read_from_rows_too_short_for_a_swizzle(launch):
    @kt.transpile
    def kernel(x, w, out):
        acc, shifts = kt.zeros((16, 64), kt.float32), kt.arange(8, dtype=kt.int32) * 4
        for k in range(x.shape[1] // 32):
            weights = (tile(w, (0, k), (64, 4))[:, :, None] >> shifts & 15).reshape((64, 32)).astype(x.dtype)
            acc = kt.mma(tile(x, (0, k), (16, 32)), weights.T, acc)
        kt.store(out, (0, 0), acc)

    [x], w, out = operands((16, K)), sample((64, K // 8), "int32"), poisoned((16, 64))
    launch(kernel, 1, x, w, out)
    assert_equal(out, product(x, (w[:, :, None] >> np.arange(8) * 4 & 15).reshape(64, K).T))
    source = kernel.emit(x, w, out, arch="sm_90", standalone=False)
    assert "kt::SideTile" in source and "kt::load_bytes_from_smem" in source
