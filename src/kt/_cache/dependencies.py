"""The record of what a compilation read from the Python world: variables, attributes, items and contents.

A read names its owner by the number that `kt._cache.fingerprints` gave it, so another process can repeat the reads
without the front end:

| Read | Finds | Fingerprint |
|---|---|---|
| `variable 0 config` | a module | `#1 module config` |
| `attribute 1 SCALE` | 2 | `int 0x2` |
| `variable 0 helper` | a function | `#2 function helper <digest of its code and text>` |
| `contents 3` | what an array holds | `<digest of its bytes> (4,) (8,) dtype('int64')` |

If every fingerprint is the same, the front end would take the same path and emit the same C++.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from kt._cache.fingerprints import SPELT_OUT, Fingerprints
from kt._cache.watches import Reader, Test, Watch
from kt._core.abi import Signature
from kt._core.contents import is_kts
from kt._core.dtypes import BY_NAME, DType
from kt._core.triton_values import is_of_the_language
from kt.runtime.cache.store import digest
from kt.runtime.launch import words
from kt.runtime.launch.codegen import GuardBuilder

Read = tuple[str, int, Any]  # the kind of read, the number of its owner, and a name or a key in a form that JSON keeps

_KINDS = ("variable", "default", "attribute", "item", "entry", "names", "members", "contents")


class Manifest(Reader):
    """Implements `kt._core.abi.Reads`, and remembers each answer."""

    def __init__(self, function: FunctionType, signature: Signature) -> None:
        super().__init__()
        self._function, self._signature = function, signature
        self._fingerprints = Fingerprints()
        self._found: dict[Read, str] = {}
        self._first_answers: dict[Read, object] = {}
        self._inside_kt: dict[int, object] = {}  # by id: the answers that are not recorded
        self._answers: list[object] = []  # kept alive, so that no id is used twice
        self._tested: set[Read] = set()
        self._guard: Callable[[], bool] | None = None
        self.changed: Callable[[], bool] = self._compile_and_check  # quick, and may raise a false alarm
        self.repeatable = True  # the reads alone settle the C++, and another process can make them
        self.root = self._fingerprints.of_variant(function, signature)

    @property
    def reads(self) -> tuple[Read, ...]:
        return tuple(self._found)

    def digest(self) -> str:
        return digest(self.root, *(f"{read!r} {found}" for read, found in self._found.items()))

    def functions(self) -> list[FunctionType]:
        """Return every function that was met, the kernel's included."""
        return [value for value in self._fingerprints.objects if isinstance(value, FunctionType)]

    def source_files(self) -> dict[str, str]:
        """Return the path of each file that a function came from, by its base name where that is unambiguous."""
        paths = {function.__code__.co_filename for function in self.functions()}
        names = [os.path.basename(path) for path in paths]
        return {name: path for name, path in zip(names, paths, strict=True) if names.count(name) == 1}

    def repeat(self, reads: Iterable[Read]) -> Manifest | None:
        """Return a new manifest that has made these reads, or None if they no longer make sense."""
        fresh = Manifest(self._function, self._signature)
        methods = {kind: getattr(fresh, kind) for kind in _KINDS}
        for kind, number, key in reads:
            try:
                methods[kind](fresh._fingerprints.objects[number], fresh._decode_key(key))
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
        self._tests, self._guard, self._fingerprints.codes = fresh._tests, None, fresh._fingerprints.codes
        self.changed = fresh.compile()
        return True

    # Python that runs at compile time

    def watch(self) -> Watch:
        return Watch()

    def include(self, watch: Any) -> None:
        for (kind, _, key), (owner, value) in watch.log.items():
            self._record(kind, owner, key, value, None)

    def forbid_storing(self) -> None:
        self.repeatable = False

    def require(self, guard: Callable[[], bool]) -> None:
        self._guard = guard

    # The record

    def _record(self, kind: str, owner: object, key: object, value: Any, test: Test | None) -> None:
        if type(owner) in SPELT_OUT:
            return  # the owner's own fingerprint settles the answer
        number = self._fingerprints.number(owner)
        # What leads into kt's own code is settled by kt's sources, and reading it again would load the language.
        if (is_kts(owner) and is_kts(value)) or (id(owner) in self._inside_kt and number is None):
            self._enter_kt(value)
            return
        read = (kind, self._number(owner), self._encode_key(key))
        self._answers.append(value)
        if read not in self._found:
            self._first_answers[read] = value
            describe = self._fingerprints.of
            self._found[read] = f"{digest(value[0])} {value[1:]}" if kind == "contents" else describe(value)
        else:  # a property or a method is a new object at each read
            self._fingerprints.alias(value, self._first_answers[read])
        if test and read not in self._tested and not is_kts(owner) and not is_of_the_language(owner):
            self._tested.add(read)
            self._tests.append(test)

    def _number(self, value: object) -> int:
        if (number := self._fingerprints.number(value)) is None:
            self.repeatable = False  # no read leads to it
            number = len(self._fingerprints.objects)
            self._fingerprints.of(value)
        return number

    def _encode_key(self, key: object) -> object:
        if key is None or type(key) in (str, int, bool, float):
            return key
        if self._fingerprints.number(key) is None:
            if isinstance(key, tuple):
                return "tuple", *map(self._encode_key, key)
            if isinstance(key, DType) and key.name in BY_NAME:
                return "dtype", key.name
            if isinstance(key, int | float):  # the front end's own, which remember how they were spelt
                return int(key) if isinstance(key, int) else float(key)
        if type(key) in SPELT_OUT:
            self.repeatable = False
            return "other", repr(key)
        return "object", self._number(key)

    def _decode_key(self, key: Any) -> object:
        if not isinstance(key, tuple):
            return key
        form, *parts = key
        if form == "tuple":
            return tuple(map(self._decode_key, parts))
        return BY_NAME[parts[0]] if form == "dtype" else self._fingerprints.objects[parts[0]]

    def _enter_kt(self, value: object) -> None:
        self._inside_kt[id(value)] = value
        for item in value if isinstance(value, tuple) else ():
            self._enter_kt(item)

    # The check at each launch

    def _compile_and_check(self) -> bool:
        self.changed = self.compile()
        return self.changed()

    def require_unchanged(self, builder: GuardBuilder) -> None:
        for function, code in self._fingerprints.codes.items():
            if not is_of_the_language(function):
                words.require_code(builder, function, code)
        super().require_unchanged(builder)
        if self._guard:
            builder.require("{}()", self._guard)
