"""Which programs have one right answer, and how far a float result may lie from CPython's.

A program is run once more on numbers that watch what happens to them. This run gives no expected value. It only
discards the program, or bounds the effect of the two liberties that any compiler has: fusing a product with a sum, and
a math library that differs in its last bits.
"""

from __future__ import annotations

import ast
import builtins
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

MAX_RELATIVE_ERROR = 1e-12  # far below float32's 6e-8
LIBRARY_ULPS = 4  # CUDA's float64 functions are within 2 of the truth, and glibc's within 2
MAX_ITERATIONS = 500

_ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}
_FUNCTIONS = "sin cos atan tanh exp expm1 log log2 log1p sqrt hypot pow"


class Discarded(Exception):
    pass


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Discarded(reason)


@dataclass(frozen=True, eq=False)
class Number:
    value: Any
    sized: bool = False  # it comes from an array's element or an annotation
    bits: int = 0  # of an integer: the most that it, or any integer that it was computed from, needed
    error: float = 0.0  # of a float

    def __post_init__(self) -> None:
        require(isinstance(self.value, int | float), "a complex result")
        if isinstance(self.value, int):
            object.__setattr__(self, "bits", max(self.bits, max(self.value, ~int(self.value)).bit_length() + 1))
            require(self.bits <= 64, "an integer exceeds int64")
        elif self.error:
            require(self.error <= MAX_RELATIVE_ERROR * abs(self.value), "ill-conditioned")

    @property
    def is_float(self) -> bool:
        return isinstance(self.value, float)

    def alone(self) -> Any:
        """The value, where no int64 is there to meet."""
        require(self.is_float or self.sized or self.bits <= 32, "an unsized integer passes int32 and meets no int64")
        return self.value

    def as_float(self) -> Number:
        require(self.bits <= 54, "an integer has more digits than a float")
        return Number(float(self.alone()), self.sized, error=self.error)

    def __bool__(self) -> bool:
        return bool(self.alone())

    def __index__(self) -> int:
        return operator.index(self.alone())

    def __divmod__(self, other: Any) -> tuple[Number, Number]:
        return _arithmetic(operator.floordiv, self, other), _arithmetic(operator.mod, self, other)

    def __neg__(self) -> Number:
        return replace(self, value=-self.value)

    def __invert__(self) -> Number:
        return replace(self, value=~self.value)

    def __abs__(self) -> Number:
        return replace(self, value=abs(self.value))


def number(item: Any) -> Number:
    return item if isinstance(item, Number) else Number(item)


def _of_floats(function: Callable[..., Any], *items: Any, ulps: int = 0) -> Number:
    """Apply a function, and see how far the operands' errors can move its result."""
    operands = [number(item).as_float() for item in items]
    values = [each.value for each in operands]
    result, sized = function(*values), any(each.sized for each in operands)
    require(isinstance(result, int | float), "a complex result")
    require(math.isfinite(result) or not all(map(math.isfinite, values)), "a float overflows")
    ends = [(each.value - each.error, each.value + each.error) if each.error else (each.value,) for each in operands]
    others = [function(*corner) for corner in itertools.product(*ends)]
    if isinstance(result, int) or not math.isfinite(result):
        require(all(repr(other) == repr(result) for other in others), "ill-conditioned")
        return Number(result, sized)
    ulps = max(ulps, any(each.error for each in operands))
    spread = max(abs(other - result) for other in others)
    return Number(result, sized, error=spread + (2 * ulps * math.ulp(result) if result else 0.0))


def _is_rounded_product(x: Number, y: Number) -> bool:
    product = float(x.value) * float(y.value)
    return math.isfinite(product) and Fraction(x.value) * Fraction(y.value) != product


