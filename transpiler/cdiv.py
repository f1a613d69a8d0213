"""The one function of the language that launches call too, in a form that does not load the language."""

from __future__ import annotations

from typing import Any


def cdiv(x: Any, y: Any, /) -> Any:
    """Return `x / y` rounded toward plus infinity, for integers. Works on the host too."""
    if type(x) is int and type(y) is int and y:
        return -(-x // y)
    from kt.transpiler import language

    return language.cdiv(x, y)
