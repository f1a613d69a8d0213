"""Reads of the Python world, each with a test that tells whether its answer has changed."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from kt._cache.fingerprints import ABSENT
from kt._core.contents import as_buffer, members_of
from kt.runtime.launch.codegen import GuardBuilder

Test = tuple[str, tuple[object, ...]]  # an expression that turns true when an answer changes, and its operands


class Reader:
    """Makes each kind of read, and passes it to `_record`."""

    def __init__(self) -> None:
        self._tests: list[Test] = []

    def _record(self, kind: str, owner: object, key: object, value: object, test: Test) -> None:
        raise NotImplementedError

    def variable(self, owner: FunctionType, name: str) -> Any:
        if name in owner.__code__.co_freevars:
            assert owner.__closure__ is not None
            cell = owner.__closure__[owner.__code__.co_freevars.index(name)]
            value = _in_cell(cell)
            test: Test = ("{}.cell_contents is not {}", (cell, value))
            if value is ABSENT:
                test = ("{}({}) is not ABSENT", (_in_cell, cell))
        else:
            value = owner.__globals__.get(name, ABSENT)
            test = ("{}.get({}, ABSENT) is not {}", (owner.__globals__, name, value))
            if value is ABSENT:
                builtins = owner.__builtins__  # type: ignore[attr-defined, unused-ignore]
                value = builtins.get(name, ABSENT)
                if getattr(value, "__module__", None) != "builtins":  # the program put it there, and may again
                    test = ("{0}.get({1}, {2}.get({1}, ABSENT)) is not {3}", (owner.__globals__, name, builtins, value))
        self._record("variable", owner, name, value, test)
        if value is ABSENT:
            raise LookupError(name)
        return value

    def default(self, owner: FunctionType, name: str) -> Any:
        value = _default(owner, name)
        test: Test = ("{}({}, {}) is not {}", (_default, owner, name, value))
        if name in owner.__code__.co_varnames[: owner.__code__.co_argcount]:
            test = ("{}.__defaults__ is not {}", (owner, owner.__defaults__))
        self._record("default", owner, name, value, test)
        if value is ABSENT:
            raise LookupError(name)
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name, ABSENT)
        if name == "__len__" and value is not ABSENT and not isinstance(owner, type):
            self._record("attribute", owner, name, len(owner), ("len({}) != {}", (owner, len(owner))))
            return value
        test: Test = ("getattr({0}, {1}, ABSENT) is not {2}", (owner, name, value))
        if isinstance(value, MethodType | BuiltinFunctionType):  # made anew each time
            test = ("getattr({}, {}, ABSENT) != {}", (owner, name, value))
        elif _is_numeric(value) and not isinstance(owner, ModuleType):  # as an array's shape is
            test = (test[0] + " and {3}(getattr({0}, {1}), {2})", (*test[1], _differ))
        self._record("attribute", owner, name, value, test)
        return getattr(owner, name) if value is ABSENT else value

    def item(self, owner: Any, key: Any) -> Any:
        value = _item(owner, key)
        self._record("item", owner, key, value, ("{}({}, {}) is not {}", (_item, owner, key, value)))
        return owner[key] if value is ABSENT else value

    def entry(self, owner: Any, name: str) -> Any:
        value = vars(owner).get(name, ABSENT)
        self._record("entry", owner, name, value, ("{}.__dict__.get({}, ABSENT) is not {}", (owner, name, value)))
        if value is ABSENT:
            raise LookupError(name)
        return value

    def names(self, owner: Any, _: None = None) -> tuple[str, ...]:
        names = tuple(vars(owner))
        self._record("names", owner, None, names, ("tuple({}.__dict__) != {}", (owner, names)))
        return names

    def members(self, owner: Any, _: None = None) -> tuple[Any, ...]:
        members = members_of(owner)
        test: Test = ("{}({}({}), {})", (_are_others, members_of, owner, members))
        if type(owner) in (list, set):
            test = ("{}({}, {})", (_are_others, owner, members))
        self._record("members", owner, None, members, test)
        return members

    def contents(self, owner: Any, _: None = None) -> None:
        if (buffer := as_buffer(owner)) is None:
            raise LookupError("contents")
        value = buffer.read(owner)
        self._record("contents", owner, None, value, ("{}({}) != {}", (buffer.read, owner, value)))

    def require_unchanged(self, builder: GuardBuilder) -> None:
        """Add tests that fail, or raise, if an answer may have changed."""
        builder.namespace["ABSENT"] = ABSENT
        for template, operands in self._tests:
            builder.require(f"not ({template})", *operands)

    def compile(self) -> Callable[[], bool]:
        builder = GuardBuilder()
        self.require_unchanged(builder)
        holds = " and ".join(builder.tests) or "True"
        return builder.define(f"def changed():\n try:\n  return not ({holds})\n except Exception:\n  return True")


class Watch(Reader):
    """Implements `kt._core.abi.Watch`."""

    def __init__(self) -> None:
        super().__init__()
        self.log: dict[tuple[str, int, object], tuple[object, object]] = {}  # each read's owner and answer, in order

    @property
    def count(self) -> int:
        return len(self.log)

    def _record(self, kind: str, owner: object, key: object, value: object, test: Test) -> None:
        if (kind, id(owner), key) not in self.log:
            self.log[kind, id(owner), key] = owner, value
            self._tests.append(test)


def _in_cell(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _item(owner: Any, key: object) -> object:
    try:
        return owner[key]
    except LookupError:
        return ABSENT


def _default(function: FunctionType, name: str) -> object:
    code = function.__code__
    positional = zip(
        reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
    )
    return {**dict(positional), **(function.__kwdefaults__ or {})}.get(name, ABSENT)


def _is_numeric(value: object) -> bool:
    return all(type(each) is int for each in value) if isinstance(value, tuple) else type(value) in (int, float)


def _differ(new: Any, old: Any) -> bool:
    """Compare with a number or a tuple of integers. A zero has a sign, and 1 is not 1.0."""
    if type(new) is not type(old):
        return True
    return new.hex() != old.hex() if type(old) is float else new != old or not _is_numeric(new)


def _are_others(new: Any, old: tuple[object, ...]) -> bool:
    return len(new) != len(old) or any(map(operator.is_not, new, old))
