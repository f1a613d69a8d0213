"""The way into the front end: from a Python function and a signature to a kernel."""

from __future__ import annotations

import contextlib
import functools
import re
from types import FunctionType
from typing import Any

import libcst as cst

from kt._core.abi import (
    VECTOR_BYTES,
    ArrayParameter,
    ArraySpec,
    ConstantSpec,
    ListParameter,
    ListSpec,
    Node,
    Options,
    PointerParameter,
    Reads,
    ScalarParameter,
    ScalarSpec,
    Signature,
)
from kt._core.dtypes import DType, StructDType, complex128, float32, float64, int32
from kt._core.errors import TileSyntaxError, TileTypeError
from kt.transpiler.frontend import bundling, limits, statements
from kt.transpiler.frontend.dialect import Dialect
from kt.transpiler.frontend.frame import Frame, NeedsFloat64
from kt.transpiler.frontend.host_objects import Outside
from kt.transpiler.frontend.parse import parse
from kt.transpiler.frontend.syntax_index import is_none
from kt.transpiler.ir.builder import Builder, build
from kt.transpiler.ir.control import Jump
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.sizing import Sizing
from kt.transpiler.ir.types import ArrayType, TileType
from kt.transpiler.ops.arguments import stored_dtype
from kt.transpiler.ops.arrays import Extent
from kt.transpiler.ops.lists import ListType
from kt.transpiler.ops.pointer_arithmetic import pointer_type
from kt.transpiler.simt.dynamic_shared import reserve_dynamic_shared
from kt.transpiler.simt.owned import as_declared
from kt.transpiler.simt.records import Record


def translate(
    function: FunctionType, signature: Signature, options: Options, reads: Reads, dialect: Dialect
) -> KernelIR:
    """A kernel whose first float64 value turns up in its body is translated again, with unsized floats to match."""
    attempt = functools.partial(_translated, function, signature, options, reads, dialect)
    first = _unsized_float(signature, options) if dialect.has_unsized_numbers else float32
    return attempt(first) or attempt(float64)  # type: ignore[return-value]


def _unsized_float(signature: Signature, options: Options) -> DType:
    specs = [spec.element if isinstance(spec, ListSpec) else spec for spec in signature.arguments]
    scalars = [spec for spec in specs if isinstance(spec, ScalarSpec)]
    dtypes = [s.dtype for s in specs if isinstance(s, ArraySpec) or (isinstance(s, ScalarSpec) and not s.is_unsized)]
    floats = {each for dtype in dtypes for each in _fields(dtype) if each.is_float or each.is_complex}
    takes_float = any(spec.is_unsized and spec.dtype.is_float for spec in scalars) or any(
        isinstance(spec, ConstantSpec) and isinstance(spec.value, float) for spec in specs
    )
    has_only_python_floats = options.block is not None and takes_float and not floats
    return float64 if has_only_python_floats or floats & {float64, complex128} else float32


def _fields(dtype: DType) -> list[DType]:
    return (
        [each for field in dtype.fields for each in _fields(field.dtype)] if isinstance(dtype, StructDType) else [dtype]
    )


def _translated(
    function: FunctionType, signature: Signature, options: Options, reads: Reads, dialect: Dialect, unsized_float: DType
) -> KernelIR | None:
    parsed, code = parse(function), function.__code__
    node = parsed.node
    if isinstance(node, cst.Lambda):
        raise TileSyntaxError("a kernel cannot be a lambda", parsed.locate(node), help="write it with `def`")
    frame = Frame(function, parsed, Outside(reads, function, dialect))
    if node.returns and not is_none(node.returns.annotation):
        raise TileTypeError(
            "a kernel returns nothing, so its return annotation can only be `None`",
            frame.locate(node.returns.annotation),
            help="store results to an array",
        )
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if len(names) != len(signature.nodes):
        raise TileTypeError(
            f"`{code.co_name}` must name each of the kernel's parameters, with no `*args` or `**kwargs`",
            frame.locate(node.name),
            help="if it wraps the real kernel, put @kt.transpile directly on that",
        )
    kernel = KernelIR(
        function.__name__, frame.locate(node.name), parsed.doc, signature.names or names, signature, options
    )
    kernel.unsized_float = unsized_float
    builder = Builder(kernel)
    builder.as_array = frame.outside.arrays.as_value
    with builder.activated(), contextlib.suppress(NeedsFloat64):
        for name, tree in zip(names, signature.nodes, strict=True):
            frame.bind(name, _argument(frame, kernel, tree))
        _name_extents(kernel)
        reserve_dynamic_shared(kernel)
        for name in names:
            bundling.label(frame.variables[name], name, is_argument=True)
        if statements.run(frame, node.body):
            builder.add(Jump(None))
        limits.check_body(kernel.body)
        frame.outside.finish()
        return kernel
    return None


def _argument(frame: Frame, kernel: KernelIR, tree: Node) -> Any:
    if isinstance(tree, int):
        return _parameter(frame, kernel, tree)
    items = tuple(_argument(frame, kernel, each) for each in tree.items)
    if issubclass(tree.kind, tuple):
        return frame.outside.dialect.passed(tuple.__new__(tree.kind, items))
    return Record(tree.kind, tree.fields, items, extras=tree.extras)


def _parameter(frame: Frame, kernel: KernelIR, index: int) -> Any:
    spec = kernel.signature.arguments[index]
    element = spec.element if isinstance(spec, ListSpec) else spec
    for dtype in _fields(element.dtype) if isinstance(element, ArraySpec | ScalarSpec) else ():
        stored_dtype(dtype, f"the argument `{kernel.names[index]}`")
    if isinstance(spec, ArraySpec) and spec.is_pointer:
        value = Value(pointer_type(spec.dtype, frozenset([index])))
        value.factor = VECTOR_BYTES if spec.aligned else 1
        kernel.add_parameter(value, PointerParameter(index, has_bounds=kernel.options.checked))
    elif isinstance(spec, ArraySpec):
        value = Value(ArrayType(spec, frozenset([index])))
        kernel.add_parameter(value, ArrayParameter(index))
    elif isinstance(spec, ScalarSpec):
        value = Value(TileType(kernel.unsized_float if spec.is_unsized and spec.dtype.is_float else spec.dtype))
        value.sizing, value.factor = Sizing(spec.is_unsized), spec.factor
        value.bounds = Interval(0, int32.limits[1]) if spec.is_size else None
        kernel.add_parameter(value, ScalarParameter(index, value.dtype))
    elif isinstance(spec, ListSpec):
        value = Value(ListType(ArrayType(spec.element, frozenset([index]))))
        kernel.add_parameter(value, ListParameter(index))
    else:
        return frame.outside.imported(spec.value)
    value.name = "_".join(re.findall(r"\w+", kernel.names[index]))  # `pair[0]` is `pair_0`
    return as_declared(value) if isinstance(spec, ArraySpec) else value


def _name_extents(kernel: KernelIR) -> None:
    """Read each extent variable of the annotations from the first array that has it."""
    named: set[str] = set()
    for array in kernel.body.parameters:
        for axis, name in enumerate(array.spec.extents if isinstance(array.type, ArrayType) else ()):
            if isinstance(name, str) and name not in named:
                named.add(name)
                build(Extent(array, axis)).name = name
