"""Rotates a loop so that its vector work runs under the previous iteration's last product.

    for j in range(n):                    if 0 < n:
        s = q @ k[j]                          s = q @ k[0];  p = f(s)
        p = f(s)                 =>           for j in range(1, n):
        acc += p @ v[j]                           s = q @ k[j];  acc += p @ v[j - 1];  p = f(s)
                                              acc += p @ v[n - 1]

It applies when the last product's result feeds only the next iteration, and not that iteration's first product. Assumes
layouts.
"""

from __future__ import annotations

from kt._core.dtypes import float32
from kt.transpiler.analysis.bounds import Bounds
from kt.transpiler.analysis.dependence import fed_by, feeding
from kt.transpiler.hw.mma import MmaAtom, SchedulingFence, Wgmma, accumulator_registers
from kt.transpiler.hw.pipeline import ConsumerWait, CopyKind, PipelineOp
from kt.transpiler.hw.smem import PackedType, packing_for
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.control import For, Jump, Scope, To, ending
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.mma.atoms import MAX_ACCUMULATOR_REGISTERS
from kt.transpiler.ops.arithmetic import add, minimum
from kt.transpiler.ops.constants import constant, constant_of
from kt.transpiler.ops.elementwise import COPY, Elementwise
from kt.transpiler.ops.views import View, underlying
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.loop_utils import replace_if_it_runs, runs_every_iteration

# A product this narrow is over so soon that the vector work gains more from mixing freely with what follows its wait.
# On an H200, a boundary gave attention 2 % at a head size of 128, and cost it 5 % at 64.
_SHORT_PRODUCT_COLUMNS = 64
_FEW_REGISTERS = 8


def rotate_loops(kernel: KernelIR) -> None:
    for loop in [op for op in kernel.body.walk() if isinstance(op, For)]:
        if tail := _find_tail(kernel, loop):
            _Rotation(kernel, loop, tail).run()
            remove_dead_code(kernel)


def _find_tail(kernel: KernelIR, loop: For) -> list[Op] | None:
    """The last product, with the work that serves it alone; or None if the loop cannot be rotated."""
    ops, jump = loop.body.ops[:-1], ending(loop.body)
    products = [op for op in loop.body.walk() if isinstance(op, MmaAtom)]
    if jump is None or not runs_every_iteration(loop):
        return None
    if len(products) < 2 or not all(isinstance(op, Wgmma) and op in ops for op in products):
        return None
    if any(isinstance(op, ConsumerWait) and op.pipeline.engine is not CopyKind.TMA for op in ops):
        return None
    users, last = loop.body.users(), products[-1]
    if users[last.result] != [jump] or not isinstance(last.a.type, PackedType) or last.acc is None:
        return None
    if products[0] not in feeding([last.a], ops) or not _fits_in_registers(kernel, products):
        return None
    # Only register arithmetic on the way to the last product may need its previous result.
    waiting = fed_by([loop.carried[jump.values.index(last.result)]], ops)
    if not all(op is last or (isinstance(op, Expression) and jump not in users[op.result]) for op in waiting):
        return None
    acquire, scaling = last.b.op, _light_scaling([op for op in waiting if op is not last], last, ops)
    if acquire not in ops:
        return [*scaling, last]
    if not isinstance(acquire, ConsumerWait) or any(users[tile] != [last] for tile in acquire.results):
        return None
    return [*scaling, *(op for op in ops if isinstance(op, PipelineOp) and op.pipeline is acquire.pipeline), last]


def _light_scaling(scaling: list[Op], last: MmaAtom, ops: list[Op]) -> list[Op]:
    """The arithmetic on the last product's sums, if the rest of what it reads is small enough to carry."""
    made = {op.result for op in scaling}
    read = {underlying(value) for op in scaling for value in op.operands()} - made
    kept = [value for value in read if value.is_distributed and (value.op in ops or value.op is None)]
    if any(value.layout is None for value in kept):
        return []
    return (
        scaling
        if sum(value.assigned_layout.registers for value in kept) <= last.layout.registers + _FEW_REGISTERS
        else []
    )


def _fits_in_registers(kernel: KernelIR, products: list[MmaAtom]) -> bool:
    """The last product's left operand stays live beside every product's sums."""
    operand = products[-1].a.type
    assert isinstance(operand, PackedType)
    sums = sum(accumulator_registers(op.dtype, (op.layout.shape[0], op.columns), kernel.group.count) for op in products)
    return sums + operand.layout.registers * operand.dtype.itemsize // 4 <= MAX_ACCUMULATOR_REGISTERS


def _is_free(op: Op) -> bool:
    """Whether it costs nothing to repeat."""
    return isinstance(op, View) or (isinstance(op, Expression) and op.is_trivial and not op.operands())


def _can_be_pinned(value: Value) -> bool:
    return (
        value.is_distributed
        and value.dtype is float32
        and value.assigned_layout.registers > 1
        and underlying(value) is value
    )


