"""The backward pass of layer normalisation. Rows add to a few partial weight gradients, each behind a spin lock."""

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream, unwritten

ConstInt = ct.Constant[int]
ZERO = ct.PaddingMode.ZERO


@ct.kernel
def input_gradient(x, weight, d_out, mean, rstd, d_x, partial_dw, partial_db, locks, TILE: ConstInt):
    row, width = ct.bid(0), x.shape[1]
    columns = ct.arange(TILE, dtype=ct.int32)
    values = ct.gather(x, (row, columns)).astype(ct.float32)
    dy = ct.gather(d_out, (row, columns)).astype(ct.float32)
    row_rstd = ct.load(rstd, row, shape=())
    normalised = ct.where(columns < width, (values - ct.load(mean, row, shape=())) * row_rstd, 0.0)
    weighted = ct.gather(weight, columns).astype(ct.float32) * dy
    along, offset = ct.sum(normalised * weighted) / width, ct.sum(weighted) / width
    ct.scatter(d_x, (row, columns), ((weighted - (normalised * along + offset)) * row_rstd).astype(d_x.dtype))

    group = row % locks.shape[0]
    while ct.atomic_cas(locks, group, 0, 1, memory_order=ct.MemoryOrder.ACQUIRE) == 1:
        pass
    dw = ct.load(partial_dw, (group, 0), shape=(1, TILE), padding_mode=ZERO) + dy * normalised
    db = ct.load(partial_db, (group, 0), shape=(1, TILE), padding_mode=ZERO) + dy
    ct.store(partial_dw, (group, 0), dw)
    ct.store(partial_db, (group, 0), db)
    ct.atomic_xchg(locks, group, 0, memory_order=ct.MemoryOrder.RELEASE)


@ct.kernel
def weight_gradients(partial_dw, partial_db, d_weight, d_bias, TM: ConstInt, TN: ConstInt):
    n = ct.bid(0)
    dw, db = ct.zeros((TM, TN), ct.float32), ct.zeros((TM, TN), ct.float32)
    for m in range(ct.num_tiles(partial_dw, axis=0, shape=(TM, TN))):
        dw += ct.load(partial_dw, (m, n), shape=(TM, TN), padding_mode=ZERO)
        db += ct.load(partial_db, (m, n), shape=(TM, TN), padding_mode=ZERO)
    ct.store(d_weight, n, ct.sum(dw, axis=0).astype(d_weight.dtype))
    ct.store(d_bias, n, ct.sum(db, axis=0).astype(d_bias.dtype))


def main():
    rows, width, groups = 150, 3000, 40
    x, d_out = (randn(rows, width, dtype=torch.float16) for _ in range(2))
    weight, bias = (randn(width, dtype=torch.float16) for _ in range(2))
    mean, rstd = x.float().mean(1), (x.float().var(1, correction=0) + 1e-5).rsqrt()

    dx, dw, db = (unwritten(*each.shape, dtype=x.dtype) for each in (x, weight, bias))
    partials = [torch.zeros(groups, width, device=DEVICE) for _ in range(2)]
    locks = torch.zeros(groups, dtype=torch.int32, device=DEVICE)
    ct.launch(stream(), (rows,), input_gradient, (x, weight, d_out, mean, rstd, dx, *partials, locks, 4096))
    ct.launch(stream(), (ct.cdiv(width, 128),), weight_gradients, (*partials, dw, db, 32, 128))

    inputs = [each.double().requires_grad_() for each in (x, weight, bias)]
    torch.nn.functional.layer_norm(inputs[0], (width,), *inputs[1:]).backward(d_out.double())
    for name, gradient, source in zip(("input", "weight", "bias"), (dx, dw, db), inputs):
        check(f"the {name} gradient of layer norm", gradient, source.grad, 1e-3)


if __name__ == "__main__":
    main()
