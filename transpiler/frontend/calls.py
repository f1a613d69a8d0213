"""Calls: of the language's functions, of dtypes, and of the user's helpers, which are inlined."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from kt._dtypes import as_dtype
from kt._errors import TileRecursionError, TileTypeError
from kt.transpiler.frontend import merging, statements
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.merging import Exit, Unusable
from kt.transpiler.frontend.operators import Keywords
from kt.transpiler.frontend.parse import parse
from kt.transpiler.frontend.python_builtins import PYTHON_BUILTINS
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.control import Call, Jump, Region, Scope
from kt.transpiler.ir.core import Block, Expression, Value, next_serial
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.casts import cast, is_python_float
from kt.transpiler.ops.registry import BUILTINS

MAX_CALL_DEPTH = 1000


@dataclass(frozen=True)
class Method:
    function: Callable[..., Any]
    owner: Any


def call(frame: Frame, function: Any, positional: list[Any], keywords: dict[str, Any]) -> Any:
    if isinstance(function, Method):
        return _call_builtin(function.function, [function.owner, *positional], keywords)
    if isinstance(function, Hashable) and not isinstance(function, tuple):
        if function in BUILTINS:
            return _call_builtin(function, positional, keywords)
        if function in PYTHON_BUILTINS:
            return _call_builtin(PYTHON_BUILTINS[function], positional, keywords)
    if not isinstance(function, str) and (dtype := as_dtype(function)):
        if keywords or len(positional) != 1:
            raise TileTypeError(f"`{dtype}` takes one argument, the value to cast")
        return cast(arguments.operand(positional[0], "the value to cast"), dtype)
    if isinstance(function, FunctionType):
        return _inline(frame, function, _bind(frame, function, positional, keywords))
    name = getattr(function, "__name__", None)
    raise TileTypeError(
        f"a kernel cannot call {f'`{name}`' if name else describe(function)}",
        help="it can call kt's functions, and plain Python functions that are written in the same language",
    )


def _call_builtin(function: Callable[..., Any], positional: list[Any], keywords: dict[str, Any]) -> Any:
    try:
        return function(*positional, **keywords)
    except TypeError:
        _match(function.__name__.strip("_"), inspect.signature(function), positional, keywords)
        raise


def _match(name: str, signature: inspect.Signature, positional: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(signature.bind(*positional, **keywords).arguments)
    except TypeError as error:
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        raise TileTypeError(
            f"in the call of `{name}`: {error}", help=f"it is {name}{inspect.Signature(bare)}"
        ) from None


def _bind(frame: Frame, function: FunctionType, positional: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    signature = inspect.signature(function, follow_wrapped=False)
    given = _match(function.__name__, signature, positional, keywords)
    bound: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            bound[name] = Keywords(given.get(name, {}))
        elif parameter.kind is parameter.VAR_POSITIONAL:
            bound[name] = given.get(name, ())
        else:
            bound[name] = given[name] if name in given else frame.imported(frame.reads.default(function, name))
    return bound


def _inline(caller: Frame, function: FunctionType, bound: dict[str, Any]) -> Any:
    active = builder()
    if caller.depth >= MAX_CALL_DEPTH:
        raise TileRecursionError(
            f"calls nest more than {MAX_CALL_DEPTH} deep, in `{function.__name__}`",
            help="helpers are inlined, so a recursion must end on a condition that is known at compile time",
        )
    location, statement = active.location, active.statement
    frame = Frame(function, parse(function), caller.reads, location, statement, caller.depth + 1)
    for name, item in bound.items():
        frame.bind(name, item)

    visible_below, body = next_serial(), Block()
    with active.inside(body):
        if statements.run(frame, frame.parsed.node.body):
            frame.returns.append(Exit({"": None}))
    active.location, active.statement = location, statement
    statement.used |= bool(body.ops)

    results = [exit.carries[""] for exit in frame.returns]
    if not results:
        raise TileTypeError(f"`{function.__name__}` never returns")
    name, doc = function.__code__.co_name, frame.parsed.node.get_docstring() or ""
    parameters = {item: name for name, item in bound.items() if isinstance(item, Value)}
    if _computes_scalars(body, results):
        region: Region = Call(name, doc, (), body)
    elif len(results) == 1 and frame.returns[0].block is body:
        active.block.ops += body.ops
        return results[0]
    else:
        region = Scope(name, body)
    result = merging.join(active.add(region), frame.returns, visible_below)[""]
    if isinstance(result, Unusable):
        raise TileTypeError(f"the result of `{name}` {result.reason.replace(' to here', '')}", help=result.help)
    if isinstance(region, Call):
        _close(region, parameters)
    return result


def _computes_scalars(body: Block, results: list[Any]) -> bool:
    """Whether a helper can stay a function of its own, and does enough to deserve it."""
    ops = list(body.walk())
    values = [*body.defined(), *body.captured(), *(v for result in results for v in _values_in(result))]
    return (
        all(isinstance(op, Expression | Region | Jump) for op in ops)
        and all(isinstance(value.type, TileType) and not value.shape for value in values)
        and any(not (isinstance(op, Expression) and op.is_trivial) for op in ops)
        and not any(is_python_float(value) for result in results for value in _values_in(result))
    )


def _values_in(item: Any) -> list[Value]:
    if isinstance(item, tuple):
        return [value for each in item for value in _values_in(each)]
    return [item] if isinstance(item, Value) else []


def _close(call: Call, names: dict[Value, str]) -> None:
    """Turn what the body captures into its parameters."""
    order = list(names)
    call.arguments = tuple(sorted(call.body.captured(), key=lambda v: order.index(v) if v in names else len(order)))
    call.body.parameters = [Value(value.type, names.get(value, value.name)) for value in call.arguments]
    call.body.replace_uses(dict(zip(call.arguments, call.body.parameters, strict=True)))
