"""Many products in one launch: of different sizes by a persistent grid, and of one small size along a batch axis."""

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream, unwritten

ConstInt = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def grouped_matmul(lefts, rights, outs, TM: ConstInt, TN: ConstInt, TK: ConstInt):
    """The tiles of all the problems are numbered end to end, and each block takes every `num_blocks`-th."""
    tile, first = ct.bid(0), 0
    for problem in range(len(lefts)):
        a, b, out = lefts[problem], rights[problem], outs[problem]
        across = ct.num_tiles(out, 1, (TM, TN))
        end = first + ct.num_tiles(out, 0, (TM, TN)) * across
        while tile < end:
            m, n = (tile - first) // across, (tile - first) % across
            acc = ct.zeros((TM, TN), ct.float32)
            for k in range(ct.num_tiles(a, 1, (TM, TK))):
                left = ct.load(a, (m, k), shape=(TM, TK), padding_mode=ZERO)
                right = ct.load(b, (k, n), shape=(TK, TN), padding_mode=ZERO)
                acc = ct.mma(left, right, acc)
            ct.store(out, (m, n), acc.astype(out.dtype))
            tile += ct.num_blocks(0)
        first = end


@ct.kernel
def batched_matmul(a, b, out, BATCH: ConstInt, M: ConstInt, N: ConstInt, K: ConstInt):
    for group in range(ct.bid(0), ct.cdiv(a.shape[0], BATCH), ct.num_blocks(0)):
        left = ct.load(a, (group, 0, 0), shape=(BATCH, M, K), padding_mode=ZERO)
        right = ct.load(b, (group, 0, 0), shape=(BATCH, K, N), padding_mode=ZERO)
        ct.store(out, (group, 0, 0), left @ right)


def main():
    blocks = torch.cuda.get_device_properties().multi_processor_count if DEVICE == "cuda" else 3
    sizes = [(200, 256, 128), (8, 136, 320), (300, 64, 72)]
    lefts = [randn(m, k, dtype=torch.float16) for m, _, k in sizes]
    rights = [randn(k, n, dtype=torch.float16) for _, n, k in sizes]
    outs = [unwritten(m, n, dtype=torch.float16) for m, n, _ in sizes]
    ct.launch(stream(), (blocks,), grouped_matmul, (lefts, rights, outs, 128, 128, 64))
    for size, a, b, out in zip(sizes, lefts, rights, outs):
        check(f"the product of size {size}", out, a.double() @ b.double(), 1e-3)

    a, b = randn(30, 32, 64, dtype=torch.bfloat16), randn(30, 64, 32, dtype=torch.bfloat16)
    out = unwritten(30, 32, 32, dtype=torch.bfloat16)
    ct.launch(stream(), (blocks,), batched_matmul, (a, b, out, 4, 32, 32, 64))
    check("the batched product", out, a.double() @ b.double(), 4e-3)


if __name__ == "__main__":
    main()
