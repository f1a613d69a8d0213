"""What Python's syntax means in a Triton kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from kt._core.abi import Options
from kt._core.dtypes import DType, bool_
from kt._core.errors import TileTypeError
from kt._core.triton_values import HostDescriptor
from kt.transpiler.frontend import calls, comparisons
from kt.transpiler.frontend.dialect import Dialect
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.host_objects import Outside
from kt.transpiler.frontend.operators import operate
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.composites import List, rebuilt
from kt.transpiler.ops.views import name_value
from kt.transpiler.triton import (  # noqa: F401 (each declares its functions)
    descriptors,
    dot,
    dtypes,
    inline_asm,
    libdevice,
    memory,
    objects,
    operators,
    pointers,
    random,
    reductions,
    shapes,
    sorting,
)
from kt.transpiler.triton.names import NAMES
from kt.transpiler.triton.numbers import converted, tensor
from kt.transpiler.triton.pointers import Pointers, is_pointer, is_tensor
from kt.transpiler.triton.releases import CONSTEXPR_RESULTS, follows

_OF_TENSORS: dict[str, Callable[[Any], Any]] = {
    "dtype": dtypes.dtype_of,
    "type": dtypes.type_of,
    "shape": pointers.shape_of,
    "numel": lambda item: math.prod(pointers.shape_of(item)),
    "T": shapes.trans,
}


def _is_number(item: Any) -> bool:
    return is_tile(item) or isinstance(item, int | float)


class Triton(Dialect):
    has_unsized_numbers = short_circuits = False

    def imported(self, outside: Outside, item: Any) -> Any:
        return objects.imported(outside, item)

    def passed(self, item: Any) -> Any:
        return descriptors.make_tensor_descriptor(*item) if isinstance(item, HostDescriptor) else item

    def assigned(self, name: str, item: Any, annotation: str = "") -> Any:
        """A number stays a constexpr only in a variable that is annotated as one."""
        if "constexpr" in annotation:
            return item
        if isinstance(item, tuple):
            return rebuilt(item, [self.assigned("", each) for each in item])
        if isinstance(item, Pointers) and name:
            name_value(item.base, name)
            name_value(item.offsets, f"{name}_offsets")
        return tensor(item) if isinstance(item, int | float) else item

    def returned(self, item: Any) -> Any:
        return item if follows(CONSTEXPR_RESULTS) else self.assigned("", item)

    def tested(self, item: Any) -> Any:
        if is_pointer(item):
            item = converted(pointers.address_of(item), bool_)
        return shapes.item(item) if is_tile(item) and not item.is_distributed else item

    def runs_assertions(self, options: Options) -> bool:
        return options.checked or options.debug

    def logical(self, frame: Frame, left: Any, right: Callable[[], Any], *, is_or: bool) -> Any:
        """Only a constexpr can cut the other operand off."""
        if not is_tensor(left):
            return left if comparisons.truth(frame, left) is is_or else right()
        if not is_tensor(other := right()):
            return other if comparisons.truth(frame, other) is is_or else left
        return (operators.logical_or if is_or else operators.logical_and)(self.tested(left), self.tested(other))

    def operate(self, frame: Frame, name: str, *operands: Any) -> Any:
        if name == "BitInvert" and isinstance(operands[0], bool):
            return ~int(operands[0])
        if all(isinstance(each, tuple) for each in operands) and any(isinstance(each, List) for each in operands):
            return operate(frame, name, *map(tuple, operands))  # a list is a tuple, and equals one
        if name not in operators.OPERATORS or not any(map(is_tensor, operands)):
            return NotImplemented
        if not all(_is_number(each) or is_pointer(each) for each in operands):
            return NotImplemented
        apply = (
            functools.partial(pointers.operate, name) if any(map(is_pointer, operands)) else operators.OPERATORS[name]
        )
        return apply(*operands)

    def attribute(self, frame: Frame, owner: Any, name: str) -> Any:
        if isinstance(owner, DType | dtypes.BlockType):
            return dtypes.attribute(owner, name)
        if name == "value" and not isinstance(owner, Value) and isinstance(owner, int | float | str | None):
            return owner  # of a constexpr
        if not (_is_number(owner) or is_pointer(owner)) or name == "bit_length":
            return NotImplemented
        if name in _OF_TENSORS:
            return _OF_TENSORS[name](owner)
        if name in NAMES:
            return calls.Method(NAMES[name], owner)
        raise TileTypeError(f"{describe(owner)} has no attribute `{name}`")

    def subscript(self, owner: Any, key: Any) -> Any:
        return shapes.subscript(owner, key) if is_tensor(owner) else NotImplemented
