"""The way into the front end: from a Python function and a signature to a kernel."""

from __future__ import annotations

import re
from types import FunctionType
from typing import Any

import libcst as cst

from kt._abi import (
    ArrayParameter,
    ArraySpec,
    ListParameter,
    ListSpec,
    Node,
    Options,
    Reads,
    ScalarParameter,
    ScalarSpec,
    Signature,
)
from kt._errors import TileSyntaxError, TileTypeError
from kt.transpiler.frontend import limits, statements
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.outside import Outside
from kt.transpiler.frontend.parse import parse
from kt.transpiler.frontend.records import Record
from kt.transpiler.ir.builder import Builder, build
from kt.transpiler.ir.control import Jump
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ir.types import ArrayType, TileType
from kt.transpiler.ops.arrays import Extent
from kt.transpiler.ops.lists import ListType
from kt.transpiler.simt.owned import as_declared


def translate(function: FunctionType, signature: Signature, options: Options, reads: Reads) -> Kernel:
    parsed, code = parse(function), function.__code__
    node = parsed.node
    if isinstance(node, cst.Lambda):
        raise TileSyntaxError("a kernel cannot be a lambda", parsed.locate(node), help="write it with `def`")
    frame = Frame(function, parsed, Outside(reads))
    if node.returns and not _is_none(node.returns.annotation):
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
    kernel = Kernel(
        function.__name__, frame.locate(node.name), parsed.doc, signature.names or names, signature, options
    )
    builder = Builder(kernel)
    with builder.activated():
        for name, tree in zip(names, signature.nodes, strict=True):
            frame.bind(name, _argument(frame, kernel, tree))
        _name_extents(kernel)
        if statements.run(frame, node.body):
            builder.add(Jump(None))
    limits.check_body(kernel.body)
    return kernel


def _is_none(annotation: cst.BaseExpression) -> bool:
    return isinstance(annotation, cst.Name | cst.SimpleString) and annotation.value.strip("'\"") == "None"


def _argument(frame: Frame, kernel: Kernel, tree: Node) -> Any:
    if isinstance(tree, int):
        return _parameter(frame, kernel, tree)
    items = tuple(_argument(frame, kernel, each) for each in tree.items)
    if issubclass(tree.kind, tuple):
        return tuple.__new__(tree.kind, items)
    return Record(tree.kind, tree.fields, items, extras=tree.extras)


def _parameter(frame: Frame, kernel: Kernel, index: int) -> Any:
    spec = kernel.signature.arguments[index]
    if isinstance(spec, ArraySpec):
        value = Value(ArrayType(spec, frozenset([index])))
        kernel.add_parameter(value, ArrayParameter(index))
    elif isinstance(spec, ScalarSpec):
        value = Value(TileType(spec.dtype))
        kernel.add_parameter(value, ScalarParameter(index, spec.dtype))
    elif isinstance(spec, ListSpec):
        value = Value(ListType(ArrayType(spec.element, frozenset([index]))))
        kernel.add_parameter(value, ListParameter(index))
    else:
        return frame.outside.imported(spec.value)
    value.name = "_".join(re.findall(r"\w+", kernel.names[index]))  # `pair[0]` is `pair_0`
    return as_declared(value) if isinstance(spec, ArraySpec) else value


def _name_extents(kernel: Kernel) -> None:
    """Read each extent variable of the annotations from the first array that has it."""
    named: set[str] = set()
    for array in kernel.body.parameters:
        for axis, name in enumerate(array.spec.extents if isinstance(array.type, ArrayType) else ()):
            if isinstance(name, str) and name not in named:
                named.add(name)
                build(Extent(array, axis)).name = name
