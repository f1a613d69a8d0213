"""`mma` and `matmul`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kt._core.dtypes import (
    DType,
    bfloat16,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int8,
    int32,
    tfloat32,
    uint8,
)
from kt._core.errors import TileTypeError
from kt.transpiler.ir.builder import build
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import Effects
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import Shape, Type
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe, origins
from kt.transpiler.ops.casts import cast, resized
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.factories import zeros
from kt.transpiler.ops.promotion import common, matched
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import broadcast, reshaped
from kt.transpiler.ops.views import underlying

FLOAT8 = (float8_e4m3fn, float8_e5m2)
# The dtypes that can be multiplied together, and their accumulators. Sums are computed in the first of those.
_FAMILIES: tuple[tuple[tuple[DType, ...], tuple[DType, ...]], ...] = (
    ((float16,), (float32, float16)),
    (FLOAT8, (float32, float16)),
    ((bfloat16,), (float32,)),
    ((tfloat32,), (float32,)),
    ((float32,), (float32,)),
    ((float64,), (float64,)),
    ((int8, uint8), (int32,)),
)


@dataclass(eq=False)
class Mma(Op):
    """`a @ b + acc`, before it has an atom. All have rank 2, or all a batch axis, along which `a` or `b` may be 1."""

    a: Value
    b: Value
    acc: Value
    fast_acc: bool = False

    def effects(self) -> Effects:
        return ()

    def result_types(self) -> Sequence[Type]:
        return [self.acc.type]


def has_mmas(kernel: KernelIR) -> bool:
    return any(isinstance(op, Mma) for op in kernel.body.walk())


def is_zero(value: Value) -> bool:
    number = constant_of(underlying(value))
    return number is not None and number == 0 and math.copysign(1, number) > 0


def _accumulators(x: Value, y: Value, name: str) -> tuple[DType, ...]:
    for inputs, accumulators in _FAMILIES:
        if x.dtype in inputs and y.dtype in inputs:
            return accumulators
    if x.dtype is not y.dtype:
        raise TileTypeError(
            f"kt.{name} needs operands of one dtype, but got {x.dtype} and {y.dtype}",
            help="cast one of them with `astype`",
            notes=origins(x, y),
        )
    known = ", ".join(str(dtype) for inputs, _ in _FAMILIES for dtype in inputs)
    raise TileTypeError(f"kt.{name} does not multiply {x.dtype}", help=f"it takes {known}", notes=origins(x, y))


def _result_shape(x: Value, y: Value, name: str) -> Shape:
    if x.shape[-1] != y.shape[-2]:
        left, right = (f"`{v.name}`" if v.name else f"the {side} operand" for v, side in ((x, "left"), (y, "right")))
        raise TileTypeError(
            f"kt.{name} needs equal inner dimensions, but {left} has {x.shape[-1]} columns "
            f"and {right} has {y.shape[-2]} rows",
            help=f"give {right} the shape {(*y.shape[:-2], x.shape[-1], y.shape[-1])}",
            notes=origins(x, y),
        )
    rank = max(len(x.shape), len(y.shape))
    batches = list(zip(*((1,) * (rank - len(v.shape)) + v.shape[:-2] for v in (x, y)), strict=True))
    if any(len(set(pair) - {1}) > 1 for pair in batches):
        raise TileTypeError(f"the batch axes of {x.shape} and {y.shape} do not broadcast together", notes=origins(x, y))
    return arguments.within_limit((*map(max, batches), x.shape[-2], y.shape[-1]))


def _product(x: Value, y: Value, acc: Value, fast_acc: bool = False) -> Value:
    """Flatten the batch axes into one, or into none if they hold a single matrix."""
    *batch, m, n = acc.shape
    count = acc.tile.size // (m * n)

    def flattened(value: Value) -> Value:
        matrix = value.shape[-2:]
        if value.tile.size == matrix[0] * matrix[1]:
            return reshaped(value, (1,) * (count > 1) + matrix)
        return reshaped(broadcast(value, (*batch, *matrix)), (count, *matrix))

    return reshaped(build(Mma(flattened(x), flattened(y), flattened(acc), fast_acc)), acc.shape)


@builtin
def mma(x: Any, y: Any, /, acc: Any, *, use_fast_acc: Any = False) -> Any:
    """Return `x @ y + acc`, in the dtype of `acc`. Axes before the last two are batch axes, and broadcast.

    | Operands | Accumulator |
    |---|---|
    | float16, or the 8-bit floats e4m3fn and e5m2 | float32 or float16 |
    | bfloat16, tfloat32, float32 | float32 |
    | float64 | float64 |
    | int8, uint8 | int32, saturating |

    float32 keeps its full precision, and so uses no tensor cores: cast to tfloat32 for those. Sums into float16 are
    computed in float32 and rounded once. `use_fast_acc` lets Ada and Hopper keep a sum of 8-bit floats in their tensor
    cores' reduced precision from one product to the next.
    """
    a, b, start = (arguments.tile(item, f"`{name}` of kt.mma") for item, name in ((x, "x"), (y, "y"), (acc, "acc")))
    for value in (a, b):
        if len(value.shape) < 2:
            raise TileTypeError(f"kt.mma needs tiles of rank 2 or more, but got {describe(value)}")
    a, b = matched((a, b))
    if a.sizing.is_unsized and b.sizing.is_unsized and a.dtype is b.dtype is float64 and start.dtype is float32:
        a, b = cast(a, float32), cast(b, float32)
    accumulators = _accumulators(a, b, "mma")
    if start.sizing.is_unsized and start.dtype.is_float and accumulators[0].is_float:
        start = cast(start, accumulators[0])
    if start.dtype not in accumulators:
        raise TileTypeError(
            f"a product of {a.dtype} accumulates in {' or '.join(map(str, accumulators))}, but `acc` is {start.dtype}",
            notes=origins(start),
        )
    if (shape := _result_shape(a, b, "mma")) != start.shape:
        raise TileTypeError(f"the product has the shape {shape}, but `acc` has {start.shape}", notes=origins(start))
    fast_acc = arguments.flag(use_fast_acc, "`use_fast_acc`")
    result = cast(_product(a, b, cast(start, accumulators[0]), fast_acc), start.dtype)
    return resized(result, start.dtype, start.sizing) if start.sizing.narrow else result


@builtin
def matmul(x: Any, y: Any, /) -> Any:
    """Return `x @ y`, in the dtype that the two promote to.

    A tile of rank 1 is a row on the left, and a column on the right.
    """
    a, b = arguments.tile(x, "the left operand of `@`"), arguments.tile(y, "the right operand of `@`")
    for value in (a, b):
        if not value.shape:
            raise TileTypeError(f"kt.matmul needs tiles of rank 1 or more, but got {describe(value)}", help="use `*`")
    a, b = matched((a, b))
    meeting = common(a, b)
    dtype = meeting.result
    left = cast(a if len(a.shape) > 1 else reshaped(a, (1, *a.shape)), dtype)
    right = cast(b if len(b.shape) > 1 else reshaped(b, (*b.shape, 1)), dtype)
    accumulator = _accumulators(left, right, "matmul")[0]
    *batch, m, n = shape = _result_shape(left, right, "matmul")
    result = cast(_product(left, right, zeros(shape, accumulator)), dtype)
    result = resized(result, dtype, meeting.sizing)
    return reshaped(result, (*batch, *[m] * (len(a.shape) > 1), *[n] * (len(b.shape) > 1)))
