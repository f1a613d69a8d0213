# kt emit:
from typing import TypeVar

import kt

ROWS = TypeVar("ROWS")
COLS = TypeVar("COLS")


@kt.transpile
def normalise(x: kt.Array[kt.float32, ROWS, COLS], eps: float, TILE: kt.Constant[int] = 1024):
    """Scale each row to unit length, in place."""
    row = kt.bid(0)
    squares = 0.0
    for j in range(kt.cdiv(x.shape[1], TILE)):
        part = kt.load(x, (row, j), (1, TILE), padding_mode=kt.PaddingMode.ZERO)
        squares += kt.sum(part * part)

    scale = kt.rsqrt(squares + eps)
    for j in range(kt.cdiv(x.shape[1], TILE)):
        kt.store(x, (row, j), kt.load(x, (row, j), (1, TILE)) * scale)
