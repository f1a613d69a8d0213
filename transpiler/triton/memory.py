"""Loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kt._core.dtypes import PointerDType, bool_, int8, uint64
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler import language
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import arguments, atomics
from kt.transpiler.ops.composites import Composite
from kt.transpiler.ops.enums import MemoryOrder, MemoryScope
from kt.transpiler.ops.exchange import Barrier
from kt.transpiler.ops.shapes import broadcast, common_shape
from kt.transpiler.triton.names import provides
from kt.transpiler.triton.numbers import converted, tensor
from kt.transpiler.triton.pointers import Pointers, address_of, as_pointers, at_address, is_pointer
from kt.transpiler.triton.releases import UNIFORM_TYPES, follows

_ORDERS = {each.name.lower(): each for each in MemoryOrder if each is not MemoryOrder.WEAK}
_SCOPES = {"gpu": MemoryScope.DEVICE, "cta": MemoryScope.BLOCK, "sys": MemoryScope.SYS}


class Block(Composite):
    """What `load` and `store` take in place of pointers, and which has its own bounds."""

    def read(self, boundary_check: Any, padding_option: Any) -> Value:
        raise NotImplementedError

    def write(self, value: Any, boundary_check: Any) -> None:
        raise NotImplementedError


def _places(pointer: Any, mask: Any, *values: Value) -> tuple[Value, Value, Value | None]:
    """The base, the offsets and the mask of an access. All that it takes broadcasts together."""
    pointers = as_pointers(pointer)
    visible = None if mask is None or mask is True else converted(mask, bool_, "`mask`")
    shape = common_shape(pointers.offsets, *filter(None, [visible]), *values)
    return pointers.base, broadcast(pointers.offsets, shape), visible


def _element(value: Any, pointer: Any, what: str) -> Value:
    """Cast to what is pointed to. Before Triton 3.9, a number becomes a bool by way of a byte."""
    dtype = as_pointers(pointer).base.dtype
    if isinstance(dtype, PointerDType) and is_pointer(value):
        return tensor(language.bitcast(address_of(value), dtype))
    number = tensor(value, what)
    is_cut = dtype.is_bool and not number.dtype.is_bool and not follows(UNIFORM_TYPES)
    return converted(converted(number, int8) if is_cut else number, dtype)


@provides()
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: Any = "",
    cache_modifier: Any = "",
    eviction_policy: Any = "",
    volatile: Any = False,
) -> Pointers | Value:
    if isinstance(pointer, Block):
        if mask is not None or other is not None:
            raise TileTypeError(
                "a load through a block pointer takes no `mask` or `other`", help="use `boundary_check`"
            )
        return pointer.read(boundary_check, padding_option)
    fill = _element(0 if other is None or mask is None else other, pointer, "`other`")
    base, offsets, visible = _places(pointer, mask, fill)
    if arguments.flag(volatile, "`volatile`") or cache_modifier == ".cv":
        found = atomics.atomic(atomics.LOAD, base, offsets, [fill], visible, MemoryOrder.RELAXED, MemoryScope.SYS)
    elif fill.is_distributed and visible:
        found = language.where(visible, language.gather(base, offsets, mask=visible), fill)
    else:
        found = language.gather(base, offsets, mask=visible, padding_value=fill if visible else 0)
    if isinstance(base.dtype, PointerDType):
        return at_address(language.bitcast(found, uint64), base.dtype.pointee)
    return tensor(found)


@provides()
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: Any = "",
    eviction_policy: Any = "",
) -> None:
    if isinstance(pointer, Block):
        if mask is not None:
            raise TileTypeError("a store through a block pointer takes no `mask`", help="use `boundary_check`")
        return pointer.write(value, boundary_check)
    element = _element(value, pointer, "the value to store")
    base, offsets, visible = _places(pointer, mask, element)
    return language.scatter(base, offsets, element, mask=visible)


def _atomic(operation: atomics.Operation, pointer: Any, values: list[Any], mask: Any, sem: Any, scope: Any) -> Value:
    for given, choices, what in ((sem, _ORDERS, "`sem`"), (scope, _SCOPES, "`scope`")):
        if given and given not in choices:
            raise TileValueError(f"{what} must be one of {', '.join(choices)}, but it is {arguments.describe(given)}")
    elements = [_element(value, pointer, "the value of an atomic") for value in values]
    base, offsets, visible = _places(pointer, mask, *elements)
    order, reach = _ORDERS[sem or "acq_rel"], _SCOPES[scope or "gpu"]
    return tensor(atomics.atomic(operation, base, offsets, elements, visible, order, reach))


def _updating(name: str, operation: atomics.Operation) -> Callable[..., Value]:
    @provides(f"atomic_{name}")
    def update(pointer: Any, val: Any, mask: Any = None, sem: Any = None, scope: Any = None) -> Value:
        return _atomic(operation, pointer, [val], mask, sem, scope)

    return update


UPDATES = {
    **{name: _updating(name, getattr(atomics, name.upper())) for name in ("add", "min", "max", "and", "or", "xor")},
    "xchg": _updating("xchg", atomics.EXCHANGE),
}


@provides()
def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> Value:
    return _atomic(atomics.COMPARE_EXCHANGE, pointer, [cmp, val], None, sem, scope)


@provides()
def debug_barrier() -> None:
    builder().add(Barrier("tl.debug_barrier()"))
