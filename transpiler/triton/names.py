"""The table of the names of `triton.language` that kt has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from kt._core.errors import TileUnsupportedFeatureError
from kt.transpiler.frontend.python_builtins import WITH_FRAME
from kt.transpiler.ops.composites import FIXED, Composite
from kt.transpiler.ops.registry import host_builtin

F = TypeVar("F", bound=Callable[..., Any])

# Those of `triton.language.extra` start with "extra.", whichever of its modules they come from.
NAMES: dict[str, Any] = {}


def provides(*names: str) -> Callable[[F], F]:
    """Declare a function as Triton's of these names; by default, of its own without a trailing underscore.

    It gets each constexpr as a Python object, and each tensor as a `Value` or as `Pointers`.
    """

    def register(function: F) -> F:
        own = names or (function.__name__.rstrip("_"),)
        function.__name__ = own[0].rpartition(".")[2]
        NAMES.update(dict.fromkeys(own, function))
        return host_builtin(function)

    return register


def with_frame(function: F) -> F:
    """As `provides`, for a function that takes the calling frame first."""
    NAMES[function.__name__.rstrip("_")] = WITH_FRAME[function] = function
    return function


@dataclass(frozen=True)
class Missing(Composite):
    """A function or a dtype that only Triton has. A kernel may name it and compare it."""

    name: str = field(metadata=FIXED)

    @property
    def description(self) -> str:
        return f"Triton's `{self.name}`, which kt does not have"

    @host_builtin
    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TileUnsupportedFeatureError(f"kt does not have Triton's `{self.name}`")
