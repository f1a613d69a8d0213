"""Python's own functions that mean something else in a Triton kernel, and the classes that `isinstance` takes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kt._core.dtypes import DType, PointerDType
from kt._core.errors import TileTypeError
from kt.transpiler.frontend import classes, python_builtins
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.composites import Composite, values_in
from kt.transpiler.ops.registry import host_builtin
from kt.transpiler.triton import control, dtypes, math
from kt.transpiler.triton.names import Missing, provides, with_frame
from kt.transpiler.triton.pointers import is_tensor


@provides()
def constexpr(value: Any) -> Any:
    return value


@provides()
def tuple_(args: Any, type: Any = None) -> tuple[Any, ...]:
    return python_builtins.unrolled(args, "`tuple`")


# For each of Triton's classes, as a kernel sees it: whether an object is an instance.
_INSTANCES: dict[Any, Callable[[Any], bool]] = {
    Missing("tensor"): is_tensor,
    constexpr: lambda item: not values_in(item) and not isinstance(item, tuple),
    tuple_: lambda item: isinstance(item, tuple),
    dtypes.named_dtype: lambda item: isinstance(item, DType | dtypes.BlockType),
    dtypes.pointer_type: lambda item: isinstance(item, PointerDType),
    dtypes.block_type: lambda item: isinstance(item, dtypes.BlockType),
}


@with_frame
def isinstance_(frame: Frame, item: Any, kind: Any, /) -> bool:
    if isinstance(kind, tuple):
        return any(isinstance_(frame, item, each) for each in kind)
    if kind in _INSTANCES:
        return _INSTANCES[kind](item)
    if isinstance(kind, type) and issubclass(kind, Composite):
        return isinstance(item, kind)
    return not is_tensor(item) and classes.is_instance(frame.outside, item, kind)


def _extremum(choose: Callable[..., Any], of_tensors: Callable[..., Value]) -> Callable[..., Any]:
    def extremum(*given: Any, propagate_nan: Any = False) -> Any:
        items = given[0] if len(given) == 1 and isinstance(given[0], tuple) else given
        if len(items) < 1 + (items is given):
            raise TileTypeError(f"`{name}` needs two or more values", help=f"use `tl.{name}` to reduce a tensor")
        if all(isinstance(item, int | float) for item in items):
            return choose(items)
        return functools.reduce(lambda x, y: of_tensors(x, y, propagate_nan), items)

    name = extremum.__name__ = choose.__name__
    return host_builtin(extremum)


BUILTINS: dict[Any, Callable[..., Any]] = {
    isinstance: isinstance_,
    max: _extremum(max, math.maximum),
    min: _extremum(min, math.minimum),
    print: control.device_print,
    range: control.range_,
}
