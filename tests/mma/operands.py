"""Operands whose products are exact in any order, so that results are compared exactly."""

import numpy as np

import kt
from support import small_integers

Int = kt.Constant[int]
ZERO = kt.PaddingMode.ZERO


def operands(*shapes, dtype="float16", limit=3):
    return [small_integers(shape, dtype, seed, limit) for seed, shape in enumerate(shapes)]


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def tile(array, index, shape):
    return kt.load(array, index, shape, padding_mode=ZERO)
