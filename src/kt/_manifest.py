"""The record of what a compilation read from the Python world: globals, cells, defaults, attributes and items.

Objects are numbered in the order in which they are met, starting with the kernel's function. A read names its owner
by that number, so another process can repeat the reads without the front end:

| Read | Finds | Fingerprint |
|---|---|---|
| `variable 0 config` | a module | `#1 module config` |
| `attribute 1 SCALE` | 2 | `int 0x2` |
| `variable 0 helper` | a function | `#2 function <digest of its code and text>` |

If every fingerprint is the same, the front end would take the same path and emit the same C++. The numbers are part
of the fingerprints, so two names for one object are never confused with two objects that look alike.
"""

from __future__ import annotations

import dataclasses
import enum
import os
import struct
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from kt._abi import ArraySpec, ConstantSpec, Group, Node, Signature
from kt._dtypes import StructDType, as_dtype
from kt.runtime.cache import digest
from kt.runtime.snippets import Snippet
from kt.transpiler import source

Read = tuple[str, int, Any]  # the kind of read, the number of its owner, and a name or an index

_ABSENT = object()
_SUBCLASSED: tuple[Any, ...] = (tuple, float, int, str)
_PLAIN = (type(None), type(...), bool, str, bytes, complex, range)


class Manifest:
    """Implements `kt._abi.Reads`, and remembers each answer."""

    def __init__(self, function: FunctionType, signature: Signature) -> None:
        self._function, self._signature = function, signature
        self._objects: list[object] = []
        self._numbers: dict[int, int] = {}
        self._descriptions: list[str] = []
        self._found: dict[Read, str] = {}
        self._first_answers: dict[Read, object] = {}
        self._inside_kt: dict[int, object] = {}  # by id: the answers that are not recorded
        self._answers: list[object] = []  # kept alive, so that no id is used twice
        self._tests: list[tuple[str, tuple[object, ...]]] = []  # expressions that turn true when an answer changes
        self.repeatable = True  # every owner was reached through this manifest
        self.changed: Callable[[], bool] = self._compile_and_check  # quick, and may raise a false alarm
        specs = [self._fingerprint(s.value) if isinstance(s, ConstantSpec) else repr(s) for s in signature.arguments]
        nodes = map(self._describe_node, signature.nodes)
        dtypes = [s.dtype for s in signature.arguments if isinstance(s, ArraySpec)]
        specs += [self._fingerprint(dtype.record) for dtype in dtypes if isinstance(dtype, StructDType)]
        self.root = digest(self._fingerprint(function), repr(signature.disjoint), *specs, *nodes)

    @property
    def reads(self) -> list[Read]:
        return list(self._found)

    def digest(self) -> str:
        return digest(self.root, *(f"{read!r} {found}" for read, found in self._found.items()))

    def functions(self) -> list[FunctionType]:
        """Return every function that was met, the kernel's included."""
        return [value for value in self._objects if isinstance(value, FunctionType)]

    def source_files(self) -> dict[str, str]:
        """Return the path of each file that a function came from, by its base name where that is unambiguous."""
        paths = {function.__code__.co_filename for function in self.functions()}
        names = [os.path.basename(path) for path in paths]
        return {name: path for name, path in zip(names, paths, strict=True) if names.count(name) == 1}

    def repeat(self, reads: Iterable[Read]) -> Manifest | None:
        """Return a new manifest that has made these reads, or None if they no longer make sense."""
        fresh = Manifest(self._function, self._signature)
        methods: dict[str, Callable[[Any, Any], object]] = {
            "variable": fresh.variable,
            "default": fresh.default,
            "attribute": fresh.attribute,
            "item": fresh.item,
        }
        for kind, number, key in reads:
            try:
                methods[kind](fresh._objects[number], key)
            except Exception:  # an owner of another type, or a property, can raise anything
                if (kind, number, key) not in fresh._found:
                    return None
        return fresh

    def still_holds(self) -> bool:
        """Return whether every read has the answer that it had, even if as another object."""
        if not self.changed():
            return True
        fresh = self.repeat(self._found) if self.repeatable else None
        if fresh is None or fresh.digest() != self.digest():
            return False
        self._tests, self.changed = fresh._tests, fresh._compile()
        return True

    # The reads

    def variable(self, owner: FunctionType, name: str) -> Any:
        if name in owner.__code__.co_freevars:
            assert owner.__closure__ is not None
            cell = owner.__closure__[owner.__code__.co_freevars.index(name)]
            value = _contents(cell)
            test = ("{}.cell_contents is not {}", (cell, value))
        else:
            value = owner.__globals__.get(name, _ABSENT)
            test = ("{}.get({}, ABSENT) is not {}", (owner.__globals__, name, value))  # type: ignore[assignment]
            if value is _ABSENT:
                value = owner.__builtins__.get(name, _ABSENT)  # type: ignore[attr-defined, unused-ignore]
        self._record("variable", owner, name, value, test)
        if value is _ABSENT:
            raise LookupError(name)
        return value

    def default(self, owner: FunctionType, name: str) -> Any:
        value = _default(owner, name)
        self._record("default", owner, name, value, ("{}({}, {}) is not {}", (_default, owner, name, value)))
        if value is _ABSENT:
            raise LookupError(name)
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name, _ABSENT)
        if name == "__len__" and value is not _ABSENT and not isinstance(owner, type):
            self._record("attribute", owner, name, len(owner), ("len({}) != {}", (owner, len(owner))))
        else:
            differs = "!=" if isinstance(value, MethodType | BuiltinFunctionType) else "is not"  # made anew each time
            test = (f"getattr({{}}, {{}}, ABSENT) {differs} {{}}", (owner, name, value))
            self._record("attribute", owner, name, value, test)
        return getattr(owner, name) if value is _ABSENT else value

    def item(self, owner: Any, key: int | str) -> Any:
        value = _item(owner, key)
        self._record("item", owner, key, value, ("{}({}, {}) is not {}", (_item, owner, key, value)))
        return owner[key] if value is _ABSENT else value

    def _record(self, kind: str, owner: object, key: object, value: object, test: tuple[str, tuple[Any, ...]]) -> None:
        if type(owner) in (*_PLAIN, int, float, tuple):
            return  # the owner's own fingerprint settles the answer
        # What leads into kt's own code is settled by kt's sources, and reading it again would load the language.
        if (_is_kts(owner) and _is_kts(value)) or (id(owner) in self._inside_kt and id(owner) not in self._numbers):
            self._enter_kt(value)
            return
        if id(owner) not in self._numbers:
            self.repeatable = False
            self._fingerprint(owner)
        if type(key) not in (int, str):
            self.repeatable = False  # it would not survive JSON
        read = (kind, self._numbers[id(owner)], key)
        self._answers.append(value)
        if read not in self._found:
            self._first_answers[read] = value
            self._found[read] = self._fingerprint(value)
            if not _is_kts(owner):
                self._tests.append(test)
        elif (number := self._numbers.get(id(self._first_answers[read]))) is not None:
            self._numbers.setdefault(id(value), number)  # a property or a method is a new object at each read

    def _enter_kt(self, value: object) -> None:
        self._inside_kt[id(value)] = value
        for item in value if isinstance(value, tuple) else ():
            self._enter_kt(item)

    # Fingerprints

    def _fingerprint(self, value: Any) -> str:
        kind = type(value)
        if value is _ABSENT:
            return "absent"
        if kind in _PLAIN:
            return f"{kind.__name__} {value!r}"
        if kind is int:
            return f"int {value:#x}"
        if kind is float:
            return f"float {struct.pack('>d', value).hex()}"
        if kind is tuple:
            return f"({', '.join(map(self._fingerprint, value))})"
        number = self._numbers.get(id(value))
        if number is None:
            number = self._numbers[id(value)] = len(self._objects)
            self._objects.append(value)
            self._descriptions.append("")  # what a cycle sees
            self._descriptions[number] = self._describe(value)
        return f"#{number} {self._descriptions[number]}"

    def _describe_node(self, node: Node) -> str:
        if not isinstance(node, Group):
            return str(node)
        return f"{self._fingerprint(node.kind)}{node.fields}({', '.join(map(self._describe_node, node.items))})"

    def _describe(self, value: Any) -> str:
        """Describe what the front end can learn of an object without a further read."""
        if isinstance(value, FunctionType) and (declaration := getattr(value, "__kt_extern__", None)):
            return f"extern {digest(repr(declaration()))}"
        if isinstance(value, ModuleType):
            return f"module {value.__name__}"
        if isinstance(value, FunctionType) and not _is_kts(value):
            self._tests.append(("{}.__code__ is not {}", (value, value.__code__)))
            text = source.text_of(value) or ""
            return f"function {value.__name__} {digest(_describe_code(value.__code__), text)}"
        if isinstance(value, MethodType):
            return f"method {self._fingerprint((value.__func__, value.__self__))}"
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            return f"{type(value).__name__} {value.__module__}.{value.__qualname__}"
        name = type(value).__qualname__
        if isinstance(value, enum.Enum):
            return f"{name}.{value.name} {self._fingerprint(value.value)}"
        for base in _SUBCLASSED:
            if isinstance(value, base):
                return f"{name} {getattr(value, '_fields', '')} {self._fingerprint(base(value))}"
        if isinstance(value, frozenset):
            return f"{name} {sorted(map(self._fingerprint, value))}"
        if isinstance(value, slice):
            return f"{name} {self._fingerprint((value.start, value.stop, value.step))}"
        if dtype := as_dtype(value):
            return f"{name} {dtype}"
        if as_dtype(type(value)):  # a NumPy scalar
            return f"{name} {value.tobytes().hex()}"
        if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
            fields = tuple((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
            return f"{name} {self._fingerprint(fields)}"
        if type(value).__module__ == "numpy" and hasattr(value, "nin"):  # a ufunc
            return f"{name} {value.__name__}"
        return name

    # The check at each launch

    def require_unchanged(self, snippet: Snippet) -> None:
        """Add tests that fail, or raise, if an answer may have changed."""
        snippet.namespace["ABSENT"] = _ABSENT
        for template, operands in self._tests:
            snippet.require(f"not ({template})", *operands)

    def _compile_and_check(self) -> bool:
        self.changed = self._compile()
        return self.changed()

    def _compile(self) -> Callable[[], bool]:
        snippet = Snippet()
        self.require_unchanged(snippet)
        holds = " and ".join(snippet.tests) or "True"
        return snippet.define(f"def changed():\n try:\n  return not ({holds})\n except Exception:\n  return True")


def _is_kts(value: object) -> bool:
    """Return whether a module or function is part of kt, whose sources are in every key and are never rebound."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] == "kt"
    return isinstance(value, FunctionType) and _is_kts(sys.modules.get(value.__globals__.get("__name__", "")))


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _item(owner: Any, key: int | str) -> object:
    try:
        return owner[key]
    except LookupError:
        return _ABSENT


def _default(function: FunctionType, name: str) -> object:
    code = function.__code__
    positional = zip(
        reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
    )
    return {**dict(positional), **(function.__kwdefaults__ or {})}.get(name, _ABSENT)


def _describe_code(value: object) -> str:
    """Describe compiled code, with its line numbers and the name of its file, but not the file's directory."""
    if isinstance(value, frozenset):  # its order depends on PYTHONHASHSEED
        return f"{{{sorted(map(_describe_code, value))}}}"
    if isinstance(value, tuple):
        return f"({','.join(map(_describe_code, value))})"
    if not isinstance(value, CodeType):
        return hex(value) if type(value) is int else repr(value)
    names = value.co_name, value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
    place = os.path.basename(value.co_filename), value.co_firstlineno, value.co_linetable
    shape = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
    return _describe_code((value.co_code, value.co_consts, names, place, shape))
