"""The way into the front end: from a Python function and a signature to a kernel."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import libcst as cst

from kt._abi import ArrayParameter, ArraySpec, Options, Reads, ScalarParameter, ScalarSpec, Signature
from kt._errors import TileTypeError
from kt.transpiler.frontend import statements
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.parse import parse
from kt.transpiler.ir.builder import Builder, build
from kt.transpiler.ir.control import Jump
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ir.types import ArrayType, TileType
from kt.transpiler.ops.arrays import Extent


def translate(function: FunctionType, signature: Signature, options: Options, reads: Reads) -> Kernel:
    parsed, code = parse(function), function.__code__
    node = parsed.node
    frame = Frame(function, parsed, reads)
    if node.returns and not _is_none(node.returns.annotation):
        raise TileTypeError(
            "a kernel returns nothing, so its return annotation can only be `None`",
            frame.locate(node.returns.annotation),
            help="store results to an array",
        )
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if len(names) != len(signature.arguments):
        raise TileTypeError(
            f"`{code.co_name}` must name each of the kernel's parameters, with no `*args` or `**kwargs`",
            frame.locate(node.name),
            help="if it wraps the real kernel, put @kt.transpile directly on that",
        )
    kernel = Kernel(function.__name__, frame.locate(node.name), node.get_docstring() or "", names, signature, options)
    builder = Builder(kernel)
    with builder.activated():
        for index, name in enumerate(names):
            frame.bind(name, _parameter(frame, kernel, index))
        _name_extents(kernel)
        if statements.run(frame, node.body):
            builder.add(Jump(None))
    return kernel


def _is_none(annotation: cst.BaseExpression) -> bool:
    return isinstance(annotation, cst.Name | cst.SimpleString) and annotation.value.strip("'\"") == "None"


def _parameter(frame: Frame, kernel: Kernel, index: int) -> Any:
    spec = kernel.signature.arguments[index]
    if isinstance(spec, ArraySpec):
        value = Value(ArrayType(spec, frozenset([index])))
        kernel.add_parameter(value, ArrayParameter(index))
    elif isinstance(spec, ScalarSpec):
        value = Value(TileType(spec.dtype))
        kernel.add_parameter(value, ScalarParameter(index, spec.dtype))
    else:
        return frame.imported(spec.value)
    return value


def _name_extents(kernel: Kernel) -> None:
    """Read each extent variable of the annotations from the first array that has it."""
    named: set[str] = set()
    for array in kernel.body.parameters:
        for axis, name in enumerate(array.spec.extents if isinstance(array.type, ArrayType) else ()):
            if isinstance(name, str) and name not in named:
                named.add(name)
                build(Extent(array, axis)).name = name
