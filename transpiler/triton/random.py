"""Random numbers with Triton's bits. The key of Philox is the seed, and its counter starts with the offset."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import float32, uint32, uint64
from kt._core.errors import TileTypeError
from kt.transpiler import cpp, language
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments
from kt.transpiler.ops.casts import apply
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.triton import operators
from kt.transpiler.triton.names import NAMES, provides
from kt.transpiler.triton.numbers import converted, folded, tensor, with_sign

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

ROUNDS = 10
_TO_UNIT = {32: 2.0**-31 - 2.0**-55, 64: 2.0**-63 - 2.0**-86}  # by width: factors that keep every product below 1
_LEAST_UNIFORM = 1e-7  # whose logarithm is taken


def _integer(item: Any, what: str, least_bits: int = 8) -> Value:
    value = tensor(item, what)
    if not value.dtype.is_integer or value.dtype.bitwidth < least_bits:
        wanted = "an integer" + " of 32 or 64 bits" * (least_bits == 32)
        raise TileTypeError(f"{what} must be {wanted}, but it is {arguments.describe(item)}")
    return value


def _halves(value: Value) -> tuple[Value, Value]:
    high = folded(language.bitwise_rshift(value, 32)) if value.dtype.bitwidth == 64 else 0
    return converted(value, uint32), converted(high, uint32)


def _word(member: str, rounds: int) -> Function:
    """One of the four results. The C++ compiler merges the calls that the others make."""

    def to_cpp(out: Emitter, op: Elementwise, *inputs: cpp.Expr) -> cpp.Expr:
        out.include("random")
        template = cpp.labelled("Rounds", rounds), out.type(op.dtype)
        return cpp.member(cpp.call("kt::philox", *inputs, template=template), member)

    return Function("philox", to_cpp, is_costly=True)


@provides()
def philox_impl(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: Any = ROUNDS) -> tuple[Value, ...]:
    dtype, rounds = with_sign(_integer(c0, "`c0`", 32).dtype, False), arguments.integer(n_rounds, "`n_rounds`")
    words = [converted(_integer(each, "each word of Philox"), dtype) for each in (c0, c1, c2, c3, k0, k1)]
    return tuple(apply(_word(member, rounds), dtype, *words) for member in ("first", "second", "third", "fourth"))


@provides()
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: Any = ROUNDS) -> tuple[Value, ...]:
    key = converted(_integer(seed, "`seed`"), uint64)
    low, high = (key, 0) if tensor(c0).dtype.bitwidth == 64 else _halves(key)
    return philox_impl(c0, c1, c2, c3, low, high, n_rounds)


@provides()
def randint4x(seed: Any, offset: Any, n_rounds: Any = ROUNDS) -> tuple[Value, ...]:
    return philox(seed, *_halves(_integer(offset, "`offset`")), 0, 0, n_rounds)


@provides()
def randint(seed: Any, offset: Any, n_rounds: Any = ROUNDS) -> Value:
    return randint4x(seed, offset, n_rounds)[0]


@provides()
def uint_to_uniform_float(x: Any) -> Value:
    """The top bit only says whether the others are inverted."""
    bits = _integer(x, "`x`", 32)
    signed = converted(bits, with_sign(bits.dtype, True))
    magnitude = language.maximum(signed, language.bitwise_not(signed))
    return operators.mul(converted(magnitude, float32), _TO_UNIT[bits.dtype.bitwidth])


@provides()
def rand4x(seed: Any, offsets: Any, n_rounds: Any = ROUNDS) -> tuple[Value, ...]:
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@provides()
def rand(seed: Any, offset: Any, n_rounds: Any = ROUNDS) -> Value:
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@provides()
def pair_uniform_to_normal(u1: Any, u2: Any) -> tuple[Value, ...]:
    """Box and Muller's transform."""
    radius = NAMES["sqrt"](operators.mul(NAMES["log"](NAMES["maximum"](u1, _LEAST_UNIFORM)), -2.0))
    angle = operators.mul(u2, math.tau)
    return tuple(operators.mul(radius, NAMES[name](angle)) for name in ("cos", "sin"))


@provides()
def randn4x(seed: Any, offset: Any, n_rounds: Any = ROUNDS) -> tuple[Value, ...]:
    uniform = rand4x(seed, offset, n_rounds)
    return *pair_uniform_to_normal(*uniform[:2]), *pair_uniform_to_normal(*uniform[2:])


@provides()
def randn(seed: Any, offset: Any, n_rounds: Any = ROUNDS) -> Value:
    return pair_uniform_to_normal(*rand4x(seed, offset, n_rounds)[:2])[0]
