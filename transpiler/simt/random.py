"""Random numbers that are a function of a seed and a counter, so that they depend on no grid and keep no state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, float32, float64, int64, uint32, uint64
from kt._core.errors import TileTypeError
from kt.transpiler import cpp
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments
from kt.transpiler.ops.casts import apply, cast
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.registry import builtin

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def _function(name: str) -> Function:
    def to_cpp(out: Emitter, op: Elementwise, seed: cpp.Expr, counter: cpp.Expr) -> cpp.Expr:
        out.include("random")
        return cpp.call(f"kt::random_{name}", seed, counter)

    return Function(name, to_cpp)


_BITS, _NORMAL = _function("bits"), _function("normal")
_UNIFORM = {float32: _function("uniform"), float64: _function("uniform64")}


def _draw(function: Function, dtype: DType, seed: Any, counter: Any) -> Value:
    inputs = []
    for item, what in ((seed, "`seed`"), (counter, "`counter`")):
        value = arguments.operand(item, what)
        if not arguments.dtype_of(value).is_integer:
            raise TileTypeError(f"{what} must be an integer or a tile of them, but it is {arguments.describe(item)}")
        if isinstance(value, Value):
            inputs.append(cast(value, int64) if value.sizing.is_unsized else value)
        else:
            inputs.append(cast(value, uint64))
    return apply(function, dtype, *inputs)


@builtin
def bits(seed: Any, counter: Any) -> Any:
    """Return a random uint32: the first word of Philox-4x32-10 with `seed` as its key.

    `seed` and `counter` are integers or tiles of them, which broadcast. Only their values modulo 2 ** 64 matter. Use
    each counter once for a seed: every function here starts from the same bits.
    """
    return _draw(_BITS, uint32, seed, counter)


@builtin
def uniform(seed: Any, counter: Any, *, dtype: Any = float32) -> Any:
    """Return a float32 or float64 from [0, 1), with 24 or 53 random bits. The rest is as for `bits`."""
    kind = arguments.dtype(dtype)
    if kind not in _UNIFORM:
        raise TileTypeError(f"`uniform` gives float32 or float64, not {kind}", help="cast its result with `astype`")
    return _draw(_UNIFORM[kind], kind, seed, counter)


@builtin
def normal(seed: Any, counter: Any) -> Any:
    """Return a float32 from the normal distribution of mean 0 and variance 1. The rest is as for `bits`."""
    return _draw(_NORMAL, float32, seed, counter)
