"""Times a softmax on ragged rows with the default padding, beside the same kernel with NEG_INF."""

import statistics
from typing import Any

import kt

ROUNDS = 7
BYTES = 1 << 28  # of the input, which is several times the L2 cache
# The dtype, the length of a row and the tile's shape. Rows of an odd length are loaded element by element.
CASES = (
    ("float16", 4096, (1, 4096)),
    ("float16", 4000, (1, 4096)),
    ("float16", 4001, (1, 4096)),
    ("bfloat16", 12000, (1, 16384)),
    ("bfloat16", 200, (16, 256)),
    ("float32", 1000, (1, 1024)),
    ("float32", 781, (4, 1024)),
    ("float32", 5001, (1, 8192)),
)
MODES = (kt.PaddingMode.UNDETERMINED, kt.PaddingMode.NEG_INF)


@kt.transpile
def softmax(x: kt.In, out: kt.Out, SHAPE: kt.Constant[Any], MODE: kt.Constant[Any]) -> None:
    values = kt.load(x, (kt.bid(0), 0), SHAPE, padding_mode=MODE).astype(kt.float32)
    weights = kt.exp(values - kt.max(values, axis=1, keepdims=True))
    scale = 1.0 / kt.sum(weights, axis=1, keepdims=True)
    kt.store(out, (kt.bid(0), 0), (weights * scale).astype(out.dtype))


def _measure(dtype: str, columns: int, shape: tuple[int, int]) -> list[float]:
    """Return the GB/s of each mode, once both have given PyTorch's values."""
    import torch

    element = getattr(torch, dtype)
    x = torch.randn(BYTES // element.itemsize // columns, columns, dtype=element, device="cuda") - 8
    out, grid = torch.empty_like(x), kt.cdiv(len(x), shape[0])
    for mode in MODES:
        softmax[grid](x, out.zero_(), shape, mode)
        torch.testing.assert_close(out, torch.softmax(x.float(), dim=1).to(element))
    # Taking turns spreads the GPU's throttling evenly over the two.
    rounds = [[kt.bench(softmax, grid, (x, out, shape, mode)).gb_per_s for mode in MODES] for _ in range(ROUNDS)]
    return [statistics.median(rates) for rates in zip(*rounds, strict=True)]


def rows() -> list[dict[str, Any]]:
    found = []
    for dtype, columns, shape in CASES:
        default, explicit = _measure(dtype, columns, shape)
        case = {"name": dtype, "columns": columns, "tile": f"{shape[0]} x {shape[1]}"}
        found.append(case | {"gb_per_s": default, "kt/neg_inf": default / explicit})
    return found
