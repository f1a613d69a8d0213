"""What to call an export, and what it is to hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kt._core.errors import HintError
from kt.transpiler.cpp.names import identifier


@dataclass(frozen=True)
class Request:
    name: str
    namespace: str
    archs: Sequence[int]
    c_interface: bool = False
    explicit_grid: bool = False

    def __post_init__(self) -> None:
        for depth, part in enumerate(self.namespace.split("::") if self.namespace else ()):
            # A function can overload one of C's, such as `random`, but a namespace cannot.
            if identifier(part, is_global=depth == 0) != part:
                raise HintError(f"`{part}` cannot be a name in C++", help="choose another with --namespace")
        if identifier(self.name) != self.name or (self.name == "main" and not self.namespace):
            raise HintError(f"`{self.name}` cannot be a name in C++", help="choose another with --name")
