"""`match`. It is a chain of `if`s, so a case that is decided at compile time costs nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import libcst as cst

from kt._core.errors import TileSyntaxError, TileTypeError
from kt.transpiler.frontend import (
    branches,
    classes,
    comparisons,
    expressions,
    limits,
    objects,
    operators,
    statements,
    targets,
)
from kt.transpiler.frontend.branches import Truth
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.frontend.syntax_index import identifier
from kt.transpiler.ir.core import Value
from kt.transpiler.ops.arguments import describe, is_tile

_MATCH_THEMSELVES = (bool, bytes, dict, float, int, list, str, tuple)  # as in `case int(n):`


def run_match(frame: Frame, node: cst.Match) -> bool:
    return _run_cases(frame, expressions.evaluate(frame, node.subject), node.cases, 0)


def _run_cases(frame: Frame, subject: Any, cases: Sequence[cst.MatchCase], first: int) -> bool:
    for position in range(first, len(cases)):
        case, matcher = cases[position], _Matcher(frame)
        test = matcher.matches(case.pattern, subject)
        if case.guard is not None:
            guard = functools.partial(_guard, frame, case.guard, matcher.captured)
            test = branches.short_circuit(frame, test, guard, decisive=False)
        if test is not False:
            body = functools.partial(_run_body, frame, case, matcher.captured)
            others = functools.partial(_run_cases, frame, subject, cases, position + 1)
            return branches.branch(frame, case, test, body, others)
    return True


def _guard(frame: Frame, guard: cst.BaseExpression, captured: dict[str, Any]) -> Truth:
    """The captured names stay assigned even if the guard fails."""
    for name, item in captured.items():
        targets.bind_inline(frame, name, item)
    return expressions.condition(frame, guard)


def _run_body(frame: Frame, case: cst.MatchCase, captured: dict[str, Any]) -> bool:
    reassigned = frame.parsed.outline.assigned(case.guard) if case.guard else {}
    for name, item in captured.items():
        if name not in reassigned:
            frame.bind(name, item)
    return statements.run(frame, case.body)


class _Matcher:
    """The parts of a pattern that are tested at run time are all tested, without a branch."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self.captured: dict[str, Any] = {}

    def matches(self, pattern: cst.CSTNode, item: Any) -> Truth:
        with expressions.located(self._frame, pattern):
            limits.step()
            self._frame.focus(pattern)
            match pattern:
                case cst.MatchValue() | cst.MatchSingleton():
                    return self._value(pattern, item)
                case cst.MatchAs() | cst.MatchStar():
                    self.captured |= {identifier(pattern.name): item} if pattern.name else {}
                    inner = getattr(pattern, "pattern", None)
                    return inner is None or self.matches(inner, item)
                case cst.MatchOr():
                    return self._alternatives(pattern, item)
                case cst.MatchList() | cst.MatchTuple():
                    return self._sequence([getattr(each, "value", each) for each in pattern.patterns], item)
                case cst.MatchClass():
                    return self._instance(pattern, item)
            raise TileSyntaxError("a pattern in a kernel cannot be a mapping", help="test the dict in a guard")

    def _all(self, pairs: Iterable[tuple[cst.CSTNode, Any]]) -> Truth:
        tests = []
        for pattern, item in pairs:
            tests.append(self.matches(pattern, item))
            if tests[-1] is False:
                break
        return comparisons.all_of(tests)

    def _value(self, pattern: cst.MatchValue | cst.MatchSingleton, item: Any) -> Truth:
        wanted = expressions.evaluate(self._frame, pattern.value)
        if isinstance(pattern, cst.MatchSingleton):
            if not isinstance(item, Value):
                return item is wanted
            if wanted is None or not (is_tile(item) and item.dtype.is_bool):
                return False
        self._frame.focus(pattern)
        return comparisons.condition(self._frame, operators.operate(self._frame, "Equal", item, wanted))

    def _alternatives(self, pattern: cst.MatchOr, item: Any) -> Truth:
        tests: list[Truth] = []
        for each in pattern.patterns:
            matcher = _Matcher(self._frame)
            if (test := matcher.matches(each.pattern, item)) is False:
                continue
            if tests and matcher.captured:
                raise TileTypeError(
                    "alternatives that are told apart at run time cannot capture a name",
                    help="give each a `case` of its own",
                )
            tests.append(test)
            self.captured |= matcher.captured
            if test is True:
                break
        return comparisons.any_of(tests)

    def _sequence(self, patterns: list[cst.CSTNode], item: Any) -> Truth:
        if not isinstance(item, tuple):
            own = classes.python_class(item)
            if issubclass(own, Sequence) and not issubclass(own, str | bytes | bytearray):
                raise TileTypeError(f"only a tuple can be unpacked, but this is {describe(item)}")
            return False
        parts = targets.shared_out(item, [isinstance(each, cst.MatchStar) for each in patterns])
        return parts is not None and self._all(zip(patterns, parts, strict=True))

    def _instance(self, pattern: cst.MatchClass, item: Any) -> Truth:
        frame = self._frame
        kind = expressions.evaluate(frame, pattern.cls)
        if not isinstance(kind, type):
            raise TileTypeError(f"this pattern needs a class, but got {describe(kind)}", help="drop the brackets")
        if not classes.is_instance(frame.outside, item, kind):
            return False
        positional = [each.value for each in pattern.patterns]
        if kind in _MATCH_THEMSELVES and len(positional) == 1 and not pattern.kwds:
            return self.matches(positional[0], item)
        names = objects.attribute(frame, kind, "__match_args__") if positional else ()
        if len(positional) > len(names):
            raise TileTypeError(f"`{kind.__name__}` takes {len(names)} positional patterns, but has {len(positional)}")
        parts = [
            *zip(positional, names, strict=False),
            *((each.pattern, identifier(each.key)) for each in pattern.kwds),
        ]
        return self._all((part, objects.attribute(frame, item, name)) for part, name in parts)
