"""An attribute that is computed at first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """Threads that ask together may each compute it, but all get the same value.

    Before Python 3.12 `functools.cached_property` takes a lock, which a forked child can inherit held.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        kept: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return kept
