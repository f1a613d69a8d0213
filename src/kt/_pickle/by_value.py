"""What must go along when cloudpickle sends functions by value, so that they compile where they arrive.

cloudpickle sends a function's bytecode and the globals that this names. The front end also needs its text, and the
globals that only its annotations name. Those are packed for two sets of functions:

| Functions | Why | Values of the annotations' names |
|---|---|---|
| Those that the kernel reaches | It may call them | All |
| The others of the script or notebook | They may be in the same pickle, as arguments | Only those that always pickle |
"""

from __future__ import annotations

import gc
import sys
import typing
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from kt._core.arrivals import Origin, Parcel, constructor_of, is_stray, origin_of
from kt._pickle import by_name
from kt.transpiler import annotation_names, source
from kt.transpiler.annotation_names import Name

_Namespace = dict[str, Any]

_CONTAINERS = frozenset((list, tuple, dict, set, frozenset))
_VOCABULARY = ("builtins", "collections", "kt", "ml_dtypes", "numpy", "types", "typing")  # every worker has these


class Luggage:
    """Pickles as the `Parcel` for all that its roots reach by then."""

    def __init__(self, *roots: object) -> None:
        self._roots = roots

    def __reduce__(self) -> tuple[Any, ...]:
        packer = _Packer()
        packer.add_reached(self._roots)
        for namespace in [getattr(sys.modules.get("__main__"), "__dict__", {}), *_namespaces_of(self._roots)]:
            packer.add_others(namespace)
        return Parcel(list(packer.origins.values()), packer.objects).__reduce__()


def _namespaces_of(roots: Iterable[object]) -> list[_Namespace]:
    return [root.__globals__ for root in roots if isinstance(root, FunctionType)]


