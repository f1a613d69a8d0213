"""Other meanings that the language's functions take for certain arguments, such as `load` of a shared array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from kt.transpiler.ops.registry import F

# The front end tries these in turn, and calls the function itself if all return NotImplemented.
OVERLOADS: defaultdict[Callable[..., Any], list[Callable[..., Any]]] = defaultdict(list)


def overload(*functions: Callable[..., Any]) -> Callable[[F], F]:
    def register(function: F) -> F:
        for each in functions:
            OVERLOADS[each].append(function)
        return function

    return register
