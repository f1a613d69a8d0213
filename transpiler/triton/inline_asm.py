"""`inline_asm_elementwise`. Its operands are packed into registers, and its results are taken out of them.

With `pack=4`, an operand of float16 is two registers, and one of float32 is four:

    elements   0 1 2 3 | 4 5 6 7      the first call has elements 0 to 3, and the second the rest
    registers  $1  $2  | $1  $2       the lower element is in the lower bits
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from kt._core.dtypes import BY_NAME, DType, bool_, uint8, uint32
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.extern import assembly
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments
from kt.transpiler.ops.shapes import broadcast, common_shape, reshaped
from kt.transpiler.triton import dtypes, pointers, shapes
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import converted, tensor


def _bits(dtype: DType) -> DType:
    return BY_NAME[f"uint{8 * dtype.itemsize}"]


def _in_register(dtype: DType, pack: int) -> int:
    """How many elements share one."""
    return max(1, min(pack, uint32.itemsize // dtype.itemsize))


def _as_bits(value: Value) -> Value:
    return converted(value, uint8) if value.dtype.is_bool else tensor(language.bitcast(value, _bits(value.dtype)))


def _from_bits(bits: Value, dtype: DType) -> Value:
    low = converted(bits, _bits(dtype))
    return converted(language.bitwise_and(low, 1), bool_) if dtype.is_bool else tensor(language.bitcast(low, dtype))


def _packed(elements: Sequence[Value], register: DType) -> Value:
    width = 8 * elements[0].dtype.itemsize
    first, *others = (converted(_as_bits(each), _bits(register)) for each in elements)
    shifted = (language.bitwise_lshift(each, width * k) for k, each in enumerate(others, 1))
    return _from_bits(functools.reduce(language.bitwise_or, shifted, first), register)


def _unpacked(register: Value, dtype: DType, count: int) -> Iterator[Value]:
    for k in range(count):
        bits = _as_bits(register)
        yield _from_bits(language.bitwise_rshift(bits, 8 * dtype.itemsize * k) if k else bits, dtype)


def _columns(value: Value, pack: int) -> list[Value]:
    """Element k of each run of `pack`. A tensor that has fewer is repeated."""
    if pack == 1:
        return [value]
    rows = reshaped(value, (max(1, value.tile.size // pack), min(pack, value.tile.size)))
    return [shapes.subscript(rows, (slice(None), k % rows.shape[1])) for k in range(pack)]


@provides()
def inline_asm_elementwise(asm: Any, constraints: Any, args: Any, dtype: Any, is_pure: Any, pack: Any) -> Any:
    if not (isinstance(asm, str) and isinstance(constraints, str) and isinstance(args, tuple)):
        raise TileTypeError("`inline_asm_elementwise` needs two constant strings, and then a list of operands")
    values = [pointers.address_of(each) if pointers.is_pointer(each) else tensor(each) for each in args]
    wanted = [dtypes.scalar_type(each) for each in (dtype if isinstance(dtype, tuple) else (dtype,))]
    shape, count, pure = common_shape(*values), arguments.integer(pack, "`pack`"), arguments.flag(is_pure, "`is_pure`")
    size = math.prod(shape)
    if count < 1 or count & count - 1 or size > count and size % count:
        raise TileValueError(f"`pack` must be a power of two that divides the {size} elements, but it is {count}")

    parsed, groups = assembly.parse_constraints(constraints), []
    for value in values:
        columns, step = _columns(broadcast(value, shape), count), _in_register(value.dtype, count)
        groups += [columns[k : k + step] for k in range(0, count, step)]
    needed = sum(count // _in_register(each, count) for each in wanted)
    outputs, others = parsed.outputs, len(parsed.letters) - parsed.outputs
    if not wanted or (outputs, others) != (needed, len(groups)):
        raise TileValueError(
            f"with `pack={count}` the results take {needed} registers and the operands {len(groups)}, but the "
            f"constraints have {outputs} and {others}"
        )

    inputs = list(map(_packed, groups, parsed.dtypes[parsed.outputs :]))
    arrays = [pointers.as_pointers(each).base for each in args if pointers.is_pointer(each)]
    registers, results = iter(assembly.run(asm, parsed, inputs, arrays, is_pure=pure)), []
    for each in wanted:
        step = _in_register(each, count)
        columns = [part for _ in range(count // step) for part in _unpacked(next(registers), each, step)]
        results.append(tensor(reshaped(language.stack(tuple(columns[:size]), -1), shape)))
    return tuple(results) if isinstance(dtype, tuple) else results[0]
