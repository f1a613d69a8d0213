"""A kernel's Python parameters: what their annotations say, and how a call's arguments are matched to them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Annotated, Any, NoReturn, TypeVar

from kt._arguments.annotations import (
    BARE,
    ArrayAnnotation,
    ConstantAnnotation,
    DeclaredArray,
    DeclaredScalar,
    DeclaredTuple,
    ListAnnotation,
    Specialized,
)
from kt._core import arrivals
from kt._core.dtypes import as_dtype
from kt._core.errors import Error, LaunchError, Location, TileSyntaxError, TileTypeError
from kt.transpiler import source

MISSING: Any = inspect.Parameter.empty
_NO_DEFAULTS: Mapping[str, object] = types.MappingProxyType({})


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any = MISSING
    annotation: (
        DeclaredArray | DeclaredScalar | DeclaredTuple | ListAnnotation | ConstantAnnotation | Specialized | None
    ) = None
    optional: bool = False
    partition: tuple[int, ...] | None = None  # of a leaf that came through `kt.partition`

    @property
    def is_constant(self) -> bool:
        return isinstance(self.annotation, ConstantAnnotation)

    @property
    def takes_pointers(self) -> bool:
        return isinstance(self.annotation, Specialized)


def enclosing_names(function: FunctionType) -> dict[str, object]:
    """Return the local variables that the function's annotations name, if they are strings. Call it at decoration."""
    texts = [text for text in _annotations_of(function).values() if isinstance(text, str)]
    frame: types.FrameType | None = sys._getframe(1) if texts else None
    while frame is not None and not any(constant is function.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    if frame is None or frame.f_locals is frame.f_globals:
        return {}
    return {name: frame.f_locals[name] for name in re.findall(r"\w+", " ".join(texts)) if name in frame.f_locals}


def _annotations_of(function: FunctionType) -> dict[str, Any]:
    try:
        return function.__annotations__
    except NameError as error:  # from Python 3.14, annotations are evaluated here
        raise TileTypeError(f"an annotation of `{function.__name__}` cannot be evaluated: {error}") from None


def _interpret(parameter: Parameter, annotation: Any, scope: tuple[dict[str, Any], Mapping[str, object]]) -> Parameter:
    """Add what an annotation says. One that kt does not know, such as `torch.Tensor`, says nothing."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        return _interpret(parameter, eval(annotation, *scope), scope)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        parameter = _interpret(parameter, arguments[0], scope)
        for mark in arguments[1:]:
            parameter = _marked(parameter, mark, scope)
        return parameter
    if origin is tuple:
        repeats = arguments[-1:] == (...,)
        items = tuple(_interpret(Parameter(""), item, scope) for item in arguments if item is not ...)
        return replace(parameter, annotation=DeclaredTuple(items, repeats)) if items else parameter
    if origin is list and arguments:
        element = _interpret(Parameter(""), arguments[0], scope).annotation
        return (
            replace(parameter, annotation=ListAnnotation(element=element))
            if isinstance(element, DeclaredArray)
            else parameter
        )
    if origin in (typing.Union, types.UnionType):
        choices = [_interpret(parameter, choice, scope) for choice in arguments if choice is not type(None)]
        meanings = {choice.annotation for choice in choices}
        if len(meanings) > 1 and not all(isinstance(meaning, DeclaredScalar | None) for meaning in meanings):
            raise TypeError("only None can be joined to an array or a constant")
        optional = parameter.optional or len(choices) < len(arguments)
        return replace(parameter, annotation=meanings.pop() if len(meanings) == 1 else None, optional=optional)
    if isinstance(annotation, type) and annotation in BARE:
        return replace(parameter, annotation=BARE[annotation])
    if isinstance(annotation, TypeVar):
        return replace(parameter, annotation=DeclaredScalar(annotation))
    if dtype := as_dtype(annotation):
        return replace(
            parameter,
            annotation=DeclaredScalar(dtype, is_unsized=any(annotation is each for each in (bool, int, float))),
        )
    return parameter


def _marked(parameter: Parameter, mark: object, scope: tuple[dict[str, Any], Mapping[str, object]]) -> Parameter:
    """Add what one item of `Annotated`'s metadata says."""
    so_far = parameter.annotation
    if isinstance(mark, ArrayAnnotation):
        mark = replace(so_far if isinstance(so_far, DeclaredArray) else DeclaredArray(), indexing=mark)
    elif isinstance(mark, ListAnnotation):
        inner = Annotated[Any, mark.element] if isinstance(mark.element, ArrayAnnotation) else mark.element
        mark = ListAnnotation(element=_interpret(Parameter(""), inner, scope).annotation)
        if not isinstance(mark.element, DeclaredArray):
            raise TypeError("the element of a ListAnnotation must describe an array")
    if isinstance(mark, DeclaredArray | DeclaredScalar | ListAnnotation | ConstantAnnotation):
        return replace(parameter, annotation=mark)
    return parameter


def is_frozen_dataclass(value: object) -> bool:
    return bool(getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False))


