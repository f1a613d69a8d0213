"""Linear layers with weights of 4 or 8 bits, and the packing of those.

A weight is `(field - 2 ** (bits - 1)) * scale`. An int32 word holds the fields of neighbours along K, the first in its
lowest bits, so `words` is `[K * bits / 32, N]`. A group of neighbours along K shares a scale, so `scales` is
`[K / group_size, N]`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import kt
from kt._core import dtypes
from kt.ops._activations import ACTIVATIONS, Activation
from kt.ops._arrays import Array, empty, is_tensor
from kt.ops._checks import Checks
from kt.ops._matmul import as_rows
from kt.ops._matmul_launch import launch
from kt.ops._matmul_parts import Index, Streamed, finish, for_own_tiles, load_matrix, own_steps
from kt.ops._operator import Operator
from kt.ops._rows import Flag, In, Int, Out

LEAST_GROUP = 32  # every group's size is a multiple of this
_BITS = (4, 8)
_HALVES = (dtypes.float16, dtypes.bfloat16)
_LEAST_FLOAT16 = 2.0**-24
_COLUMNS = 64  # that a block packs or unpacks

check_linear, check_pack, check_unpack = Checks("quantized_linear"), Checks("pack_weight"), Checks("unpack_weight")


class PackedWeight(NamedTuple):
    words: Array
    scales: Array
    bits: int


def field_shifts(BITS: int) -> Any:
    return kt.arange(32 // BITS, dtype=kt.int32)[None, :, None] * BITS


def dequantize(packed: Any, scales: Any, k: int, n: int, BITS: int, GROUP: int) -> Any:
    """Return tile `(k, n)` of the `[K, N]` weights from that of the words, in the dtype of the scales."""
    TK, TN = packed.shape[0] * 32 // BITS, packed.shape[1]
    fields = (packed[:, None, :] >> field_shifts(BITS)) & (2**BITS - 1)
    levels = (fields - 2 ** (BITS - 1)).astype(scales.dtype)
    if GROUP % TK == 0:
        return levels.reshape((TK, TN)) * load_matrix(scales, (k // (GROUP // TK), n), (1, TN))
    groups = (k * TK + kt.arange(TK // LEAST_GROUP, dtype=kt.int32) * LEAST_GROUP) // GROUP
    factors = kt.gather(scales, (groups[:, None, None], n * TN + kt.arange(TN, dtype=kt.int32)))
    return (levels.reshape((TK // LEAST_GROUP, LEAST_GROUP, TN)) * factors).reshape((TK, TN))


@kt.transpile
def quantized_matmul(
    x: In,
    words: In,
    scales: In,
    BITS: Int,
    GROUP: Int,
    bias: In | None,
    out: Out,
    TM: Int = 256,
    TN: Int = 128,
    TK: Int = 64,
    ACTIVATION: Activation = None,
    PERSISTENT: Flag = False,
    STREAMED: Streamed = None,
    across: bool = False,
) -> None:
    """`out = ACTIVATION(x @ weights + bias)`. kt multiplies the transposes, so that the weights stay in registers."""

    def multiply(index: Index) -> None:
        m, n = index[-2:]
        first, steps = own_steps(x, words, out, index, TK)
        acc = kt.zeros((TM, TN), kt.float32)
        for step in range(steps):
            k = first + step
            packed = load_matrix(words, (k, n), (TK * BITS // 32, TN), STREAMED == "b")
            weights = dequantize(packed, scales, k, n, BITS, GROUP)
            acc = kt.mma(load_matrix(x, (m, k), (TM, TK), STREAMED == "a"), weights, acc)
        finish(acc, bias, out, index, ACTIVATION)

    for_own_tiles(multiply, out, TM, TN, PERSISTENT, across)


@kt.transpile
def pack_groups(weights: In, words: Out, scales: Out, BITS: Int, TN: Int = _COLUMNS) -> None:
    """Round one group of some columns of the `[K, N]` weights, so that the greatest magnitude gets the top level."""
    group, n = divmod(kt.bid(0), kt.cdiv(weights.shape[1], TN))
    steps, top = weights.shape[0] // len(scales) // LEAST_GROUP, 2 ** (BITS - 1) - 1
    greatest = kt.zeros((1, TN), kt.float32)
    for k in range(group * steps, (group + 1) * steps):
        tile = load_matrix(weights, (k, n), (LEAST_GROUP, TN)).astype(kt.float32)
        magnitudes = kt.where(kt.isnan(tile), math.inf, abs(tile))  # `max` would skip a NaN
        greatest = kt.maximum(greatest, magnitudes.max(axis=0, keepdims=True))
    scale = (greatest / top).astype(scales.dtype)
    if scales.dtype == kt.float16:  # a subnormal scale can be rounded so far down that the levels fall short
        falls_short = scale.astype(kt.float32) * (top + 0.5) < greatest
        scale = kt.where(falls_short, scale + _LEAST_FLOAT16, scale)
    kt.store(scales, (group, n), scale)

    for k in range(group * steps, (group + 1) * steps):
        tile = load_matrix(weights, (k, n), (LEAST_GROUP, TN)).astype(kt.float32)
        levels = kt.where(scale > 0, kt.round(tile / scale.astype(kt.float32)), 0).astype(kt.int32)
        fields = kt.minimum(kt.maximum(levels, -top - 1), top) + top + 1
        kt.store(words, (k, n), (fields.reshape((BITS, 32 // BITS, TN)) << field_shifts(BITS)).sum(axis=1))


@kt.transpile
def unpack_groups(words: In, scales: In, weights: Out, BITS: Int, GROUP: Int, TN: Int = _COLUMNS) -> None:
    k, n = divmod(kt.bid(0), kt.cdiv(weights.shape[1], TN))
    packed = load_matrix(words, (k, n), (LEAST_GROUP * BITS // 32, TN))
    kt.store(weights, (k, n), dequantize(packed, scales, k, n, BITS, GROUP))


def pack_weight(weight: Array, bits: int = 4, group_size: int | None = 128) -> PackedWeight:
    """Round a 16-bit weight of `[out_features, in_features]` to 4 or 8 bits, for `quantized_linear`.

    Each `group_size` neighbours in a row share a scale, or with None the whole row does. The result is detached.
    """
    _check_bits(check_pack, "bits", bits)
    if group_size is not None:
        check_pack.integer("group_size", group_size)
    words, scales = _pack(weight.detach() if is_tensor(weight) else weight, bits, group_size)
    return PackedWeight(words, scales, bits)


def unpack_weight(packed: PackedWeight) -> Array:
    """Return the `[out_features, in_features]` weight by which `quantized_linear` multiplies."""
    return _unpack(*_fields_of(check_unpack, packed))


def quantized_linear(
    input: Array, packed: PackedWeight, bias: Array | None = None, activation: str | None = None
) -> Array:
    """Return `linear(input, unpack_weight(packed), bias, activation)`, which it reads packed. It has no gradient."""
    check_linear.choice("activation", activation, ACTIVATIONS)
    return _quantized_linear(input, *_fields_of(check_linear, packed), bias, activation)


def _fields_of(check: Checks, packed: PackedWeight) -> tuple[Array, Array, int]:
    if not isinstance(packed, PackedWeight):
        raise check.error("packed", f"must be a PackedWeight, but is a {type(packed).__name__}", "call `pack_weight`")
    _check_bits(check, "packed.bits", packed.bits)
    return packed.words, packed.scales, packed.bits


def _check_bits(check: Checks, name: str, bits: int) -> None:
    check.integer(name, bits)
    check.choice(name, bits, _BITS)


def _checked_shape(check: Checks, words: Array, scales: Array, bits: int) -> tuple[int, int]:
    """Return the shape of the weight that these hold."""
    check.dtype("words", words, (dtypes.int32,))
    check.rank("words", words, 2)
    check.dtype("scales", scales, _HALVES)
    check.rank("scales", scales, 2)
    n, k, groups = words.shape[1], words.shape[0] * (32 // bits), scales.shape[0]
    check.shape("scales", scales, (groups, n))
    if k == 0 or groups == 0 or k % (groups * LEAST_GROUP):
        problem = f"has {groups} rows, which do not cut {k} weights into groups of a multiple of {LEAST_GROUP}"
        raise check.error("scales", problem)
    return n, k


def _pack_outputs(weight: Array, bits: int, group_size: int | None) -> tuple[Array, Array]:
    check_pack.dtype("weight", weight, _HALVES)
    check_pack.rank("weight", weight, 2)
    n, k = weight.shape
    if k == 0 or k % LEAST_GROUP:
        raise check_pack.error(
            "weight", f"must have rows of a positive multiple of {LEAST_GROUP} elements, but has {k}"
        )
    size = k if group_size is None else group_size
    if size <= 0 or size % LEAST_GROUP or k % size:
        raise check_pack.error("group_size", f"must be a multiple of {LEAST_GROUP} that divides {k}, but is {size}")
    return empty(weight, (k * bits // 32, n), kt.int32), empty(weight, (k // size, n))


def _pack_forward(output: tuple[Array, Array], weight: Array, bits: int, group_size: int | None) -> None:
    words, scales = output
    pack_groups[len(scales) * kt.cdiv(len(weight), _COLUMNS)](weight.T, words, scales, bits)


def _unpack_outputs(words: Array, scales: Array, bits: int) -> Array:
    return empty(scales, _checked_shape(check_unpack, words, scales, bits))


def _unpack_forward(output: Array, words: Array, scales: Array, bits: int) -> None:
    n, k = output.shape
    unpack_groups[k // LEAST_GROUP * kt.cdiv(n, _COLUMNS)](words, scales, output.T, bits, k // len(scales))


def _linear_outputs(
    input: Array, words: Array, scales: Array, bits: int, bias: Array | None, activation: str | None
) -> Array:
    n, k = _checked_shape(check_linear, words, scales, bits)
    check_linear.same_dtype("input", input, "scales", scales)
    check_linear.shape("input", input, (*input.shape[:-1], k))
    if bias is not None:
        check_linear.same_dtype("bias", bias, "input", input)
        check_linear.shape("bias", bias, (n,))
    return empty(input, (*input.shape[:-1], n))


def _linear_forward(
    output: Array, input: Array, words: Array, scales: Array, bits: int, bias: Array | None, activation: str | None
) -> None:
    x, out, others = as_rows(input), as_rows(output), (scales, bits, input.shape[-1] // scales.shape[0])
    launch(quantized_matmul, "int4" if bits == 4 else "int8", x, words, others, bias, out, activation)


_pack = Operator("pack_weight", _pack_outputs, _pack_forward)
_unpack = Operator("unpack_weight", _unpack_outputs, _unpack_forward)
_quantized_linear = Operator("quantized_linear", _linear_outputs, _linear_forward)
