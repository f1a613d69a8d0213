"""Takes a shorter `tanh` where only its sum with 1 is wanted, as in GELU.

    1 + tanh(x)    =>    1 + tanh_absolute(x)

Half of `tanhf` is a polynomial that keeps its relative error small near zero. The sum rounds those digits away.
"""

from __future__ import annotations

from kt._core.dtypes import float32
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import ADD
from kt.transpiler.ops.elementwise import Elementwise, applies, known_number
from kt.transpiler.ops.math import TANH, TANH_ABSOLUTE
from kt.transpiler.ops.views import underlying


def shorten_tanh_sums(kernel: KernelIR) -> None:
    found = [op for value in kernel.body.defined() if (op := applies(value, TANH)) and op.dtype is float32]
    users = kernel.body.users() if found else {}
    for op in found:
        if all(map(_is_sum_with_one, users[op.result])):
            op.function = TANH_ABSOLUTE


def _is_sum_with_one(op: Op) -> bool:
    is_sum = isinstance(op, Elementwise) and applies(op.result, ADD) is not None
    return is_sum and any(known_number(underlying(other)) == 1 for other in op.operands())
