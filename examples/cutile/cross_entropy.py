"""Cross entropy in two forms: fused with the last linear layer, and over stored logits that become their gradient."""

import math

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream, unwritten

ConstInt = ct.Constant[int]
IGNORED = -100


@ct.kernel
def linear_cross_entropy(x, weight, labels, loss, TM: ConstInt, TN: ConstInt, TK: ConstInt):
    """The logits never reach memory: each tile of them updates a running log-sum-exp."""
    m, vocabulary = ct.bid(0), weight.shape[0]
    label = ct.load(labels, m, shape=TM, padding_mode=ct.PaddingMode.ZERO).astype(ct.int32)
    peak = ct.full((TM,), -math.inf, ct.float32)
    total, chosen = ct.zeros((TM,), ct.float32), ct.zeros((TM,), ct.float32)
    for n in range(ct.cdiv(vocabulary, TN)):
        logits = ct.zeros((TM, TN), ct.float32)
        for k in range(ct.num_tiles(x, axis=1, shape=(TM, TK))):
            a = ct.load(x, (m, k), shape=(TM, TK), padding_mode=ct.PaddingMode.ZERO)
            b = ct.load(weight, (n, k), shape=(TN, TK), padding_mode=ct.PaddingMode.ZERO)
            logits = ct.mma(a, b.transpose(), logits)
        words = (n * TN + ct.arange(TN, dtype=ct.int32))[None, :]
        logits = ct.where(words < vocabulary, logits, -math.inf)
        chosen += ct.sum(ct.where(words == label[:, None], logits, 0.0), axis=1)
        new_peak = ct.maximum(peak, ct.max(logits, axis=1))
        total = total * ct.exp(peak - new_peak) + ct.sum(ct.exp(logits - new_peak[:, None]), axis=1)
        peak = new_peak
    ct.store(loss, m, ct.where(label == IGNORED, 0.0, peak + ct.log(total) - chosen))


@ct.kernel
def cross_entropy_in_place(logits, labels, loss, TILE: ConstInt):
    row, vocabulary = ct.bid(0), logits.shape[1]
    label = ct.load(labels, row, shape=()).astype(ct.int32)
    offsets = ct.arange(TILE, dtype=ct.int32)
    if label == IGNORED:
        for start in range(0, vocabulary, TILE):
            ct.scatter(logits, (row, start + offsets), 0)
        ct.scatter(loss, row, 0.0)
        return

    peak, total = -math.inf, 0.0
    for start in range(0, vocabulary, TILE):
        chunk = ct.gather(logits, (row, start + offsets), padding_value=-math.inf).astype(ct.float32)
        new_peak = max(peak, ct.max(chunk))
        total = total * ct.exp(peak - new_peak) + ct.sum(ct.exp(chunk - new_peak))
        peak = new_peak
    lse = peak + ct.log(total)
    ct.scatter(loss, row, lse - ct.gather(logits, (row, label)).astype(ct.float32))

    for start in range(0, vocabulary, TILE):
        words = start + offsets
        probability = ct.exp(ct.gather(logits, (row, words)).astype(ct.float32) - lse)
        ct.scatter(logits, (row, words), ct.where(words == label, probability - 1.0, probability).astype(logits.dtype))


def main():
    tokens, dim, vocabulary = 136, 128, 1000
    x, weight = randn(tokens, dim, dtype=torch.bfloat16), randn(vocabulary, dim, dtype=torch.bfloat16, scale=0.2)
    labels = torch.randint(vocabulary, (tokens,)).to(DEVICE)
    labels[::7] = IGNORED
    loss = unwritten(tokens)
    ct.launch(stream(), (ct.cdiv(tokens, 128),), linear_cross_entropy, (x, weight, labels, loss, 128, 128, 64))
    expected = torch.nn.functional.cross_entropy(x.double() @ weight.double().T, labels, reduction="none")
    check("the loss of the fused layer", loss, expected, 1e-5)

    logits, loss = randn(tokens, 10_000, dtype=torch.bfloat16, scale=3.0), unwritten(tokens)
    reference = logits.double().requires_grad_()
    expected = torch.nn.functional.cross_entropy(reference, labels, reduction="none")
    expected.sum().backward()
    ct.launch(stream(), (tokens,), cross_entropy_in_place, (logits, labels, loss, 4096))
    check("the loss of stored logits", loss, expected.detach(), 1e-5)
    check("the gradient of the logits", logits, reference.grad, 4e-3)


if __name__ == "__main__":
    main()
