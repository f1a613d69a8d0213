"""The user's function of scalars, for an operation that calls it from C++, where it is a lambda.

Branches become selections, which is sound since no expression can fail or has an effect.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType
from kt._core.errors import TileSyntaxError, TileTypeError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import Call, If, Jump, Region, Scope
from kt.transpiler.ir.core import Block, Expression, Value
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import arguments
from kt.transpiler.ops.bounds import RequireInside
from kt.transpiler.ops.casts import apply, implicit_cast
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.logic import bitwise_and, bitwise_not, where
from kt.transpiler.ops.shapes import broadcast, common_shape
from kt.transpiler.ops.views import View

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True, eq=False)
class Traced:
    """The operation that holds it has an operand for each of the `captured` values."""

    name: str
    parameters: tuple[Value, ...]
    captured: tuple[Value, ...]
    ops: tuple[Expression, ...]
    results: tuple[Value, ...]

    def __str__(self) -> str:
        return self.name

    def define(self, out: Emitter, captured: Sequence[Value]) -> cpp.Expr:
        """Write the lambda, and return its name."""
        name, body = out.names.local(self.name), list[cpp.Node]()
        spelt = {inner: out.scalar(outer) for inner, outer in zip(self.captured, captured, strict=True)}
        uses = Counter([*self.results, *(value for op in self.ops for value in op.operands())])
        with out.into(body):
            for value in self.parameters:
                spelt[value] = cpp.Expr(out.names.local(value.name or "x", from_user=True) if uses[value] else "")
            for op in self.ops:
                inputs = [spelt[value] for value in op.operands()]
                spelt[op.result] = op.function.to_cpp(out, op, *inputs) if isinstance(op, Elementwise) else inputs[0]
                if op.result.name or uses[op.result] > 1:
                    variable = out.names.local(op.result.name or op.name_hint(), from_user=bool(op.result.name))
                    body.append(cpp.Line(f"const {out.type(op.result.dtype)} {variable} = {spelt[op.result]};"))
                    spelt[op.result] = cpp.Expr(variable)
        parameters = ", ".join(f"{out.type(value.dtype)} {spelt[value]}".rstrip() for value in self.parameters)
        header, result = f"const auto {name} = [&]({parameters})", together([spelt[value] for value in self.results])
        if body:
            out.nodes.append(cpp.Compound(header, [*body, cpp.Line(f"return {result};")], out.trace, footer=";"))
        else:
            out.statement(f"{header} {{ return {result}; }}")
        return cpp.Expr(name)


def together(items: Sequence[cpp.Expr]) -> cpp.Expr:
    return items[0] if len(items) == 1 else cpp.call("kt::tuple", *items)


def trace(name: str, function: Callable[..., Any], inputs: Sequence[DType], outputs: Sequence[DType]) -> Traced:
    """Trace a function of two elements, each made of scalars with the dtypes `inputs`."""
    active, body, flat = builder(), Block(), Block()
    parameters = tuple(Value(TileType(dtype)) for dtype in (*inputs, *inputs))
    with active.inside(body):
        results = _checked(function(*parameters), outputs)
    for position, value in enumerate(parameters):
        side, place = divmod(position, len(inputs))
        value.name = value.name or "ab"[side] + str(place) * (len(inputs) > 1)
    flattener = _Flattener()
    with active.inside(flat):
        flattener.visit(body, [])
    results = tuple(flattener.values.get(value, value) for value in results)

    needed, inner, ops = set(results), set(parameters), list[Expression]()
    for op in reversed(flat.ops):
        needed.update(op.operands() if op.result in needed else ())
    for op in flat.ops:
        if inner.isdisjoint(op.operands()):  # it is the same at every call, so the kernel computes it once
            active.block.ops.append(op)
        elif not isinstance(op, Elementwise | View) or op.result.is_distributed:
            raise TileTypeError("the function of a scan or a reduction can compute only with scalars", op.location)
        else:
            inner.add(op.result)
            ops += [op] if op.result in needed else []
    used = (*(value for op in ops for value in op.operands()), *results)
    return Traced(name, parameters, tuple(dict.fromkeys(v for v in used if v not in inner)), tuple(ops), results)


def mapped(function: Callable[..., Any], tiles: Sequence[Value]) -> Any:
    """Apply a function of scalars to each element of some tiles, which broadcast together."""
    active, body, flat, flattener = builder(), Block(), Block(), _Flattener()
    parameters = [Value(TileType(tile.dtype)) for tile in tiles]
    with active.inside(body):
        result = function(*parameters)
        scalars = [arguments.tile(each, "each result") for each in (result if isinstance(result, tuple) else (result,))]
    with active.inside(flat):
        flattener.visit(body, [])
    whole, shape = dict(zip(parameters, tiles, strict=True)), common_shape(*tiles)
    for op in flat.ops:
        if whole.keys().isdisjoint(op.operands()):
            active.block.ops.append(op)
        elif isinstance(op, Elementwise) and not op.result.shape:
            inputs = (whole.get(value, value) for value in op.inputs)
            whole[op.result] = apply(op.function, op.dtype, *inputs, rounding=op.rounding, flush=bool(op.flush))
        else:
            raise TileTypeError("a function that is mapped over tiles can compute only with scalars", op.location)
    found = (flattener.values.get(value, value) for value in scalars)
    results = tuple(broadcast(whole.get(value, value), shape) for value in found)
    return results if isinstance(result, tuple) else results[0]


def _checked(result: Any, dtypes: Sequence[DType]) -> tuple[Value, ...]:
    items = result if isinstance(result, tuple) else (result,)
    if len(items) != len(dtypes):
        raise TileTypeError(f"the function must return a value for each of the {len(dtypes)} tiles, not {len(items)}")
    what = "the result of the function"
    return tuple(implicit_cast(arguments.scalar(v, what), dtype, what) for v, dtype in zip(items, dtypes, strict=True))


class _Flattener:
    """Copies expressions out of their regions. A region's result is that of the first jump whose tests all hold."""

    def __init__(self) -> None:
        self.values: dict[Value, Value] = {}
        self._jumps: defaultdict[Region | None, list[tuple[list[Value], list[Value]]]] = defaultdict(list)

    def _of(self, value: Value) -> Value:
        return self.values.get(value, value)

    def visit(self, block: Block, tests: list[Value]) -> None:
        for op in block.ops:
            if isinstance(op, Expression):
                builder().block.ops.append(op.clone(self.values))
            elif isinstance(op, Jump):
                self._jumps[op.target].append((tests, list(map(self._of, op.values))))
            elif isinstance(op, If | Call | Scope):
                self._visit_region(op, tests)
            elif not isinstance(op, RequireInside):  # the function also meets padding, where no index means anything
                raise TileSyntaxError(
                    "a function that is applied to elements cannot loop, reduce, print or access memory",
                    op.location,
                )

    def _visit_region(self, op: If | Call | Scope, tests: list[Value]) -> None:
        if isinstance(op, If):
            self.visit(op.then, [*tests, self._of(op.condition)])
            self.visit(op.otherwise, [*tests, bitwise_not(self._of(op.condition))])
        else:
            for parameter, argument in zip(op.body.parameters, getattr(op, "arguments", ()), strict=True):
                self.values[parameter] = self._of(argument)
            self.visit(op.body, tests)
        for position, result in enumerate(op.results):
            *earlier, (_, last) = self._jumps[op]
            chosen = last[position]
            for path, values in reversed(earlier):
                chosen = where(functools.reduce(bitwise_and, path[len(tests) :]), values[position], chosen)
            self.values[result] = chosen
