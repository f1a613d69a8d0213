"""The distance between the rows of a pointer's view, as a launch can compute it from the arguments."""

from __future__ import annotations

from kt._core.abi import ArgumentSize, ScalarSpec, Size, SizeOperation
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import ADD, MUL
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.divisibility import ASSUMED, PROMISED
from kt.transpiler.ops.elementwise import Elementwise, known_number
from kt.transpiler.ops.pointer_views import PointerView

_OPERATORS = {ADD: "+", MUL: "*"}
_DEEPEST = 6


def pitch_of(kernel: KernelIR, view: PointerView) -> Size | None:
    """The elements between the rows of a matrix, if a launch can compute that and it cannot be negative."""
    strides = [stride for axis, stride in enumerate(view.strides) if axis != view.type.spec.unit_axis]
    return _size(kernel, strides[0], _DEEPEST) if strides else 0


def _size(kernel: KernelIR, value: Value, depth: int) -> Size | None:
    op, number = value.op, known_number(value)
    if not value.dtype.is_integer or value.dtype.bitwidth < 32:
        return None
    if number is not None:
        return int(number) if number >= 0 else None
    if parameter := kernel.parameters.get(value):
        spec = kernel.signature.arguments[parameter.argument]
        return ArgumentSize(parameter.argument) if isinstance(spec, ScalarSpec) and spec.is_size else None
    if not isinstance(op, Elementwise) or not depth or op.function not in (CAST, ASSUMED, PROMISED, *_OPERATORS):
        return None
    if op.function not in _OPERATORS:
        return _size(kernel, op.inputs[0], depth - 1)
    left, right = (_size(kernel, each, depth - 1) for each in op.inputs)
    return None if left is None or right is None else SizeOperation(_OPERATORS[op.function], left, right)
