"""Rotary position embedding, in place, with the pairs in the two halves of a head or next to each other."""

import cuda.tile as ct
import torch
from common import DEVICE, check, randn, stream

ConstInt = ct.Constant[int]


@ct.kernel
def rotate(x, out, positions, cos_sin, INTERLEAVED: ct.Constant[bool], HEADS: ConstInt, HALF: ConstInt):
    token = ct.bid(0)
    position = ct.gather(positions, token)
    pairs = ct.arange(HALF, dtype=ct.int32)
    cos = ct.gather(cos_sin, (position, pairs), check_bounds=False)
    sin = ct.gather(cos_sin, (position, HALF + pairs), check_bounds=False)

    heads = ct.load(x, (token, 0, 0), shape=(1, HEADS, 2 * HALF), padding_mode=ct.PaddingMode.ZERO).astype(ct.float32)
    if INTERLEAVED:
        heads = heads.reshape((HEADS, HALF, 2))
        first = ct.extract(heads, (0, 0, 0), shape=(HEADS, HALF, 1))
        second = ct.extract(heads, (0, 0, 1), shape=(HEADS, HALF, 1))
        cos, sin = cos[:, None], sin[:, None]
    else:
        first = ct.extract(heads, (0, 0, 0), shape=(1, HEADS, HALF))
        second = ct.extract(heads, (0, 0, 1), shape=(1, HEADS, HALF))
    rotated = ct.cat((first * cos - second * sin, second * cos + first * sin), axis=2)
    ct.store(out, (token, 0, 0), rotated.reshape((1, HEADS, 2 * HALF)).astype(out.dtype))


def main():
    tokens, heads, half = 50, 28, 64
    angles = torch.outer(torch.arange(512.0), 10_000 ** -(torch.arange(half) / half)).to(DEVICE)
    cos_sin, positions = torch.cat((angles.cos(), angles.sin()), 1), torch.randint(512, (tokens,)).to(DEVICE)
    cos, sin = cos_sin[positions, None].double().chunk(2, 2)
    for interleaved in (False, True):
        x = randn(tokens, 3, heads, 2 * half, dtype=torch.bfloat16)[:, 0]  # the queries of a fused projection
        shape, axis = ((half, 2), 3) if interleaved else ((2, half), 2)
        first, second = x.double().unflatten(2, shape).unbind(axis)
        expected = torch.stack((first * cos - second * sin, second * cos + first * sin), axis).flatten(2)
        ct.launch(stream(), (tokens,), rotate, (x, x, positions, cos_sin, interleaved, 32, half))
        check(f"the rotation of {'neighbours' if interleaved else 'halves'}", x, expected, 4e-3)


if __name__ == "__main__":
    main()