def _arithmetic(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Number:
    x, y = number(left), number(right)
    if function is operator.pow and (x.is_float or y.is_float or y.value < 0):
        return _of_floats(function, x, y, ulps=LIBRARY_ULPS)
    if x.is_float or y.is_float or function is operator.truediv:
        return _of_floats(function, x, y, ulps=function is operator.mul and _is_rounded_product(x, y))
    if function in (operator.pow, operator.lshift, operator.rshift):
        require(y.alone() < 64, "a count exceeds int64's width")
    return Number(function(x.value, y.value), x.sized or y.sized, max(x.bits, y.bits))


def _compare(function: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
    x, y = number(left), number(right)
    if x.is_float or y.is_float:
        x, y = x.as_float(), y.as_float()
        require(not (x.error or y.error) or not abs(x.value - y.value) <= x.error + y.error, "ill-conditioned")
    return function(x.value, y.value) if x.sized or y.sized else function(x.alone(), y.alone())


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    _function = getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", lambda x, y, f=_function: _arithmetic(f, x, y))
    setattr(Number, f"__r{_name}__", lambda y, x, f=_function: _arithmetic(f, x, y))
for _name in "lt le gt ge eq ne".split():
    _function = getattr(operator, _name)
    setattr(Number, f"__{_name}__", lambda x, y, f=_function: _compare(f, x, y))


def _extreme(function: Callable[..., Any]) -> Callable[..., Number]:
    def choose(*items: Any) -> Number:
        operands = list(map(number, items))
        if any(each.is_float for each in operands):
            return _of_floats(function, *operands)
        value = function(each.value for each in operands)
        return Number(value, any(each.sized for each in operands), max(each.bits for each in operands))

    return choose


def _to_integer(function: Callable[[Any], int]) -> Callable[[Any], Number]:
    def convert(item: Any) -> Number:
        x = number(item)
        return _of_floats(function, x) if x.is_float else replace(x, value=int(x.value))

    return convert


def _sum(items: Iterable[Any]) -> Number:
    """From Python 3.12 on, `sum` compensates for the rounding of floats."""
    total = Number(0)
    for item in items:
        is_float = total.is_float or number(item).is_float
        total = _of_floats(operator.add, total, item, ulps=1) if is_float else _arithmetic(operator.add, total, item)
    return total


def _library(function: Callable[..., float]) -> Callable[..., Number]:
    return lambda *items: _of_floats(function, *items, ulps=LIBRARY_ULPS)


def _sized(item: Any) -> Number:
    return replace(number(item), sized=True)


class Array:
    def __init__(self, values: Iterable[Any]) -> None:
        self.items = [Number(value, sized=True) for value in values]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Number:
        return self.items[index]

    def __setitem__(self, index: Any, item: Any) -> None:
        require(self.items[index].is_float or not number(item).is_float, "a float is stored as an integer")
        self.items[index] = _sized(number(item).as_float() if self.items[index].is_float else item)


class _Watch(ast.NodeTransformer):
    """Makes a `Number` of each literal, notes which values an annotation gives a dtype, and counts loops' trips."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return _call("number", node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        assert node.value is not None
        return ast.Assign([node.target], _annotated(self.visit(node.value), node.annotation))

    def visit_While(self, node: ast.While | ast.For) -> ast.stmt:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(_call("count_trip")))
        return node

    visit_For = visit_While

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        self.generic_visit(node)
        for each in node.args.args:
            value = _annotated(ast.Name(each.arg, ast.Load()), each.annotation)
            node.body.insert(0, ast.Assign([ast.Name(each.arg, ast.Store())], value))
            each.annotation = None
        for exit in ast.walk(node):
            if isinstance(exit, ast.Return) and exit.value:
                exit.value = _annotated(exit.value, node.returns)
        node.returns = None
        return node


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _annotated(value: ast.expr, annotation: ast.expr | None) -> ast.expr:
    return _call("sized", value) if isinstance(annotation, ast.Attribute) else value


def _range(*bounds: Any) -> Iterator[Number]:
    return map(Number, builtins.range(*bounds))


def watched(source: str) -> Callable[..., None]:
    """Return the function `program` of a text, for arguments that are each a `Number` or an `Array`."""
    trips = itertools.count()
    names: dict[str, Any] = {
        "number": number,
        "sized": _sized,
        "count_trip": lambda: require(next(trips) < MAX_ITERATIONS, "it runs too long"),
        "range": _range,
        "len": lambda array: Number(len(array)),
        "min": _extreme(min),
        "max": _extreme(max),
        "sum": _sum,
        "int": _to_integer(int),
        "round": _to_integer(round),
        "float": lambda item: number(item).as_float(),
        "math": SimpleNamespace(
            pi=Number(math.pi),
            isnan=lambda item: math.isnan(number(item).as_float().value),
            **{name: _to_integer(function) for name, function in _ROUNDINGS.items()},
            **{name: _library(getattr(math, name)) for name in _FUNCTIONS.split()},
        ),
    }
    exec(compile(ast.fix_missing_locations(_Watch().visit(ast.parse(source))), "<watched>", "exec"), names)
    return names["program"]
