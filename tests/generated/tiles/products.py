"""Writers of matrix products."""

import numpy as np

from generated.tiles.statements import condition, loaded
from generated.tiles.tiles import require
from support import is_float

_FP8 = ("float8_e4m3fn", "float8_e5m2")
_FLOAT_OPERANDS = ("float16", "float16", "bfloat16", "bfloat16", "float32", "tfloat32", "tfloat32", *_FP8)


def _operand(d, shape, name):
    """Return a load of the dtype with this name, which is at times stored as another."""
    stored = "float32" if name == "tfloat32" else d.choice((name,) * 5 + ("int8", "float32", "float16"))
    if d.chance(0.3):
        tile = (
            f"kt.transpose({loaded(d, (*shape[:-2], shape[-1], shape[-2]), np.dtype(stored), is_plain=True)}, -1, -2)"
        )
    else:
        tile = loaded(d, shape, np.dtype(stored), is_plain=True)
    return tile if stored == name else f"{tile}.astype(kt.{name})"


def _scales(d, shape):
    powers = f"(1 << ({loaded(d, shape, np.dtype('int32'), is_plain=True)} & 1))"
    return f"{powers}.astype(kt.float32).astype(kt.float8_e8m0fnu, rounding_mode=kt.RoundingMode.RZ)"


def _scaled_onto(d, acc):
    (m, n), runs, name = d[acc].shape, d.choice((1, 2)), d.choice(_FP8)
    require(32 * runs * max(m, n) <= 8192)
    left = f"{_operand(d, (m, 32 * runs), name)}, {_scales(d, (m, runs))}"
    return f"kt.mma_scaled({left}, {_operand(d, (32 * runs, n), name)}, {_scales(d, (runs, n))}, {acc})"


def product_onto(d, acc, left=None):
    """Return a product that adds to the float32 or int32 variable `acc`."""
    *batch, m, n = d[acc].shape
    if is_float(d[acc].dtype) and not (left or batch) and d.chance(0.07):
        return _scaled_onto(d, acc)
    name = d.choice(_FLOAT_OPERANDS if is_float(d[acc].dtype) else ("int8", "int8", "uint8"))
    k = d[left].shape[-1] if left else d.choice((4, 8, 16, 16, 24, 32, 32, 64))
    require(k * max(m, n) * np.prod(batch) <= 8192)
    if left and name in (*_FP8, "tfloat32"):  # the model neither overflows into the first nor rounds to the second
        values = d[left].array.astype(np.float64)
        require((abs(values) < 100) & (values * 16 == np.trunc(values * 16)))
    a = f"{left}.astype(kt.{name})" if left else _operand(d, (*batch, m, k), name)
    option = ", use_fast_acc=True" if name in _FP8 and d.chance(0.5) else ""
    return f"kt.mma({a}, {_operand(d, (*batch, k, n), name)}, {acc}{option})"


def accumulator(d, rows=None):
    rows = rows or ((d.choice((64, 64, 128, 96)),) if d.multiplies else None)
    shape = (*(rows or (d.choice((1, 2, 4, 8, 16, 24, 32, 64, 64, 128)),)), d.choice((1, 3, 8, 16, 24, 32, 48, 64, 64)))
    return d.let(
        f"kt.full({shape}, {d.choice((0, 0, 1))}, kt.{d.choice(('float32',) * 4 + ('int32',))})", may_be_dull=True
    )


def product(d):
    left = d.tile(lambda tile: len(tile.shape) in (2, 3) and tile.shape[-1] <= 64) if d.chance(0.6) else None
    if left and is_float(d[left].dtype) and d.chance(0.3):
        d.let(f"kt.matmul({left}, kt.transpose({left}, -1, -2))")
        return
    acc = accumulator(d, left and d[left].shape[:-1])
    d.unused.discard(acc)
    d.let(product_onto(d, acc, left))


def chained_product(d, acc):
    """Return an `mma` whose left operand is worked out from another product, as in attention."""
    scores = accumulator(d, d[acc].shape[:-1])
    scores = d.let(product_onto(d, scores))
    forms = (
        f"{scores} - kt.max({scores}, 1, keepdims=True)",
        f"kt.where({condition(d, d[scores].shape)}, {scores}, 1)",
    )
    return product_onto(d, acc, d.let(f"kt.maximum(kt.minimum({d.choice((scores, *forms))}, 9), -30)"))
