"""Divides a float32 tile all at once where a thread's elements share their divisors. Assumes layouts.

out = div(acc, broadcast(total))    =>    out = divide_tile(acc, broadcast(total))
"""

from __future__ import annotations

import math

from kt._core.dtypes import float32
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import TRUEDIV
from kt.transpiler.ops.elementwise import Elementwise, applies, known_number
from kt.transpiler.ops.tile_division import DivideTile
from kt.transpiler.ops.views import through_views, underlying

_LEAST_SHARING = 8  # a thread's elements for each divisor


def share_divisors(kernel: KernelIR) -> None:
    for block in kernel.body.walk_blocks():
        block.ops = [_shared(op) for op in block.ops]


def _shared(op: Op) -> Op:
    if not isinstance(op, Elementwise) or op.dtype is not float32 or not applies(op.result, TRUEDIV):
        return op
    (numerator, divisor), layout = op.inputs, op.result.layout
    if layout is None or not numerator.is_distributed:
        return op
    number = known_number(underlying(divisor))
    if number is not None and (number < 0 or math.frexp(number)[0] == 0.5):  # a power of two becomes a product
        return op
    divisors = through_views(divisor, layout)[1].registers if divisor.is_distributed else 1
    return DivideTile(numerator, divisor).in_place_of(op) if layout.registers >= _LEAST_SHARING * divisors else op
