"""Block-scaled fp8 products: with float32 scales for runs of 128, and with the power-of-two scales of MXFP8."""

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream, unwritten

ConstInt = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO
FP8_MAX = 448.0


@ct.kernel
def quantise(x, quantised, scales, ROWS: ConstInt, RUN: ConstInt):
    m, k = ct.bid(0), ct.bid(1)
    values = ct.load(x, (m, k), shape=(ROWS, RUN), padding_mode=ZERO).astype(ct.float32)
    scale = ct.maximum(ct.max(ct.abs(values), axis=1, keepdims=True), 1e-10) / FP8_MAX
    clamped = ct.minimum(ct.maximum(values / scale, -FP8_MAX), FP8_MAX)
    ct.store(quantised, (m, k), clamped.astype(ct.float8_e4m3fn))
    ct.store(scales, (m, k), scale)


@ct.kernel
def block_scaled_matmul(a, a_scales, b, b_scales, out, TM: ConstInt, TN: ConstInt, TK: ConstInt):
    """`a` has a scale for each row and run of TK, and `b`, which is (N, K), has one for each tile."""
    m, n = ct.bid(0), ct.bid(1)
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (m, k), shape=(TM, TK), padding_mode=ZERO)
        right = ct.load(b, (k, n), shape=(TK, TN), order="F", padding_mode=ZERO)
        scale = ct.load(a_scales, (m, k), shape=(TM, 1), padding_mode=ZERO) * ct.load(b_scales, (n, k), shape=())
        acc += ct.mma(left, right, ct.zeros((TM, TN), ct.float32)) * scale
    ct.store(out, (m, n), acc.astype(out.dtype))


@ct.kernel
def mxfp8_matmul(a, a_exponents, b, b_exponents, out, TM: ConstInt, TN: ConstInt, TK: ConstInt):
    """Each run of 32 along K has a biased exponent, stored as a byte."""
    m, n = ct.bid(0), ct.bid(1)
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(a.shape[1], TK)):
        left = ct.load(a, (m, k), shape=(TM, TK), padding_mode=ZERO)
        right = ct.load(b, (n, k), shape=(TN, TK), padding_mode=ZERO)
        left_scale = ct.bitcast(ct.load(a_exponents, (m, k), (TM, TK // 32), padding_mode=ZERO), ct.float8_e8m0fnu)
        right_scale = ct.bitcast(ct.load(b_exponents, (n, k), (TN, TK // 32), padding_mode=ZERO), ct.float8_e8m0fnu)
        acc = ct.mma_scaled(left, left_scale, ct.transpose(right), ct.transpose(right_scale), acc)
    ct.store(out, (m, n), acc.astype(out.dtype))


def main():
    m, n, k = 200, 256, 512
    x, b = randn(m, k, dtype=torch.bfloat16), randn(n, k, dtype=torch.float8_e4m3fn)
    a, a_scales = torch.empty(m, k, dtype=torch.float8_e4m3fn, device=DEVICE), unwritten(m, k // 128)
    ct.launch(stream(), (ct.cdiv(m, 32), k // 128), quantise, (x, a, a_scales, 32, 128))
    left = a.double() * a_scales.repeat_interleave(128, 1)
    check("the quantised input", left, x.double(), 2**-4)

    grid = (ct.cdiv(m, 128), n // 128)
    b_scales, out = randn(n // 128, k // 128).exp(), unwritten(m, n, dtype=torch.bfloat16)
    ct.launch(stream(), grid, block_scaled_matmul, (a, a_scales, b, b_scales, out, 128, 128, 128))
    right = b.double() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    check("the block-scaled product", out, left @ right.T, 5e-3)

    a_exponents, b_exponents = (torch.randint(124, 130, (rows, k // 32)).to(DEVICE, torch.uint8) for rows in (m, n))
    out = unwritten(m, n, dtype=torch.bfloat16)
    ct.launch(stream(), grid, mxfp8_matmul, (a, a_exponents, b, b_exponents, out, 128, 128, 128))
    left = a.double() * (a_exponents.double() - 127).exp2().repeat_interleave(32, 1)
    right = b.double() * (b_exponents.double() - 127).exp2().repeat_interleave(32, 1)
    check("the MXFP8 product", out, left @ right.T, 5e-3)


if __name__ == "__main__":
    main()
