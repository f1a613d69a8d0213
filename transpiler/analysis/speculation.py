"""Which operations a pass may run where the program would not have, as for another iteration or block."""

from __future__ import annotations

from kt.transpiler.ir.control import Loop
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.types import ArrayType
from kt.transpiler.ops.elementwise import Elementwise


def is_unchecked(op: Op) -> bool:
    """Whether only the program keeps its operands valid: an address in raw memory, or what the user's C++ takes."""
    if isinstance(op, Elementwise):
        return op.function.is_extern
    return any(op.accesses()) and any(isinstance(v.type, ArrayType) and v.type.is_unchecked for v in op.operands())


def can_speculate(op: Op) -> bool:
    """Whether an operation with no effect is sure to end, and not to fault, whatever its operands."""
    return not any(isinstance(each, Loop) or is_unchecked(each) for each in op.walk())
