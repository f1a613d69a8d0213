"""In checked mode, tests each subscript, access through a pointer, integer divisor and assertion.

v = read(x, i)    =>    inside = check(x, i)
                        v = read(x, i, mask=inside)
"""

from __future__ import annotations

from kt._core.dtypes import int64, uint64
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import Call, While
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import ArrayType
from kt.transpiler.ops import arithmetic
from kt.transpiler.ops.arrays import Extent
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.enums import MemoryScope
from kt.transpiler.ops.gather import Gather, Indexed, Scatter
from kt.transpiler.ops.logic import bitwise_and, less, not_equal
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.pointer_arithmetic import Position, is_pointer
from kt.transpiler.ops.printing import Assert
from kt.transpiler.ops.truncating import FLOORING
from kt.transpiler.simt.barriers import Sync
from kt.transpiler.simt.checks import ExitAfterFault, Test, check
from kt.transpiler.simt.elements import ElementAccess

_DIVISIONS = (arithmetic.FLOORDIV, arithmetic.MOD, arithmetic.CDIV, *FLOORING)


def insert_checks(kernel: KernelIR) -> None:
    if not kernel.options.checked:
        return
    ops = list(kernel.body.walk())
    if any(isinstance(op, Assert) for op in ops):
        _forgo_producer(ops)
    for block in kernel.body.walk_blocks():
        block.ops = [each for op in block.ops for each in _checked(kernel, op)]
    for op in ops:
        if isinstance(op, While) or (isinstance(op, Call) and op.recursions()):
            op.body.ops.insert(0, ExitAfterFault().at(op))
        elif isinstance(op, Sync) and op.scope is MemoryScope.CLUSTER:
            kernel.body.replace(op, [op, ExitAfterFault().at(op)])


def _forgo_producer(ops: list[Op]) -> None:
    """TMA loads have a thread of their own, which would wait for ever for those that an assertion has ended."""
    for op in ops:
        if isinstance(op, Load | Gather):
            op.allow_tma = False


def divisor_of(op: Op) -> Value | None:
    """The integer that an operation divides by, if that may be zero."""
    is_division = isinstance(op, Elementwise) and op.function in _DIVISIONS and op.dtype.is_integer
    return op.operands()[1] if is_division and not constant_of(op.operands()[1]) else None


def _checked(kernel: KernelIR, op: Op) -> list[Op]:
    with building(kernel, op) as tests:
        if isinstance(op, Assert):
            check(Test("assert", op.message, ends_thread=True), None, [op.condition])
        elif divisor := divisor_of(op):
            check(Test("division"), None, [not_equal(divisor, 0)])
        elif isinstance(op, Indexed) and is_pointer(op.array):
            _check_pointers(kernel, op)
        elif isinstance(op, ElementAccess) and op.indices:
            test = Test(op.kind, from_end=bool(op.from_end), owned=op.owned, label=op.label)
            op.mask = check(test, op.array, op.indices)
            if op.width > 1:
                op.mask = check(
                    test, op.array, [*op.indices[:-1], arithmetic.add(op.indices[-1], op.width - 1)], op.mask
                )
    return tests if isinstance(op, Assert) else [*tests, op]


def _check_pointers(kernel: KernelIR, op: Indexed) -> None:
    """An element is named by its index in the argument's memory. One that lies outside is skipped."""
    assert isinstance(op.array.type, ArrayType)
    kind = "read" if isinstance(op, Gather) else "write" if isinstance(op, Scatter) else "atomic"
    label = " or ".join(kernel.names[argument] for argument in sorted(op.array.type.arguments))
    index = arithmetic.add(build(Position(op.array)), cast(op.indices[0], int64))
    check(Test(kind, label=label), op.array, [index], op.mask)
    inside = less(cast(index, uint64), cast(build(Extent(op.array, 0)), uint64))
    op.mask = bitwise_and(op.mask, inside) if op.mask else inside
