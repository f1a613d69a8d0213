"""Describe Python objects in words that are the same in every process, and differ wherever the C++ could.

A fingerprint holds all that the front end can learn of an object without a further read. Numbers, strings and tuples
are spelt out. Other objects are numbered in the order in which they are met, and described the first time:

| Object | Fingerprint |
|---|---|
| `(2, None)` | `(int 0x2, NoneType None)` |
| a module | `#1 module config` |
| a helper | `#2 function helper <digest of its code and text>` |
| the same module again | `#1` |

So two names for one object are never confused with two objects that look alike.
"""

from __future__ import annotations

import dataclasses
import enum
import os
import struct
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from kt._core.abi import ArraySpec, ConstantSpec, Group, Node, Signature, extra_attributes
from kt._core.contents import is_kts
from kt._core.dtypes import DType, StructDType, as_dtype, as_element_dtype
from kt.runtime.cache.store import digest
from kt.transpiler import source

ABSENT = object()  # what a read finds where there is no such thing

_PLAIN = (type(None), type(...), bool, str, bytes, complex, range)
SPELT_OUT = (*_PLAIN, int, float, tuple)

_SUBCLASSED: tuple[Any, ...] = (tuple, float, int, str, complex)


class Fingerprints:
    def __init__(self) -> None:
        self.objects: list[object] = []  # by number
        self.codes: dict[FunctionType, CodeType] = {}  # of the user's functions, as they were described
        self._numbers: dict[int, int] = {}

    def number(self, value: object) -> int | None:
        """Return the number of an object that has been met."""
        return self._numbers.get(id(value))

    def alias(self, value: object, known: object) -> None:
        """Let `value`, which the caller keeps alive, stand for an object that has been met."""
        if (number := self.number(known)) is not None:
            self._numbers.setdefault(id(value), number)

    def of(self, value: Any) -> str:
        kind = type(value)
        if value is ABSENT:
            return "absent"
        if kind in _PLAIN:
            return f"{kind.__name__} {value!r}"
        if kind is int:
            return f"int {value:#x}"
        if kind is float:
            return f"float {struct.pack('>d', value).hex()}"
        if kind is tuple:
            return f"({', '.join(map(self.of, value))})"
        if (number := self.number(value)) is not None:
            return f"#{number}"
        number = self._numbers[id(value)] = len(self.objects)
        self.objects.append(value)
        return f"#{number} {self._describe(value)}"

    def of_variant(self, function: FunctionType, signature: Signature) -> str:
        """Return a digest of a kernel's own code and of the arguments that it is compiled for."""
        specs = [self.of(spec.value) if isinstance(spec, ConstantSpec) else repr(spec) for spec in signature.arguments]
        dtypes = [spec.dtype for spec in signature.arguments if isinstance(spec, ArraySpec)]
        specs += [self.of(dtype) for dtype in dtypes if isinstance(dtype, StructDType)]
        return digest(self.of(function), repr(signature.disjoint), *specs, *map(self._of_node, signature.nodes))

    def _of_node(self, node: Node) -> str:
        if not isinstance(node, Group):
            return str(node)
        return f"{self.of(node.kind)}{node.fields}{node.extras}({', '.join(map(self._of_node, node.items))})"

    def _describe(self, value: Any) -> str:
        if isinstance(value, ModuleType):
            return f"module {value.__name__}"
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, MethodType):
            return f"method {self.of((value.__func__, value.__self__))}"
        if isinstance(value, BuiltinFunctionType):
            return f"builtin {value.__module__}.{value.__qualname__}"
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, StructDType):
            return f"dtype {value} {self.of((value.record, *(dtype for _, dtype in value.fields)))}"
        if isinstance(value, DType):
            return f"dtype {value}"
        return f"{self.of(type(value))} {self._describe_instance(value)}"

    def _describe_function(self, function: FunctionType) -> str:
        if not is_kts(function):
            code = self.codes[function] = function.__code__
            return f"function {function.__name__} {digest(_describe_code(code), source.text_of(function) or '')}"
        if declaration := getattr(function, "__kt_extern__", None):  # `functools.wraps` copies it to users' wrappers
            return f"extern {digest(repr(declaration()))}"
        return f"function {function.__module__}.{function.__qualname__}"

    def _describe_class(self, kind: type) -> str:
        try:
            element = as_element_dtype(kind)  # a dataclass can stand for a dtype
        except Exception:  # evaluating its annotations runs the user's code
            element = None
        return f"class {kind.__module__}.{kind.__qualname__} {self.of(kind.__bases__)} {self.of(element)}"

    def _describe_instance(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            return f"{value.name} {self.of(value.value)}"
        for base in _SUBCLASSED:
            if isinstance(value, base):
                return f"{getattr(value, '_fields', '')} {self.of(base(value))}"
        if isinstance(value, frozenset):
            return str(sorted(map(self.of, value)))
        if isinstance(value, slice):
            return self.of((value.start, value.stop, value.step))
        if dtype := as_dtype(value):
            return str(dtype)
        if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
            fields = tuple((field.name, getattr(value, field.name, ABSENT)) for field in dataclasses.fields(value))
            return self.of((*fields, *extra_attributes(value)))
        if type(value).__module__.partition(".")[0] in ("numpy", "ml_dtypes"):
            if any(base.__name__ == "generic" for base in type(value).__mro__):  # a scalar
                return f"{value.dtype} {value.tobytes().hex()}"
            return str(getattr(value, "__name__", ""))  # NumPy's functions are objects
        return ""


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
