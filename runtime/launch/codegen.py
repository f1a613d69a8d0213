"""Python source that is generated for launches, with the objects that it names."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any


class GuardBuilder:
    """The globals of a generated function, and the tests that must all pass before it launches."""

    def __init__(self, **names: object) -> None:
        self.namespace: dict[str, Any] = {"__builtins__": builtins, **names}
        self.tests: list[str] = []
        self.array_tests: list[str] = []  # these come next, and the very same tensors need not take them twice
        self.pointer_tests: list[str] = []  # these read only pointers, so the same pointers need not take them twice

    @property
    def all_tests(self) -> str:
        return " and ".join([*self.tests, *self.array_tests, *self.pointer_tests]) or "True"

    def name(self, value: object) -> str:
        """Return a name for an object. Keeping values out of the text lets one compilation serve every shape."""
        name = f"given{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def require(self, template: str, *operands: object) -> None:
        """Add a test. Each `{}` in the template stands for an operand."""
        self.tests.append(template.format(*map(self.name, operands)))

    def define(self, source: str) -> FunctionType:
        """Return the function that `source` defines. Its defaults are for the caller to set."""
        # The interpreter adapts a code object to the globals that it runs with, so each function gets a copy.
        function = FunctionType(_compile(source).replace(), self.namespace)
        hide_from_dynamo(function)
        return function


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """Where `torch.compile` gives up on a caller, it tries each function that this calls. Keep it out of these.

    `torch.compiler.disable` would do, but it wraps the function, and so slows every launch.
    """
    with contextlib.suppress(KeyError, AttributeError, TypeError):  # no PyTorch, or one that lacks these private names
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, strategy)


@functools.lru_cache(maxsize=1024)
def _compile(source: str) -> CodeType:
    module = compile(source, "<kt launch>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))
