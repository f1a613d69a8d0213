"""Reductions and scans. Sums of 16-bit floats are added in float32, and rounded once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kt._core.dtypes import bfloat16, bool_, float32, int32, uint32
from kt.transpiler import language
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.factories import coordinate
from kt.transpiler.ops.registry import takes_function
from kt.transpiler.triton import dtypes, math, operators, shapes
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import converted, tensor, widened
from kt.transpiler.triton.releases import UNIFORM_TYPES, follows


def _terms(input: Any, dtype: Any) -> Value:
    """Small integers are summed in 32 bits, unless a dtype is given."""
    value = tensor(input, "the tensor to sum")
    if dtype is not None:
        return converted(value, dtypes.scalar_type(dtype))
    is_small = not value.dtype.is_float and value.dtype.bitwidth < 32
    return converted(value, int32 if value.dtype.signed else uint32) if is_small else value


def _total(total: Value, terms: Value) -> Value:
    """In the dtype of its terms, in which it wraps. A bool is an integer of one bit."""
    return converted(language.bitwise_and(total, 1) if terms.dtype.is_bool else total, terms.dtype)


@provides()
def sum_(input: Any, axis: Any = None, keep_dims: Any = False, dtype: Any = None) -> Value:
    terms = _terms(input, dtype)
    return _total(language.sum(terms, axis, keepdims=keep_dims), terms)


@provides()
def cumsum(input: Any, axis: Any = 0, reverse: Any = False, dtype: Any = None) -> Value:
    terms = _terms(widened(tensor(input)), dtype)
    return _total(language.cumsum(terms, axis, reverse=reverse), terms)


@provides()
def cumprod(input: Any, axis: Any = 0, reverse: Any = False) -> Value:
    factors = _terms(input, None) if follows(UNIFORM_TYPES) else widened(tensor(input))
    return converted(language.cumprod(factors, axis, reverse=reverse), factors.dtype)


def _in_32_bits(input: Any) -> Value:
    value = tensor(input)
    return converted(value, float32 if value.dtype.is_float else int32) if value.dtype.bitwidth < 32 else value


def _extremum(name: str, of_values: Callable[..., Any]) -> Callable[..., Any]:
    @provides(f"arg{name}")
    def place(input: Any, axis: Any, tie_break_left: Any = True, keep_dims: Any = False) -> Value:
        """The least index that has the extremum, or 0 among NaNs. Two plain reductions cost less than one of pairs."""
        value = _in_32_bits(input)
        if axis is None:
            found = place(shapes.ravel(value), 0)
            return tensor(shapes.reshape(found, (1,) * len(value.shape))) if keep_dims else found
        along = arguments.axis(axis, len(value.shape))
        has_it, count = language.equal(value, of_values(value, along, keepdims=True)), value.shape[along]
        indices = language.where(has_it, coordinate(value.shape, along), count)
        return tensor(language.mod(language.min(indices, along, keepdims=keep_dims), count))

    @provides(name)
    def extremum(
        input: Any,
        axis: Any = None,
        return_indices: Any = False,
        return_indices_tie_break_left: Any = True,
        keep_dims: Any = False,
    ) -> Any:
        best = tensor(of_values(_in_32_bits(input), axis, keepdims=keep_dims))
        if arguments.flag(return_indices, "`return_indices`"):
            dtype = tensor(input).dtype
            return converted(best, float32 if dtype is bfloat16 else dtype), place(input, axis, keep_dims=keep_dims)
        return best

    return extremum


max_ = _extremum("max", language.max)
min_ = _extremum("min", language.min)


@provides()
def softmax(x: Any, dim: Any = None, keep_dims: Any = False, ieee_rounding: Any = False) -> Value:
    axis, keep_dims = 0 if dim is None else dim, keep_dims or follows(UNIFORM_TYPES)
    weights = math.exp(operators.sub(x, max_(x, axis, keep_dims=keep_dims)))
    return math.fdiv(weights, sum_(weights, axis, keep_dims), ieee_rounding)


def _tiles(items: Any) -> tuple[Value, ...]:
    return tuple(tensor(each, "each tensor to combine") for each in (items if isinstance(items, tuple) else (items,)))


@takes_function("combine_fn")
@provides()
def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False) -> Any:
    tiles = _tiles(input)
    rank, unused = len(tiles[0].shape), tuple(constant(0, tile.dtype) for tile in tiles)  # no element is absent
    flat = tuple(map(shapes.ravel, tiles)) if axis is None else tiles
    results = language.reduce(flat, axis or 0, lambda *items: _tiles(combine_fn(*items)), unused, keepdims=keep_dims)
    results = _tiles(tuple(shapes.reshape(x, (1,) * rank) if axis is None and keep_dims else x for x in results))
    return results if isinstance(input, tuple) else results[0]


@takes_function("combine_fn")
@provides()
def associative_scan(input: Any, axis: Any, combine_fn: Any, reverse: Any = False) -> Any:
    """kt's scans need an identity, so each element gets a flag that only the identity lacks."""
    tiles = _tiles(input)

    def combine(*items: Value) -> tuple[Value, ...]:
        (*earlier, has_earlier), (*later, has_later) = items[: len(tiles) + 1], items[len(tiles) + 1 :]
        triples = zip(earlier, later, _tiles(combine_fn(*earlier, *later)), strict=True)
        chosen = (math.where(has_earlier, math.where(has_later, both, a), b) for a, b, both in triples)
        return *chosen, operators.logical_or(has_earlier, has_later)

    flagged = (*tiles, shapes.full(tiles[0].shape, True, bool_))
    identity = tuple(constant(0, tile.dtype) for tile in flagged)
    results = _tiles(language.scan(flagged, axis, combine, identity, reverse=reverse)[:-1])
    return results if isinstance(input, tuple) else results[0]


@provides()
def xor_sum(input: Any, axis: Any = None, keep_dims: Any = False) -> Any:
    return reduce(input, axis, language.bitwise_xor, keep_dims)


@provides()
def reduce_or(input: Any, axis: Any, keep_dims: Any = False) -> Any:
    return reduce(input, axis, language.bitwise_or, keep_dims)
