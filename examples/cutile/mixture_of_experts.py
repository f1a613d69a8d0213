"""The expert layer of a mixture of experts: tokens are sorted by expert, gathered, multiplied and scattered back."""

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream, unwritten

ConstInt = ct.Constant[int]


def grouped_order(tiles_m, tiles_n, GROUP=8):
    """Return this block's tile, in an order that lets neighbouring blocks share operands in L2."""
    block, per_group = ct.bid(0), GROUP * tiles_n
    first = block // per_group * GROUP
    height = min(tiles_m - first, GROUP)
    return first + block % height, block % per_group // height


@ct.kernel
def expert_matmul(
    x, experts, out, gates, sorted_ids, tile_experts, copies: int,
    APPLY_GATE: ct.Constant[bool], TM: ConstInt, TN: ConstInt, TK: ConstInt,
):  # fmt: skip
    m, n = grouped_order(tile_experts.shape[0], ct.cdiv(experts.shape[1], TN))
    expert = ct.load(tile_experts, m, shape=())
    if expert < 0:
        return
    # Each expert's run is padded to whole tiles with an id past the end, which reads zeros and writes nothing.
    ids = ct.gather(sorted_ids, m * TM + ct.arange(TM, dtype=ct.int32))
    rows = ids // copies

    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.cdiv(experts.shape[2], TK)):
        a = ct.gather(x, (rows[:, None], (k * TK + ct.arange(TK, dtype=ct.int32))[None, :]))
        b = ct.load(experts, (expert, k, n), shape=(1, TK, TN), order=(0, 2, 1), padding_mode=ct.PaddingMode.ZERO)
        acc = ct.mma(a, b.reshape((TK, TN)), acc)

    if APPLY_GATE:
        acc = acc * ct.gather(gates, ids)[:, None]
    columns = n * TN + ct.arange(TN, dtype=ct.int32)
    ct.scatter(out, (ids[:, None], columns[None, :]), acc.astype(out.dtype))


@ct.kernel
def silu_and_mul(x, out, width: int, TILE: ConstInt):
    row, columns = ct.bid(0), ct.arange(TILE, dtype=ct.int32)
    gate = ct.gather(x, (row, columns)).astype(ct.float32)
    up = ct.gather(x, (row, columns + width)).astype(ct.float32)
    silu = ct.truediv(gate, 1.0 + ct.exp(-gate), rounding_mode=ct.RoundingMode.APPROX, flush_to_zero=True)
    ct.scatter(out, (row, columns), (silu * up).astype(out.dtype))


def sort_by_expert(choices, count, tile):
    """Return the ids of (token, choice) pairs sorted by expert, and the expert of each tile of them."""
    flat, runs, owners = choices.flatten(), [], []
    for expert in range(count):
        ids = (flat == expert).nonzero().flatten()
        runs.append(torch.nn.functional.pad(ids, (0, -len(ids) % tile), value=len(flat)))
        owners += [expert] * ct.cdiv(len(ids), tile)
    owners += [-1] * (ct.cdiv(len(flat), tile) + count - len(owners))  # a server sizes the grid for the worst case
    return torch.cat(runs).int(), torch.tensor(owners, dtype=torch.int32, device=DEVICE)


def mixture(x, up, down, gates, choices, tiles=(128, 128, 64)):
    (tokens, top), width = choices.shape, down.shape[2]
    ids, owners = sort_by_expert(choices, len(up), tiles[0])

    def multiply(rows, experts, copies, apply_gate):
        out = unwritten(tokens * top, experts.shape[1], dtype=x.dtype)
        grid = (len(owners) * ct.cdiv(experts.shape[1], tiles[1]),)
        arguments = (rows, experts, out, gates.flatten(), ids, owners, copies, apply_gate, *tiles)
        ct.launch(stream(), grid, expert_matmul, arguments)
        return out

    hidden = unwritten(tokens * top, width, dtype=x.dtype)
    arguments = (multiply(x, up, top, False), hidden, width, 1 << (width - 1).bit_length())
    ct.launch(stream(), (tokens * top,), silu_and_mul, arguments)
    return multiply(hidden, down, 1, True).view(tokens, top, -1).sum(1)


def main():
    tokens, dim, width, count = 200, 256, 160, 3
    x = randn(tokens, dim, dtype=torch.float16)
    up = randn(count, 2 * width, dim, dtype=torch.float16, scale=dim**-0.5)
    down = randn(count, dim, width, dtype=torch.float16, scale=width**-0.5)
    gates, choices = randn(tokens, count).softmax(1).topk(2)
    out = mixture(x, up, down, gates, choices)

    gate, linear = torch.einsum("td,ewd->tew", x.double(), up.double()).chunk(2, 2)
    every = torch.einsum("tew,edw->ted", torch.nn.functional.silu(gate) * linear, down.double())
    expected = (every.take_along_dim(choices[:, :, None], 1) * gates[:, :, None]).sum(1)
    check("the mixture of experts", out, expected, 4e-3)


if __name__ == "__main__":
    main()
