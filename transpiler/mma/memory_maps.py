"""The tensor map of a pointer's view. A launch knows neither the view's start nor its extents, only its pitch.

So the map has windows along the columns and the rows, as in `tma_corners.py`.
`kt/memory_map.cuh` finds the coordinates.
"""

from __future__ import annotations

from kt._core.abi import VECTOR_BYTES, ArgumentSize, ScalarSpec, Size, SizeOperation
from kt._core.dtypes import int32, int64
from kt.transpiler.hw.corner import Counting
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape
from kt.transpiler.ops.arithmetic import ADD, MUL
from kt.transpiler.ops.casts import CAST, apply, cast
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.divisibility import ASSUMED, PROMISED
from kt.transpiler.ops.elementwise import Elementwise, known_number
from kt.transpiler.ops.pointer_arithmetic import known_alignment
from kt.transpiler.ops.pointer_views import PointerView

_OPERATORS = {ADD: "+", MUL: "*"}
_DEEPEST = 6


def against_memory_map(kernel: KernelIR, view: PointerView) -> str:
    """Why no map can serve a view, or nothing if one can."""
    if not kernel.target.has_wrapping_tma:
        return f"TMA on {kernel.target} is not known to reach a tile at any distance from a pointer"
    if view.type.is_foreign or len(view.type.arguments) != 1:
        return "the pointer may come from elsewhere than one argument"
    if not view.type.spec.whole_vectors or known_alignment(_parameter(kernel, *view.type.arguments)) < VECTOR_BYTES:
        return f"its rows are not known to start and end at multiples of {VECTOR_BYTES} bytes"
    if _pitch(kernel, view) is None:
        return "its stride is no sum of products of constants and integer arguments from 0 to 2**31 - 1"
    return ""


def place_in_memory(view: PointerView, extents: Shape, axes: tuple[int, ...]) -> tuple[tuple[Value, ...], Counting]:
    """Build the index of a copy by TMA, and say how that counts."""
    kernel = builder().kernel
    pitch = _pitch(kernel, view)
    assert pitch is not None
    starts = _parameter(kernel, *view.type.arguments), view.pointer
    index = (*starts, *[_as_launched(pitch)][: len(axes) - 1], *(view.extents[axis] for axis in axes))
    return index, Counting(in_elements=True, windows=extents[::-1][: len(axes)], pitch=pitch)


def _parameter(kernel: KernelIR, argument: int) -> Value:
    return next(value for value, each in kernel.parameters.items() if each.argument == argument)


def _pitch(kernel: KernelIR, view: PointerView) -> Size | None:
    strides = [stride for axis, stride in enumerate(view.strides) if axis != view.type.spec.unit_axis]
    return _size(kernel, strides[0], _DEEPEST) if strides else 0


def _size(kernel: KernelIR, value: Value, depth: int) -> Size | None:
    """An integer as a launch computes it, if it cannot be negative."""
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


def _as_launched(size: Size) -> Value:
    """Build a pitch as its map has it. The kernel's own arithmetic may wrap sooner."""
    if isinstance(size, int):
        return constant(size, int32 if size <= int32.limits[1] else int64)
    if isinstance(size, SizeOperation):
        left, right = (cast(_as_launched(each), int64) for each in (size.left, size.right))
        return apply(ADD if size.operator == "+" else MUL, int64, left, right)
    return cast(_parameter(builder().kernel, size.argument), int32)