class _Packer:
    def __init__(self) -> None:
        self.origins: dict[int, tuple[CodeType, Origin]] = {}
        self.objects: list[tuple[FunctionType, _Namespace]] = []
        self._modules_by_value = by_name.modules_by_value()
        self._names: dict[int, _Namespace] = {}  # by the id of a namespace, the part of it that goes along
        self._texts: dict[int, tuple[list[str], str]] = {}  # by the id of the lines, so that each is pickled once
        self._visited: set[int] = set()
        self._left_out: set[int] = set()

    def add_reached(self, roots: Iterable[object]) -> None:
        pending = list(roots)
        seen: dict[int, object] = {}
        while pending:  # a level at a time, so that a large container takes few steps of Python
            level = {key: value for value in pending if (key := id(value)) not in seen}
            seen.update(level)
            found = gc.get_referents(*[value for value in level.values() if type(value) in _CONTAINERS])
            for value in [value for value in level.values() if type(value) not in _CONTAINERS]:
                found += self._visit(value)
            pending = list(filter(gc.is_tracked, found))

    def _visit(self, value: Any) -> Iterable[object]:
        """Pack what one object needs, and return the objects that it leads to."""
        kind = type(value)
        if issubclass(kind, ModuleType | FrameType | Luggage | Parcel | by_name.Traveller):
            return ()
        if (kind is FunctionType or issubclass(kind, type)) and self._goes_by_name(value):
            return ()
        if kind is FunctionType:
            named = self._add_function(value, is_reached=True)
            return [*source.named_by(value), *named, value.__kwdefaults__, vars(value), source.annotations_of(value)]
        if issubclass(kind, type):
            return [*self._add_fields(value, is_reached=True), *vars(value).values(), *value.__bases__]
        return [kind, *gc.get_referents(value)]

    def _goes_by_name(self, value: Any) -> bool:
        is_importable = by_name.find(value.__module__, value.__qualname__) is value
        return is_importable and not by_name.is_among(value.__module__, self._modules_by_value)

    def add_others(self, namespace: _Namespace) -> None:
        """Pack what a namespace defines by name, and what the code that is running in it defines, such as lambdas."""
        if id(namespace) in self._visited:
            return
        self._visited.add(id(namespace))
        module = namespace.get("__name__")
        for value in list(namespace.values()) if by_name.is_among(module, self._modules_by_value) else ():
            is_class = issubclass(type(value), type) and value.__module__ == module
            if is_class:
                self._add_fields(value, is_reached=False)
            for function in _methods_of(value) if is_class else [value]:
                if type(function) is FunctionType and (is_class or function.__globals__ is namespace):
                    self._add_function(function, is_reached=False)
        for frame in _running_frames():
            if frame.f_globals is namespace and origin_of(frame.f_code) is None:
                codes = [code for code in _functions_in(frame.f_code) if id(code) not in self.origins]
                if codes and (found := source.snapshot_of_code(frame.f_code, namespace)):
                    for code in codes:
                        self._add_other(code, found, namespace)

    def _add_function(self, function: FunctionType, *, is_reached: bool) -> list[object]:
        """Pack a function, and return the values that go with it."""
        code, namespace = function.__code__, function.__globals__
        home = _package(namespace.get("__name__"))
        if home == "kt" or home in sys.stdlib_module_names or source.lacking_names(function):
            return []
        if not is_reached:
            self._add_other(code, source.snapshot(function), namespace)
            return []
        found = source.snapshot(function)
        values = _look_up(annotation_names.in_code(code, self._text(found)), namespace)
        objects = {name: value for name, value in values.items() if not _is_vocabulary(value)}
        self.objects += [(function, objects)] if objects else []
        self._add(code, found, namespace, {name: values[name] for name in values if name not in objects})
        return list(values.values())

    def _add_fields(self, kind: type, *, is_reached: bool) -> list[object]:
        """Pack the names in the fields of a dataclass or a named tuple, and return the values that go with them."""
        constructor = constructor_of(kind)
        if constructor is None or not (hasattr(kind, "__dataclass_fields__") or hasattr(kind, "_fields")):
            return []
        if is_stray(constructor):
            return []
        code, found, origin = constructor.__code__, source.snapshot(constructor), origin_of(constructor.__code__)
        namespace = origin.names if origin else getattr(sys.modules.get(kind.__module__), "__dict__", {})
        wanted = list(annotation_names.in_values(source.annotations_of(kind).values()))
        if not is_reached:
            self._add_other(code, found, namespace, wanted)
            return []
        values = _look_up([*wanted, *annotation_names.in_code(code, self._text(found))], namespace)
        self._add(code, found, namespace, values)
        return list(values.values())

    def _add_other(
        self, code: CodeType, found: source.Snapshot | None, namespace: _Namespace, fields: Iterable[Name] = ()
    ) -> None:
        """Pack code that may never be needed. If its annotations name what might not pickle, leave it out."""
        wanted = [*annotation_names.in_code(code, self._text(found)), *fields]
        # To the front end, the bare name of a class that is no dtype says nothing.
        wanted = [name for name in wanted if name.is_dotted or not _is_foreign_class(namespace.get(name.text))]
        values = _look_up(wanted, namespace)
        if all(map(_is_vocabulary, values.values())):
            self._add(code, found, namespace, values)
        else:
            self._left_out.add(id(code))

    def _add(self, code: CodeType, found: source.Snapshot | None, namespace: _Namespace, values: _Namespace) -> None:
        if id(code) in self._left_out:
            return
        names = self._names.setdefault(id(namespace), {})
        names.update(values)
        origin = Origin(source.filename_of(code, namespace), self._text(found), bool(found and found.is_file), names)
        self.origins.setdefault(id(code), (code, origin))

    def _text(self, found: source.Snapshot | None) -> str:
        if found and id(found.lines) not in self._texts:
            self._texts[id(found.lines)] = found.lines, "".join(found.lines)
        return self._texts[id(found.lines)][1] if found else ""


def _look_up(names: Iterable[Name], namespace: _Namespace) -> _Namespace:
    return {name.text: namespace[name.text] for name in sorted(names) if name.text in namespace}


def _methods_of(kind: type) -> Iterator[object]:
    for member in list(vars(kind).values()):
        yield member
        if type(member).__module__ in ("builtins", "functools"):  # a property, a static method and the like
            yield from (getattr(member, name, None) for name in ("fget", "func", "__func__", "__wrapped__"))


def _running_frames() -> Iterator[FrameType]:
    """Those of every thread, since a pool pickles its tasks on a thread of its own."""
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            yield frame
            frame = frame.f_back


def _functions_in(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_foreign_class(value: object) -> bool:
    return isinstance(value, type) and _package(value.__module__) not in _VOCABULARY


def _is_vocabulary(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return _package(value.__name__) in _VOCABULARY
    if typing.get_origin(value) is not None:
        return all(map(_is_vocabulary, typing.get_args(value)))
    if isinstance(value, type):
        return not _is_foreign_class(value)
    home = type(value).__module__
    is_plain = value is None or value is ... or type(value) in (int, str)
    return is_plain or home in ("kt._arguments.annotations", "kt._core.dtypes", "numpy.dtypes", "typing")
