"""Computes from the counter each integer or pointer that a loop only advances, so that its loads can run ahead.

    for k in range(n) carrying (at):              for k in range(n):
        mma(gather(a, at), ...)           =>          at = first + k * 64
        next (at + 64)                                mma(gather(a, at), ...)

Integers wrap, so the two agree whatever overflows. Only loops of MMAs change, and those that carry a pointer in a
kernel with none.
"""

from __future__ import annotations

from kt._core.dtypes import int64, uint32, uint64
from kt.transpiler.analysis.bounds import is_integer
from kt.transpiler.analysis.dependence import feeding
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import For, Loop, To, ending, jumps_to
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import ADD, MUL, SUB, floordiv, sub
from kt.transpiler.ops.casts import apply, cast
from kt.transpiler.ops.constants import constant, constant_of
from kt.transpiler.ops.elementwise import Function, applies
from kt.transpiler.ops.mma import Mma, has_mmas
from kt.transpiler.ops.pointer_arithmetic import Advance, advanced, is_pointer
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.loop_utils import counts_up


def rewrite_induction_variables(kernel: KernelIR) -> None:
    loops = [op for op in kernel.body.walk() if isinstance(op, For) and _may_load_ahead(kernel, op)]
    for loop in loops:
        counts_down = loop.counter.dtype.limits[0] < (constant_of(loop.step) or 0) < 0
        if counts_down and any(map(is_pointer, (*loop.carried, *loop.body.captured()))):
            _count_up(kernel, loop)
        jump = ending(loop.body)
        goes_on = [each for each in jumps_to(loop) if each.to is To.NEXT]
        if jump and goes_on == [jump] and counts_up(loop):
            for carried, first, following in zip(loop.carried, loop.initial, jump.values, strict=True):
                _close(kernel, loop, carried, first, following)
    if loops:
        remove_dead_code(kernel)


def _may_load_ahead(kernel: KernelIR, loop: For) -> bool:
    if has_mmas(kernel):
        return any(isinstance(op, Mma) for op in loop.body.ops)
    is_innermost = not any(isinstance(op, Loop) for op in loop.body.walk())
    return is_innermost and any(map(is_pointer, loop.carried))


def _count_up(kernel: KernelIR, loop: For) -> None:
    """A pointer is read ahead only in a loop that counts up, as `-1 - k` then does. That cannot wrap."""
    counter, dtype = loop.counter, loop.counter.dtype

    def mirrored(value: Value) -> Value:
        number = constant_of(value)
        return apply(SUB, dtype, constant(-1, dtype), value) if number is None else constant(-1 - number, dtype)

    with building(kernel, loop) as before:
        step = constant(-(constant_of(loop.step) or 0), dtype)
        loop.start, loop.stop, loop.step = mirrored(loop.start), mirrored(loop.stop), step
    loop.body.parameters[0] = Value(counter.type, f"{counter.name or 'iteration'}_up")
    with building(kernel, loop) as first:
        down = mirrored(loop.counter)
    down.name, down.factor = counter.name, counter.factor
    loop.body.replace_uses({counter: down})
    loop.body.ops[:0] = first
    kernel.body.replace(loop, [*before, loop])


def _close(kernel: KernelIR, loop: For, carried: Value, first: Value, following: Value) -> None:
    strides = _strides(carried, following)
    if not strides or not following.op:
        return
    making = feeding((stride for _, stride in strides), loop.body.ops)
    needed = {*(stride for _, stride in strides), *(value for op in making for value in op.operands())}
    if not needed.isdisjoint(loop.body.parameters) or not all(isinstance(op, Expression) for op in making):
        return
    twins: dict[Value, Value] = {}
    ops: list[Op] = [op.clone(twins) for op in making]
    with building(kernel, following.op) as closing:
        closed, dtype = first, int64 if is_pointer(carried) else carried.dtype
        iterations = cast(_iterations_made(loop), dtype)
        for function, stride in strides:
            distance = apply(MUL, dtype, iterations, cast(twins.get(stride, stride), dtype))
            closed = advanced(closed, distance) if is_pointer(carried) else apply(function, dtype, closed, distance)
    closed.name = carried.name
    loop.body.replace_uses({carried: closed})
    loop.body.ops[:0] = [*ops, *closing]


def _strides(carried: Value, following: Value) -> list[tuple[Function, Value]]:
    """What an iteration adds to a value or subtracts from it, if it does nothing else. A pointer may move in steps."""
    strides: list[tuple[Function, Value]] = []
    while isinstance(op := following.op, Advance):
        following, strides = op.array, [(ADD, op.distance), *strides]
    advance = applies(following, ADD) or applies(following, SUB)
    if advance and is_integer(carried) and carried in advance.inputs[: 1 + (advance.function is ADD)]:
        return [(advance.function, advance.inputs[advance.inputs[0] is carried])]
    return strides if following is carried else []


def _iterations_made(loop: For) -> Value:
    distance = loop.counter
    if constant_of(loop.start) != 0:  # the difference may be too large for the counter's dtype
        distance = cast(sub(distance, loop.start), uint64 if distance.dtype.bitwidth == 64 else uint32)
    return distance if constant_of(loop.step) == 1 else floordiv(distance, cast(loop.step, distance.dtype))
