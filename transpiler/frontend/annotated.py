"""The annotations of helpers, variables and fields, which convert numbers as C++'s types do.

| Annotation | Converts |
|---|---|
| A dtype | A scalar or a tile, as a thread's store to an array would |
| `int` | An 8- or 16-bit integer scalar, to int32 |
| `float` | An integer or a 16-bit float scalar, to a wider float |
| `T | None`, `tuple[A, B]` | As `T`; item by item |

Any other is left to type checkers, and so is one that cannot be evaluated. A value that an annotation has widened may
still be stored wherever it could before.
"""

from __future__ import annotations

import ast
import contextlib
import types
import typing
from collections.abc import Callable
from typing import Any

import libcst as cst

from kt._core.dtypes import DType, as_dtype, float32, int32
from kt._core.errors import TileError, TileTypeError
from kt.transpiler.frontend import objects
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.syntax_index import identifier
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.sizing import ANY_WIDTH, SIZED, Sizing
from kt.transpiler.ops import arguments, complexes
from kt.transpiler.ops.arguments import Operand, is_tile
from kt.transpiler.ops.casts import can_store, cast, check_fits, is_narrow_float, resized, sized
from kt.transpiler.ops.composites import rebuilt
from kt.transpiler.ops.constants import unsized_float
from kt.transpiler.ops.promotion import widened
from kt.transpiler.simt.elements import storable
from kt.transpiler.simt.indices import in_thread_kernel
from kt.transpiler.simt.records import is_frozen_dataclass, is_named_tuple_class


def apply_to_parameters(frame: Frame) -> None:
    """Convert the arguments of a helper whose frame has just been made."""
    for name, node in _of_parameters(frame).items():
        item = frame.variables[name]
        if (converted := _of_signature(frame, node, name, item, f"`{name}`")) is not item:
            frame.bind(name, converted)


def _of_parameters(frame: Frame) -> dict[str, cst.Annotation]:
    declared = frame.parsed.node.params
    named = (*declared.posonly_params, *declared.params, *declared.kwonly_params)
    return {identifier(each.name): each.annotation for each in named if each.annotation}


def parameter_meanings(frame: Frame) -> dict[str, Any]:
    return {name: _in_signature(frame, node, name) for name, node in _of_parameters(frame).items()}


def result_meaning(frame: Frame) -> Any:
    node = getattr(frame.parsed.node, "returns", None)
    return node and _in_signature(frame, node, "return")


def of_result(frame: Frame, item: Any) -> Any:
    return _of_signature(frame, getattr(frame.parsed.node, "returns", None), "return", item, "the result")


def of_variable(frame: Frame, target: cst.BaseExpression, annotation: cst.Annotation, item: Any) -> Any:
    if not applies_to(item):
        return item
    wanted = understood(frame, text_of(annotation), frame.find)
    if isinstance(target, cst.Name):
        frame.declared[identifier(target)] = wanted
    return _converted(wanted, item, "the value")


def of_reassigned(frame: Frame, name: str, item: Any) -> Any:
    """A variable's dtype also holds for the later values that it can take without loss. Any other stays as it is."""
    dtype = frame.declared.get(name)
    if not isinstance(dtype, DType) or not is_tile(item) or dtype.is_compound:
        return item
    is_narrower = item.dtype.kind == dtype.kind and item.dtype.bitwidth < dtype.bitwidth
    return _declared(item, dtype) if is_narrower and can_store(item, dtype) else item


def applies_to(item: Any) -> bool:
    """Whether an annotation could convert this. Asking first keeps the others out of the cache's reads."""
    return isinstance(item, int | float | complex) or is_tile(item) or type(item) is tuple


def convert(frame: Frame, annotation: Any, find: Callable[[str], Any], item: Any, what: str) -> Any:
    """`find` looks up the names in an annotation that is still text."""
    return _converted(understood(frame, annotation, find), item, what)


def understood(frame: Frame, annotation: Any, find: Callable[[str], Any]) -> Any:
    try:
        return _meaning(frame, annotation, find) if frame.dialect.has_unsized_numbers else None
    except (TileError, LookupError, SyntaxError):  # as for a name that only a type checker imports
        return None


def _of_signature(frame: Frame, node: cst.Annotation | None, key: str, item: Any, what: str) -> Any:
    if node is None or not applies_to(item) or not frame.dialect.has_unsized_numbers:
        return item
    return _converted(_in_signature(frame, node, key), item, f"{what} of `{frame.parsed.name}`")


