"""Scalars that are float32 only by default, and are computed again in float64 where they meet it.

Those come from `float` arguments, literals and integers alone, through arithmetic and through choices between paths.
In `(0.1 if c else 0.2) * k * x`, with a float64 `x`, the choice and the first product are made in float64. A cast that
the user wrote ends this, and so does a loop that carries the value.
"""

from __future__ import annotations

from kt._abi import ScalarParameter, ScalarSpec
from kt._dtypes import complex64, complex128, float32, float64
from kt.transpiler.ir.builder import build, builder, spend
from kt.transpiler.ir.control import Call, If, Jump, Region, Scope, ending
from kt.transpiler.ir.core import Block, Value
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.constants import Constant, constant, is_exact
from kt.transpiler.ops.elementwise import Elementwise, Function

_MOST_WIDENED = 64  # values on the way to one
_BLOCKS_PER_STEP = 32


_PINNED = Function("cast", lambda out, op, x: x, fold=lambda x: x)


def pinned(value: Value) -> Value:
    """Mark the result of a cast that the user wrote, so that it keeps its precision where it meets float64."""
    return value if _sources(value) is None else build(Elementwise(_PINNED, (value,), value.dtype))


def is_python_float(value: Value) -> bool:
    """Whether it has single precision only by default, and depends on a `float` argument."""
    return any(source.op is None for source in _sources(value) or ())


def has_lost_digits(value: Value) -> bool:
    """Whether it has single precision only by default, and depends on an argument or a literal that had more."""
    sources = _sources(value) or ()
    return any(not (isinstance(source.op, Constant) and is_exact(source.op.value)) for source in sources)


def _sources(value: Value) -> list[Value] | None:
    """The `float` arguments and the literals that it comes from, if it comes from those and integers alone."""
    kernel = builder().kernel
    pending, seen, found = [value], {value}, []
    while pending:
        each = pending.pop()
        op, floats = each.op, []
        if each.type not in (TileType(float32), TileType(complex64)) or len(seen) > _MOST_WIDENED:
            return None
        if each in kernel.parameters:
            spec = kernel.signature.arguments[kernel.parameters[each].argument]
            if not (isinstance(spec, ScalarSpec) and spec.widens):
                return None
            found.append(each)
        elif isinstance(op, Elementwise) and not (op.rounding or op.flush or op.function is _PINNED):
            floats = [v for v in op.inputs if v.dtype.is_float or v.dtype.is_complex]
            if not floats and op.function.name != "cast":  # such as a bitcast, which has no wider form
                return None
        elif isinstance(op, If | Scope | Call):
            floats = [jump.values[op.results.index(each)] for _, jump in _exits(op)]
        elif isinstance(op, Constant) and op.loose:
            found.append(each)
        else:
            return None
        pending += [v for v in dict.fromkeys(floats) if v not in seen]
        seen.update(floats)
    return found


def _exits(region: Region) -> list[tuple[Block, Jump]]:
    blocks = [block for outer in region.blocks() for block in outer.walk_blocks()]
    spend(len(blocks) / _BLOCKS_PER_STEP)
    return [(block, end) for block in blocks if (end := ending(block)) and end.target is region]


def in_float64(value: Value, done: dict[Value, Value] | None = None) -> Value:
    """Compute such a scalar again, from float64 copies of its arguments and literals."""
    done = {} if done is None else done
    kernel, op = builder().kernel, value.op
    if value in done or not (value.dtype.is_float or value.dtype.is_complex):
        return done.get(value, value)
    if isinstance(op, Constant):
        wide = constant(op.value, float64)
    elif isinstance(op, Elementwise):
        inputs = tuple(in_float64(each, done) for each in op.inputs)
        wide = build(Elementwise(op.function, inputs, complex128 if value.dtype.is_complex else float64))
    elif isinstance(op, Region):
        wide = kernel.widened[value] = kernel.widened.get(value) or _wide_result(op, value)
    else:
        parameter = ScalarParameter(kernel.parameters[value].argument, float64)
        for known, passed in kernel.parameters.items():
            if passed == parameter:
                return known
        wide = Value(TileType(float64))
        kernel.add_parameter(wide, parameter)
    wide.name = value.name
    done[value] = wide
    return wide


def _wide_result(region: Region, narrow: Value) -> Value:
    """Give a region one more result, which each path computes before it leaves."""
    active, place = builder(), region.results.index(narrow)
    outer = active.location, active.statement
    for block, jump in _exits(region):
        active.location, active.statement = jump.location, jump.statement
        with active.inside(block):
            block.ops.pop()
            jump.values = (*jump.values, in_float64(jump.values[place]))
            block.ops.append(jump)
    active.location, active.statement = outer
    wide = Value(TileType(complex128 if narrow.dtype.is_complex else float64))
    region.set_results([*region.results, wide])
    return wide
