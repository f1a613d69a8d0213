"""The grid, loops, hints, assertions and printing."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

from kt._core.abi import VECTOR_BYTES
from kt._core.dtypes import DType, bool_, int64, uint64
from kt.transpiler import language
from kt.transpiler.frontend import python_builtins
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ops import arguments, pointer_arithmetic
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.composites import FIXED
from kt.transpiler.ops.divisibility import known_factor, promised
from kt.transpiler.simt.records import Range
from kt.transpiler.triton import math, operators, pointers
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import converted, own_dtype, promoted, tensor


@provides()
def program_id(axis: Any) -> Value:
    return tensor(language.bid(axis))


@provides()
def num_programs(axis: Any) -> Value:
    return tensor(language.num_blocks(axis))


@dataclass(frozen=True)
class _Range(Range):
    dtype: DType = field(metadata=FIXED)  # that in which its bounds meet

    def item(self, counter: Value) -> Value:
        return converted(counter, self.dtype)


@provides()
def range_(
    arg1: Any,
    arg2: Any = None,
    step: Any = None,
    num_stages: Any = None,
    loop_unroll_factor: Any = None,
    disallow_acc_multi_buffer: Any = False,
    flatten: Any = False,
    warp_specialize: Any = False,
    disable_licm: Any = False,
) -> Range:
    """kt's planner makes the choices that the options hint at."""
    bounds: tuple[Any, ...] = (0, arg1) if arg2 is None else (arg1, arg2)
    bounds += (1 if step is None else step,)
    signed = (converted(x, int64) if is_tile(x) and x.dtype is uint64 else x for x in bounds)
    numbers: Range = python_builtins.PLAIN[range](*signed)
    return _Range(numbers.start, numbers.stop, numbers.step, functools.reduce(promoted, map(own_dtype, bounds)))


@provides()
def static_range(arg1: Any, arg2: Any = None, step: Any = None) -> tuple[Any, ...]:
    return python_builtins.unrolled(range_(arg1, arg2, step), "`static_range`")


@provides()
def condition(arg1: Any, disable_licm: Any = False) -> Any:
    return arg1


@provides("max_contiguous", "max_constancy")
def max_contiguous(input: Any, values: Any) -> Any:
    """kt proves these for itself, or tests them."""
    return input


@provides()
def multiple_of(input: Any, values: Any) -> Any:
    """Only a scalar's hint is taken, and only as far as a vector's alignment needs it. A pointer's counts in bytes."""
    is_pointer = pointer_arithmetic.is_pointer(input)
    if not (is_pointer or (is_tile(input) and not input.shape and input.dtype.is_integer)):
        return input
    number = arguments.integer(values[0] if isinstance(values, tuple) else values, "`values`")
    factor = min(known_factor(number), VECTOR_BYTES)
    is_useless = (pointer_arithmetic.known_alignment if is_pointer else known_factor)(input) >= factor
    is_useless |= is_pointer and factor < VECTOR_BYTES
    if is_useless:
        return input
    if builder().kernel.options.checked:
        rest = operators.remainder(pointers.address_of(input) if is_pointer else input, factor)
        language.assert_(language.equal(rest, 0), f"{describe(input)} is not a multiple of {number}")
    return pointer_arithmetic.promised_aligned(input) if is_pointer else promised(input, factor)


@provides()
def assume(cond: Any) -> None:
    tensor(cond, "the condition of `assume`")


@provides()
def static_assert(cond: Any, msg: Any = "") -> None:
    language.static_assert(cond if isinstance(cond, Value) else bool(cond), msg or None)


@provides()
def device_assert(cond: Any, msg: Any = "", mask: Any = None) -> None:
    """As in Triton, it is tested only when the kernel is being debugged."""
    if builder().kernel.options.checked or builder().kernel.options.debug:
        holds = converted(cond, bool_)
        language.assert_(holds if mask is None else math.where(mask, holds, True), msg or None)


@provides()
def static_print(*values: Any, sep: Any = " ", end: Any = "\n", file: Any = None, flush: Any = False) -> None:
    print(*(describe(x) if isinstance(x, Value | pointers.Pointers) else plain(x) for x in values), sep=sep, end=end)


@provides()
def device_print(prefix: Any, *args: Any, hex: Any = False) -> None:
    language.printf("pid (%d, %d, %d) ", *map(program_id, range(3)))
    language.print(prefix, *(pointers.address_of(each) if pointers.is_pointer(each) else each for each in args))


@provides()
def is_cuda() -> bool:
    return True


@provides("is_hip", "is_hip_cdna3", "is_hip_cdna4")
def is_hip() -> bool:
    return False


@provides()
def cuda_capability_geq(major: Any, minor: Any = 0) -> bool:
    least = 10 * arguments.integer(major, "`major`") + arguments.integer(minor, "`minor`")
    return builder().kernel.target.arch >= least
