"""What the annotations of a Triton kernel, and the options of its `@triton.jit`, say about its parameters."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from kt._arguments.annotations import ConstantAnnotation, Specialized
from kt._arguments.parameters import Parameter, Parameters
from kt._core import triton_values
from kt._core.dtypes import DType, as_dtype

_NUMBERS = {"int": int, "float": float, "bool": bool}
_SCALAR = r"(?:[\w.]+\.)?(\w+)"  # as in "tl.int64", "fp64" and "int"
_POINTER = rf"(?:\*|pointer<|[\w.]*pointer_type\(){_SCALAR}[>)]?"  # as in "*fp32" and "tl.pointer_type(tl.float32)"


def parameters_of(jitted: Any) -> Parameters:
    options = getattr(jitted, "kwargs", None) or vars(jitted)  # the interpreter's functions keep them apart
    general, unaligned = (options.get(name) or () for name in ("do_not_specialize", "do_not_specialize_on_alignment"))

    def interpret(parameter: Parameter, annotation: Any) -> Parameter:
        text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
        if "constexpr" in text:
            return dataclasses.replace(parameter, annotation=ConstantAnnotation())
        keys = {parameter.name, jitted.fn.__code__.co_varnames.index(parameter.name)}
        on_value = keys.isdisjoint(general)
        declared = Specialized(
            _dtype(_SCALAR, text), _dtype(_POINTER, text), on_value, on_value and keys.isdisjoint(unaligned)
        )
        return dataclasses.replace(parameter, annotation=declared)

    return Parameters.interpreted(jitted.fn, interpret)


def _dtype(pattern: str, text: str) -> DType | None:
    match = re.fullmatch(pattern, text)
    return match and (triton_values.DTYPES.get(match[1]) or as_dtype(_NUMBERS.get(match[1], match[1])))
