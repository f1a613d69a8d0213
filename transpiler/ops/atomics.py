"""Atomic operations, and the loads and stores that have a memory order.

A block acts as one thread: a release is preceded by a barrier, and an acquire is followed by one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kt._core.abi import VECTOR_BYTES
from kt._core.dtypes import DType, bfloat16, float16, float32, uint32, uint64
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Anchor, Convert, Link, Value
from kt.transpiler.ir.effects import BARRIER, Effects, Kind, Resource, acquires, passes_through, releases
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import SCRATCH, Buffer, Request
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arguments, arrays
from kt.transpiler.ops.casts import implicit_cast
from kt.transpiler.ops.coalescing import Pattern
from kt.transpiler.ops.enums import MemoryOrder, MemoryScope
from kt.transpiler.ops.gather import FIRST_THREAD, Indexed, addressing, spread_shape
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import broadcast, reshaped

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class Operation:
    name: str  # in the C++
    takes: str  # completes "it takes ..."
    accepts: Callable[[DType], bool]
    commutes: bool = False
    orders: tuple[MemoryOrder, ...] = tuple(order for order in MemoryOrder if order is not MemoryOrder.WEAK)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.READ,) if self is LOAD else (Kind.READ, Kind.WRITE)

    def accumulates(self, result: Value) -> bool:
        return self.commutes and (result.dtype.is_float or result.is_distributed)

    def ordering(self, order: MemoryOrder, scope: MemoryScope, result: Value) -> Effects:
        """Any atomic whose result is used may be polling a flag, so it counts as an acquire even if it is relaxed.

        Tile atomics release by default, so one that sums floats, or a whole tile, is not taken for a signal to another
        kernel or to the host.
        """
        reach = reach_of(scope)
        acquire = acquires(reach if self is LOAD or order in _ACQUIRING else Resource.GRID, by_result=True)
        return *[releases(Resource.GRID if self.accumulates(result) else reach)] * (order in _RELEASING), acquire

    def __str__(self) -> str:
        return self.name


def reach_of(scope: MemoryScope) -> Resource:
    return Resource.GRID if scope in (MemoryScope.BLOCK, MemoryScope.CLUSTER) else Resource.OUTSIDERS


def _is_word(dtype: DType) -> bool:
    return dtype.bitwidth >= 32 and not dtype.restricted


def _on_numbers(name: str) -> Operation:
    takes = "32- and 64-bit integers, and floats of 16 bits or more"
    return Operation(name, takes, lambda dtype: _is_word(dtype) or dtype in (float16, bfloat16), commutes=True)


def _on_bits(name: str) -> Operation:
    return Operation(name, "32- and 64-bit integers", lambda dtype: _is_word(dtype) and dtype.is_integer, commutes=True)


ADD, MIN, MAX = map(_on_numbers, ("Add", "Min", "Max"))
AND, OR, XOR = map(_on_bits, ("And", "Or", "Xor"))
EXCHANGE = Operation("Exchange", "32- and 64-bit integers and floats", _is_word)
COMPARE_EXCHANGE = replace(EXCHANGE, name="CompareExchange")
INCREMENT = Operation("Inc", "uint32 and uint64", lambda dtype: dtype in (uint32, uint64))
DECREMENT = replace(INCREMENT, name="Dec")
LOAD = Operation("Load", "any dtype", bool, orders=(MemoryOrder.RELAXED, MemoryOrder.ACQUIRE))
STORE = Operation("Store", "any dtype", bool, orders=(MemoryOrder.RELAXED, MemoryOrder.RELEASE))

_ACQUIRING = (MemoryOrder.ACQUIRE, MemoryOrder.ACQ_REL)
_RELEASING = (MemoryOrder.RELEASE, MemoryOrder.ACQ_REL)


@dataclass(eq=False)
class Atomic(Indexed):
    """Its result is the old values; for an element that is outside the array or masked, the first of `values`."""

    operation: Operation
    values: tuple[Value, ...]
    order: MemoryOrder
    scope: MemoryScope
    longest: int = 1  # the elements that one instruction can take
    is_used: bool | None = None  # something reads the result
    has_copies: bool | None = None  # several threads hold each element
    buffer: Buffer = field(default_factory=Buffer)

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.array.dtype, self.shape)]

    @property
    def pattern(self) -> Pattern:
        pattern = super().pattern
        return replace(pattern, longest=min(pattern.longest, self.longest))

    @property
    def moved_layout(self) -> Layout | None:
        return None if self.is_used else self.result.layout

    @property
    def fits_any_group(self) -> bool:  # type: ignore[override]
        return self.scope is not MemoryScope.BLOCK  # which to the GPU is one CTA

    @property
    def _buffer(self) -> Buffer | None:
        """The shared memory through which the threads that hold copies get the result."""
        if not (self.is_used and self.has_copies):
            return None
        return SCRATCH if self.shape else self.buffer

    def effects(self) -> Effects:
        owner: Hashable | None = None if self.shape else FIRST_THREAD
        if self.shape and self.operation.commutes and not self.is_used:
            owner = self.operation.name  # nothing can tell the order of two of them
        access = arrays.accesses(self.array, *self.operation.kinds, owner=owner)
        after = passes_through(self._buffer) if self._buffer else [BARRIER] * (self.order in _ACQUIRING)
        ordering = self.operation.ordering(self.order, self.scope, self.result)
        return *[BARRIER] * (self.order in _RELEASING), *ordering, *access, *after

    def shared_memory(self, kernel: KernelIR) -> Request | None:
        request = kernel.scratch(self.result.tile.size, self.array.dtype.itemsize)
        return replace(request, buffer=self._buffer) if self._buffer else None

    def in_registers(self) -> Iterable[Value]:
        return self.values if self.shape else ()

    def links(self) -> Iterable[Link]:
        values = [Link(value, self.result) for value in self.in_registers()]
        return values + [Link(value, self.result, forward=None) for value in self.addressing]

    def anchors(self, kernel: KernelIR) -> Iterable[Anchor]:
        return [self.pattern.anchor(self.result, kernel.group.count)] if self.shape else []

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        self.is_used = any(self.result in op.operands() for op in kernel.body.walk())
        if self.order is MemoryOrder.ACQ_REL and not self._needs_acquire(kernel):
            self.order = MemoryOrder.RELEASE
        if self.shape:
            layout = self.result.layout = self.pattern.choose(self.result.layout, kernel.group.count, loads=False)
            self.convert_addressing(layout, convert)
            self.values = tuple(convert(value, layout, exactly=True) for value in self.values)
        self.has_copies = self.result.assigned_layout.copies_mask(kernel.group.count) != 0

    def _needs_acquire(self, kernel: KernelIR) -> bool:
        """A sum that nothing reads learns of no release, so its fence could only order it before a relaxed atomic."""
        if self.is_used or not self.operation.accumulates(self.result) or kernel.options.block:
            return True
        return any(isinstance(op, Atomic) and op.order not in _RELEASING for op in kernel.body.walk())

    def emit(self, out: Emitter) -> None:
        out.include("atomic_tile")
        out.cooperate()
        if self.order in _RELEASING:
            out.note(cpp.call(f"{out.group}.sync"), "the release waits for every thread's earlier accesses")
        call = self._call(out)
        if self.is_used:
            out.define(self.result, self._shared(out, call), f"{arrays.stem_of(self.array)}_old")
        else:
            out.statement(call)
        if self.order in _ACQUIRING and not self._buffer:
            out.note(cpp.call(f"{out.group}.sync"), "every thread's later accesses wait for the acquire")

    def _call(self, out: Emitter) -> cpp.Expr:
        ordering = [f"kt::Order::{self.order.name.title().replace('_', '')}", f"kt::Scope::{self.scope.value.title()}"]
        template, array = [f"kt::Atomic::{self.operation}", *ordering], out.scalar(self.array)
        if not self.shape:
            inputs = [out.group, array, self.place(out, Layout.whole()), *map(out.scalar, self.values)]
            return cpp.call("kt::atomic_element", *inputs, template=template)
        layout = self.result.assigned_layout
        inputs = [out.group, array, self.places(out, layout), *map(out.registers, self.values)]
        if (run := self.pattern.run(layout)) > 1 and not self.is_used:
            runs = (cpp.labelled("Run", run), cpp.labelled("Proven", self.runs.proven))
            return cpp.call("kt::atomic_add_runs", *inputs, template=[out.layout(layout), *runs, *ordering])
        return cpp.call("kt::atomic_tile", *inputs, template=[out.layout(layout), *template])

    def _shared(self, out: Emitter, old: cpp.Expr) -> cpp.Expr:
        if not self._buffer:
            return old
        dtype, name_hint, found = self.array.dtype, f"{arrays.stem_of(self.array)}_old", out.names.local("found")
        out.statement(f"const auto {found} = {old}")
        buffer = out.shared_array(self, name_hint, dtype)
        if not self.shape:
            return cpp.call("kt::from_first_thread", out.group, found, buffer)
        out.include("convert_layout")
        out.comment("Other threads hold copies of these elements, and get them through shared memory.")
        return cpp.call("kt::reshape", out.group, found, buffer, template=[out.layout(self.result.assigned_layout)] * 2)

    def name_for(self, operand: Value) -> str | None:
        return "update" if operand in self.values else None


def is_weak(memory_order: Any, memory_scope: Any) -> bool:
    """Check the order and the scope of a load or a store, and return whether it is an ordinary one."""
    weak = arguments.option(memory_order, MemoryOrder, "`memory_order`") is MemoryOrder.WEAK
    if weak and arguments.option(memory_scope, MemoryScope, "`memory_scope`") is not MemoryScope.NONE:
        raise TileValueError("a WEAK access has no scope", help="give it a `memory_order` too, or drop `memory_scope`")
    return weak


def _longest_add(dtype: DType) -> int:
    if builder().kernel.target.has_vector_atomics and dtype in (float16, bfloat16, float32):
        return VECTOR_BYTES // dtype.itemsize
    return 2 if dtype is float16 else 1


def atomic(
    operation: Operation, array: Any, indices: Any, values: Sequence[Any], mask: Any, order: Any, scope: Any
) -> Value:
    target = arguments.array(array, "the source") if operation is LOAD else arrays.writable(array)
    if not operation.accepts(target.dtype):
        raise TileTypeError(f"this atomic takes {operation.takes}, but got {arguments.describe(target)}")
    if arguments.option(order, MemoryOrder, "`memory_order`") not in operation.orders:
        names = ", ".join(each.name for each in operation.orders)
        raise TileValueError(f"this access cannot have the memory order {order.name}", help=f"use one of {names}")
    if arguments.option(scope, MemoryScope, "`memory_scope`") in (MemoryScope.NONE, MemoryScope.CLUSTER):
        raise TileValueError(
            f"a {order.name} access cannot have the scope {scope.name}",
            help="set `memory_scope` to BLOCK, DEVICE or SYS",
        )
    places, shape, visible = addressing(target, indices, mask)
    what, spread = "the value of an atomic", spread_shape(shape)
    typed = [implicit_cast(arguments.operand(value, what), target.dtype, what) for value in values]
    inputs = tuple(reshaped(broadcast(value, shape, what), spread) for value in typed)
    longest = _longest_add(target.dtype) if operation is ADD else 1
    return reshaped(build(Atomic(target, places, spread, visible, operation, inputs, order, scope, longest)), shape)


_COMMON_DOC = """

    Returns the old values. `indices` and `mask` are as for `scatter`: an element that is outside the array or masked
    is skipped. Each element is atomic by itself, in no fixed order, and a scalar atomic runs once for its block.
    With a releasing order it comes after all the block's earlier accesses; with an acquiring one, before its later
    ones. `MemoryOrder.RELAXED` is much faster where neither is needed. It takes {}.
    """


def _updating(name: str, operation: Operation, summary: str) -> Callable[..., Any]:
    def update(
        array: Any,
        indices: Any,
        update: Any,
        /,
        *,
        mask: Any = None,
        check_bounds: Any = True,
        memory_order: Any = MemoryOrder.ACQ_REL,
        memory_scope: Any = MemoryScope.DEVICE,
    ) -> Any:
        arguments.flag(check_bounds, "`check_bounds`")
        return atomic(operation, array, indices, [update], mask, memory_order, memory_scope)

    update.__name__, update.__doc__ = name, summary + _COMMON_DOC.format(operation.takes)
    return builtin(update)


atomic_add = _updating(
    "atomic_add",
    ADD,
    "Add `update` to the elements of `array` at `indices`. A GPU may flush float32 subnormals to zero.",
)
atomic_min = _updating("atomic_min", MIN, "Lower the elements of `array` at `indices` to `update`. A NaN loses.")
atomic_max = _updating("atomic_max", MAX, "Raise the elements of `array` at `indices` to `update`. A NaN loses.")
atomic_and = _updating("atomic_and", AND, "Apply `&= update` to the elements of `array` at `indices`.")
atomic_or = _updating("atomic_or", OR, "Apply `|= update` to the elements of `array` at `indices`.")
atomic_xor = _updating("atomic_xor", XOR, "Apply `^= update` to the elements of `array` at `indices`.")
atomic_xchg = _updating("atomic_xchg", EXCHANGE, "Set the elements of `array` at `indices` to `update`.")


@builtin
def atomic_cas(
    array: Any,
    indices: Any,
    expected: Any,
    desired: Any,
    /,
    *,
    mask: Any = None,
    check_bounds: Any = True,
    memory_order: Any = MemoryOrder.ACQ_REL,
    memory_scope: Any = MemoryScope.DEVICE,
) -> Any:
    """Set each element of `array` at `indices` to `desired`, if it has the same bits as `expected`.

    Returns the old values, and `expected` for an element that is outside the array or masked. The rest is as for
    `atomic_xchg`.
    """
    arguments.flag(check_bounds, "`check_bounds`")
    return atomic(COMPARE_EXCHANGE, array, indices, [expected, desired], mask, memory_order, memory_scope)
