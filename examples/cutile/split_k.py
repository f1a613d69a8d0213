"""A weight gradient, whose K is long and whose result is small: blocks split K, and add their parts atomically."""

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream

ConstInt = ct.Constant[int]


@ct.kernel
def split_k(d_out, x, d_weight, TM: ConstInt, TN: ConstInt, TK: ConstInt):
    """Add `d_out.T @ x` to `d_weight`."""
    m, n = ct.bid(0), ct.bid(1)
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.bid(2), ct.num_tiles(x, axis=0, shape=(TK, TN)), ct.num_blocks(2)):
        a = ct.load(d_out, (k, m), shape=(TK, TM), padding_mode=ct.PaddingMode.ZERO)
        b = ct.load(x, (k, n), shape=(TK, TN), padding_mode=ct.PaddingMode.ZERO)
        acc = ct.mma(ct.transpose(a), b, acc)
    rows = m * TM + ct.arange(TM, dtype=ct.int32)
    columns = n * TN + ct.arange(TN, dtype=ct.int32)
    ct.atomic_add(d_weight, (rows[:, None], columns[None, :]), acc, memory_order=ct.MemoryOrder.RELAXED)


def main():
    tokens, outputs, inputs = 1000, 136, 200
    d_out, x = randn(tokens, outputs, dtype=torch.bfloat16), randn(tokens, inputs, dtype=torch.bfloat16)
    d_weight = torch.zeros(outputs, inputs, device=DEVICE)
    grid = (ct.cdiv(outputs, 128), ct.cdiv(inputs, 128), 3)
    ct.launch(stream(), grid, split_k, (d_out, x, d_weight, 128, 128, 64))
    check("the split-K product", d_weight, d_out.double().T @ x.double(), 1e-5)


if __name__ == "__main__":
    main()