@functools.lru_cache(maxsize=256)
def fields_of(kind: type[Any]) -> dict[str, Parameter]:
    """Return a parameter for each field of a dataclass or a named tuple, in order."""
    names = kind._fields if issubclass(kind, tuple) else [field.name for field in dataclasses.fields(kind)]  # type: ignore[attr-defined]
    found = {name: Parameter(name) for name in names}
    constructor = arrivals.constructor_of(kind)
    is_stray = constructor is not None and arrivals.is_stray(constructor)
    for base in reversed(kind.__mro__):
        scope = getattr(sys.modules.get(base.__module__), "__dict__", {}), arrivals.field_names(base)
        for name, annotation in inspect.get_annotations(base).items():
            try:
                if name in found:
                    found[name] = _interpret(Parameter(name), annotation, scope)
            except Exception as error:  # evaluating an annotation runs the user's code
                # A class inside a function may name that function's variables, which are gone by now.
                if not isinstance(error, NameError) or "Constant" in str(annotation) or is_stray:
                    problem = f"the annotation of `{kind.__name__}.{name}` is not valid: {error}"
                    help = "define the class in a module that this process can import" if is_stray else None
                    raise TileTypeError(problem, help=help) from None
    return found


class Parameters(tuple[Parameter, ...]):
    """The parameters of one kernel, in order."""

    kernel_name: str

    @classmethod
    def of(cls, function: FunctionType, local_names: Mapping[str, object]) -> Parameters:
        return cls.interpreted(function, functools.partial(_interpret, scope=(function.__globals__, local_names)))

    @classmethod
    def interpreted(cls, function: FunctionType, interpret: Callable[[Parameter, Any], Parameter]) -> Parameters:
        """`interpret` adds to a parameter what its annotation says."""
        found = []
        for name, declared in inspect.signature(function, follow_wrapped=False).parameters.items():
            if declared.kind in (declared.VAR_POSITIONAL, declared.VAR_KEYWORD):
                raise TileSyntaxError(
                    f"a kernel cannot take a variable number of arguments, as `{function.__name__}` does in `{name}`",
                    _locate(function, name),
                    help="name each parameter, and apply other decorators outside kt's",
                )
            parameter = Parameter(name, declared.default, optional=declared.default is None)
            try:
                found.append(interpret(parameter, declared.annotation))
            except Exception as error:  # evaluating an annotation runs the user's code
                reason, help = (error.message, error.help) if isinstance(error, Error) else (str(error), None)
                message = f"the annotation of `{name}` is not valid: {reason}"
                raise TileTypeError(message, _locate(function, name), help=help) from None
        parameters = cls(found)
        parameters.kernel_name = function.__name__
        return parameters

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self]

    def bind(
        self,
        positional: Sequence[object],
        keywords: Mapping[str, object],
        defaults: Mapping[str, object] = _NO_DEFAULTS,
    ) -> tuple[Any, ...]:
        """Return one argument for each parameter. `defaults` take the place of the function's own."""
        unused = dict(keywords)
        arguments = list(positional[: len(self)])
        arguments += [unused.pop(p.name, defaults.get(p.name, p.default)) for p in self[len(arguments) :]]
        if len(positional) > len(self) or unused or any(argument is MISSING for argument in arguments):
            self.refuse(arguments, positional[len(self) :], unused)
        return tuple(arguments)

    def refuse(self, arguments: Sequence[object], extra: Sequence[object], unused: Mapping[str, object]) -> NoReturn:
        """Raise the error for a call that left arguments over, or parameters without one."""
        if extra:
            problem = f"takes {len(self)} argument{'s' * (len(self) != 1)}, but got {len(self) + len(extra)}"
        elif unused:
            name = next(iter(unused))
            problem = f"got two values for `{name}`" if name in self.names else f"has no parameter `{name}`"
        else:
            missing = [name for name, argument in zip(self.names, arguments, strict=True) if argument is MISSING]
            problem = f"got no argument for {', '.join(f'`{name}`' for name in missing)}"
        raise LaunchError(f"`{self.kernel_name}` {problem}", help=f"its parameters are ({', '.join(self.names)})")

    def error(self, index: int, problem: str, help: str | None = None) -> LaunchError:
        """Return an error about one argument. `problem` completes a sentence that starts with its name."""
        return LaunchError(f"argument `{self[index].name}` of `{self.kernel_name}` {problem}", help=help)


def _locate(function: FunctionType, name: str) -> Location:
    """Find a parameter in the function's header."""
    code, found = function.__code__, source.snapshot(function)
    filename, lines = (found.filename, found.lines) if found else (code.co_filename, [])
    in_header = False
    for number, text in enumerate(lines[code.co_firstlineno - 1 :], code.co_firstlineno):
        in_header = in_header or text.lstrip().startswith("def ")
        if in_header and (match := re.search(rf"\b{re.escape(name)}\b(?=\s*[:,=)])", text)):
            return Location(filename, number, match.start(), match.end(), text.rstrip("\r\n"))
    return Location(filename, code.co_firstlineno)