class _Rotation:
    def __init__(self, kernel: KernelIR, loop: For, tail: list[Op]) -> None:
        *ops, jump = loop.body.ops
        assert isinstance(jump, Jump)
        self._kernel, self._loop, self._following = kernel, loop, jump.values
        self._last = tail[-1]
        self._slot = jump.values.index(self._last.result)
        self._head = [op for op in ops if op not in tail]
        self._tail = list(tail)
        for op in filter(_is_free, reversed(self._head)):
            if any(op.result in user.operands() for user in self._tail):
                self._tail.insert(0, op)
        # What one iteration's head hands to its tail, which now runs an iteration later.
        inside = set(loop.body.defined()) - {value for op in self._tail for value in op.results}
        self._handed = list(dict.fromkeys(value for op in self._tail for value in op.operands() if value in inside))
        self._others = [slot for slot in range(len(jump.values)) if slot != self._slot]

    def run(self) -> None:
        loop = self._loop
        with building(self._kernel, loop) as ops:
            second = self._second_count()
        with building(self._kernel, loop) as naming:  # so that the first iteration's formulas read as the others' do
            counter = build(Elementwise(COPY, (loop.start,), loop.counter.dtype))
            counter.name = loop.counter.name
        first = dict(zip(loop.body.parameters, (counter, *loop.initial), strict=True))
        head = Block([], [*naming, *(op.clone(first) for op in self._head)])
        peeled = Scope("the first iteration, but for its last product", head).at(loop)
        head.ops.append(Jump(peeled, To.END, self._carried_from(first)).at(loop))
        rotated = self._rotated(second)
        peeled.set_results(value.like() for value in rotated.carried)
        rotated.initial = tuple(peeled.results)

        final = dict(zip(self._handed, rotated.results[len(self._others) :], strict=True))
        ops += [peeled, rotated, *(op.clone(final) for op in self._tail)]
        results = rotated.results[: len(self._others)]
        results.insert(self._slot, final[self._last.result])
        comment = "The loop is rotated: each iteration's last product runs under the next iteration's vector work."
        replace_if_it_runs(self._kernel, loop, ops, results, comment)

    def _second_count(self) -> Value:
        """The counter on the second iteration. If that would overflow there is none, as the greatest integer says."""
        loop, dtype = self._loop, self._loop.counter.dtype
        start, step, most = constant_of(loop.start), constant_of(loop.step), dtype.limits[1]
        assert step is not None
        if start is not None:
            return constant(min(start + step, most), dtype)
        overflows = step > 1 and Bounds(self._kernel.body)(loop.start).high + step > most
        second: Value = add(minimum(loop.start, most - step) if overflows else loop.start, loop.step)
        return second

    def _carried_from(self, iteration: dict[Value, Value]) -> tuple[Value, ...]:
        values = [*(self._following[slot] for slot in self._others), *self._handed]
        return tuple(iteration.get(value, value) for value in values)

    def _rotated(self, start: Value) -> For:
        loop = self._loop
        kept = [loop.counter, *(loop.carried[slot] for slot in self._others)]
        iteration = {value: value.like() for value in kept}
        previous = {value: value.like() for value in self._handed}
        for value, twin in previous.items():
            twin.name = f"last_{value.name}" if value.name and not value.is_distributed and value.layout else value.name
        body = Block([*iteration.values(), *previous.values()])
        rotated = For(start, loop.stop, loop.step, (), body).at(loop)
        rotated.unroll = False
        rotated.set_results(value.like() for value in rotated.carried)

        tail = [op.clone(previous) for op in self._tail]
        iteration[loop.carried[self._slot]] = previous[self._last.result]
        early, late = self._split_head()
        split = 1 + next(place for place, op in enumerate(early) if isinstance(op, MmaAtom))
        body.ops = [op.clone(iteration) for op in early[:split]] + tail + [op.clone(iteration) for op in early[split:]]
        if isinstance(self._last, MmaAtom) and self._last.columns > _SHORT_PRODUCT_COLUMNS:
            done = [iteration[value] for value in self._following if value.op in early and _can_be_pinned(value)]
            body.ops.append(SchedulingFence(tuple(done)).at(self._last))
        body.ops += [op.clone(iteration) for op in late]
        body.ops.append(Jump(rotated, To.NEXT, self._carried_from(iteration)).at(loop))
        return rotated

    def _split_head(self) -> tuple[list[Op], list[Op]]:
        """Put last what needs the previous product finished: the uses of its sums, and the packing of its operand."""
        waiting = fed_by([self._loop.carried[self._slot]], self._head)
        packing = packing_for(self._last, self._head, self._loop.body.users())
        rest = [op for op in self._head if op not in waiting]
        return [op for op in rest if op not in packing], waiting + [op for op in rest if op in packing]
