"""Complex scalars: their operators, and Python's `cmath`. A Python `complex` takes the precision of what it meets."""

from __future__ import annotations

import cmath
import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, Kind, bool_, complex64, complex128, float32, float64, int32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ir.sizing import SIZED, UNSIZED, Sizing
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import arguments, casts, logic, math
from kt.transpiler.ops.arithmetic import mul
from kt.transpiler.ops.casts import apply, cast
from kt.transpiler.ops.composites import values_in
from kt.transpiler.ops.constants import unsized_float
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.registry import host_builtin

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_PARTS = {complex64: float32, complex128: float64}
_ARITHMETIC: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "Add": ("+", operator.add),
    "Subtract": ("-", operator.sub),
    "Multiply": ("*", operator.mul),
    "Divide": ("/", operator.truediv),
    "Power": ("**", operator.pow),
    "Equal": ("==", operator.eq),
    "NotEqual": ("!=", operator.ne),
}


@functools.cache
def _function(name: str) -> Function:
    """An operator, a member, a constructor, or a function of `kt::cmath`."""

    def to_cpp(out: Emitter, op: Elementwise, *inputs: cpp.Expr) -> cpp.Expr:
        out.include("complex")
        if name in ("real", "imag"):
            return cpp.member(inputs[0], name)
        if name == "complex":
            return cpp.call(out.type(op.dtype), *inputs)
        if not name.isidentifier():
            return cpp.binary(inputs[0], name, inputs[1]) if inputs[1:] else cpp.unary(name, *inputs)
        out.include("cmath")
        return cpp.call(f"kt::cmath::{name}", *inputs)

    return Function(name if name.isidentifier() else "result", to_cpp)


def is_complex(item: Any) -> bool:
    return isinstance(item, complex) or (arguments.is_tile(item) and item.dtype.is_complex)


def _precision(*items: Any) -> DType:
    dtypes = _sized_dtypes(items) or [unsized_float()]
    return complex128 if any(dtype in (float64, complex128) for dtype in dtypes) else complex64


def _sized_dtypes(items: Sequence[Any]) -> list[DType]:
    values = [item for item in items if arguments.is_tile(item) and not item.sizing.is_unsized]
    return [value.dtype for value in values if value.dtype.kind >= Kind.FLOAT]


def _real(item: Any, dtype: DType) -> Value:
    return cast(arguments.scalar(item, "each operand of complex arithmetic"), _PARTS[dtype], loose=True)


def to_complex(item: Any, dtype: DType) -> Value:
    if isinstance(item, complex):
        return apply(_function("complex"), dtype, _real(item.real, dtype), _real(item.imag, dtype))
    if not is_complex(item):
        return apply(_function("complex"), dtype, _real(item, dtype))
    assert isinstance(item, Value)
    return item if item.dtype is dtype else apply(_function("complex"), dtype, item)


def merged_type(items: Sequence[Any]) -> tuple[TileType, Sizing] | None:
    """The type of a variable that is complex on some path. It widens, as `z = 0j` must where doubles are added."""
    are_numbers = all(
        isinstance(item, int | float | complex) or (arguments.is_tile(item) and not item.shape) for item in items
    )
    return (TileType(_precision(*items)), SIZED if _sized_dtypes(items) else UNSIZED) if are_numbers else None


def sized(item: Any, dtype: DType) -> Value:
    """A conversion that the user asked for."""
    return casts.sized(to_complex(item, dtype), dtype)


def _folded(function: Callable[..., Any], *numbers: Any) -> Any:
    try:
        return function(*map(plain, numbers))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise TileValueError(f"these constants have no result: {error}") from None


def operate(name: str, left: Any, right: Any) -> Any:
    """Apply the operator that libcst calls `name`."""
    if name not in _ARITHMETIC:
        raise TileTypeError("complex numbers have only + - * / ** == and !=", help="use `.real`, `.imag` or `abs`")
    symbol, fold = _ARITHMETIC[name]
    if not values_in((left, right)):
        return _folded(fold, left, right)
    dtype = _precision(left, right)
    if name == "Power":
        is_whole = not is_complex(right) and arguments.dtype_of(arguments.scalar(right, "the power")) is int32
        power = cast(right, int32) if is_whole else to_complex(right, dtype)
        return apply(_function("pow"), dtype, to_complex(left, dtype), power)
    if name.endswith("Equal"):
        return apply(_function(symbol), bool_, to_complex(left, dtype), to_complex(right, dtype))
    inputs = (to_complex(each, dtype) if is_complex(each) else _real(each, dtype) for each in (left, right))
    return apply(_function(symbol), dtype, *inputs)


def negative(z: Any) -> Any:
    return apply(_function("-"), z.dtype, z) if isinstance(z, Value) else -z


def part(z: Any, name: str) -> Any:
    return apply(_function(name), _PARTS[z.dtype], z) if isinstance(z, Value) else getattr(z, name)


def magnitude(z: Any) -> Any:
    return apply(_function("abs"), _PARTS[z.dtype], z) if isinstance(z, Value) else abs(z)


@host_builtin
def conjugate(z: Any) -> Any:
    return apply(_function("conjugate"), z.dtype, z) if isinstance(z, Value) else z.conjugate()


def make(real: Any = 0, imag: Any = None) -> Any:
    """Python's `complex`."""
    if not values_in((real, imag)):
        return _folded(complex, real, *([] if imag is None else [imag]))
    dtype = _precision(real, imag)
    if imag is None:
        return to_complex(real, dtype)
    return apply(_function("complex"), dtype, _real(real, dtype), _real(imag, dtype))


def _of_one(name: str) -> Callable[..., Any]:
    def compute(z: Any, /) -> Any:
        if not isinstance(z, Value):
            return _folded(getattr(cmath, name), z)
        value = to_complex(z, _precision(z))
        if name == "polar":
            return magnitude(value), _of_one("phase")(value)
        if name.startswith("is"):
            tests = [getattr(math, name)(part(value, each)) for each in ("real", "imag")]
            return logic.bitwise_and(*tests) if name == "isfinite" else logic.bitwise_or(*tests)
        return apply(_function(name), _PARTS[value.dtype] if name == "phase" else value.dtype, value)

    compute.__name__ = name
    return compute


def _rect(r: Any, phi: Any, /) -> Any:
    if not values_in((r, phi)):
        return _folded(cmath.rect, r, phi)
    angle = _real(phi, _precision(r, phi))
    return make(mul(r, math.cos(angle)), mul(r, math.sin(angle)))


_NAMES = (
    "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh phase polar isnan isinf isfinite"
)
CMATH: dict[Any, Callable[..., Any]] = {getattr(cmath, name): _of_one(name) for name in _NAMES.split()} | {
    cmath.rect: _rect
}