def _in_signature(frame: Frame, node: cst.Annotation, key: str) -> Any:
    if frame.enclosing is not None:
        return understood(frame, text_of(node), frame.enclosing.find)
    annotation = text_of(node)
    with contextlib.suppress(NameError, KeyError):  # Python has seen the variables round the `def`, which are gone now
        annotation = frame.reads.item(frame.reads.attribute(frame.function, "__annotations__"), key)
    return understood(frame, annotation, lambda name: frame.reads.variable(frame.function, name))


def text_of(node: cst.Annotation) -> str:
    return cst.Module([]).code_for_node(node.annotation)


def _meaning(frame: Frame, given: Any, find: Callable[[str], Any]) -> Any:
    """Return a dtype, one of Python's number types, a struct's class, a tuple of meanings, or None."""

    def named(node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return objects.attribute(frame, named(node.value), node.attr)
        return find(node.id) if isinstance(node, ast.Name) else None

    def only(choices: typing.Iterable[Any]) -> Any:
        others = [each for each in choices if getattr(each, "value", each) not in (None, type(None))]
        return _meaning(frame, others[0], find) if len(others) == 1 else None

    def several(items: typing.Iterable[Any]) -> tuple[Any, ...]:
        return tuple(... if getattr(each, "value", each) is ... else _meaning(frame, each, find) for each in items)

    match given:
        case str() | typing.ForwardRef():
            text = getattr(given, "__forward_arg__", given)
            return _meaning(frame, ast.parse(f"({text})", mode="eval").body, find)
        case ast.Constant(value=str() as text):
            return _meaning(frame, text, find)
        case ast.BinOp(op=ast.BitOr()):
            return only((given.left, given.right))
        case ast.Subscript(slice=ast.Tuple() as items) if named(given.value) in (tuple, typing.Tuple):  # noqa: UP006
            return several(items.elts)
        case ast.Subscript() if named(given.value) is typing.Optional:
            return _meaning(frame, given.slice, find)
        case ast.expr():
            found = named(given)
            return None if isinstance(found, str | typing.ForwardRef) else _meaning(frame, found, find)
    if typing.get_origin(given) in (typing.Union, types.UnionType):
        return only(typing.get_args(given))
    if typing.get_origin(given) is tuple:
        return several(typing.get_args(given))
    is_struct = is_frozen_dataclass(given) or is_named_tuple_class(given)
    return given if is_struct or any(given is kind for kind in (bool, int, float, complex)) else as_dtype(given)


def _converted(wanted: Any, item: Any, what: str) -> Any:
    if wanted is None or not applies_to(item):
        return item
    if isinstance(item, tuple) != isinstance(wanted, tuple):
        return item
    if isinstance(wanted, tuple):
        wanted = wanted[:1] * len(item) if ... in wanted else wanted
        if len(wanted) != len(item):
            raise TileTypeError(f"{what} has {len(item)} items, but its annotation has {len(wanted)}")
        return rebuilt(item, [_converted(*pair, what) for pair in zip(wanted, item, strict=True)])
    if isinstance(wanted, DType):
        return _in_dtype(item, wanted, what)
    if not isinstance(item, Value) or item.shape or item.dtype.restricted or wanted not in (int, float):
        return item
    if wanted is int:
        return _declared(item, int32) if item.dtype.is_integer and item.dtype.bitwidth < int32.bitwidth else item
    if item.dtype.is_float:
        return _declared(item, float32) if is_narrow_float(item.dtype) else item
    return cast(item, unsized_float()) if in_thread_kernel() else item


def _in_dtype(item: Any, dtype: DType, what: str) -> Any:
    if dtype.is_compound or complexes.is_complex(item):
        return sized(storable(item, dtype, what), dtype)
    if arguments.dtype_of(item).kind > dtype.kind and not can_store(item, dtype):
        # cuTile ignores annotations, so a valid tile kernel may have one that cannot hold. Python ignores it too.
        return storable(item, dtype, what) if in_thread_kernel() and not arguments.shape_of(item) else item
    if not isinstance(item, Value):
        check_fits(item, dtype)
    return _declared(item, dtype)


def _declared(item: Operand, dtype: DType) -> Value:
    if not isinstance(item, Value) or item.sizing.is_unsized:
        is_narrow = dtype.bitwidth < int32.bitwidth or dtype.restricted
        return resized(item, dtype, SIZED if is_narrow else Sizing(narrow=ANY_WIDTH))
    before = item.sizing.narrow or item.dtype
    return resized(item, dtype, widened(dtype, before).sizing if before.bitwidth < dtype.bitwidth else SIZED)
