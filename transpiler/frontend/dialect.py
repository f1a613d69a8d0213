"""Where a language other than kt's own may give Python's syntax another meaning.

The front end asks the kernel's dialect at each of these points. This class is kt's own language, and a method of it
that returns NotImplemented leaves the matter to the front end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kt._core.abi import Options
    from kt.transpiler.frontend.frame import Frame
    from kt.transpiler.frontend.host_objects import Outside


class Dialect:
    has_unsized_numbers = True  # if not, each run-time number has its width, and annotations convert none
    short_circuits = True  # if not, `logical` gives `and` and `or`

    def imported(self, outside: Outside, item: Any) -> Any:
        """What one of Python's objects is to a kernel."""
        return item

    def passed(self, item: Any) -> Any:
        """What a kernel's argument, or a part of one, is to the kernel."""
        return item

    def assigned(self, name: str, item: Any, annotation: str = "") -> Any:
        """What a variable holds once it is given `item`."""
        return item

    def returned(self, item: Any) -> Any:
        """What a helper gives for the `item` that it returns."""
        return item

    def tested(self, item: Any) -> Any:
        """What stands for `item` where its truth is asked."""
        return item

    def runs_assertions(self, options: Options) -> bool:
        return True

    def logical(self, frame: Frame, left: Any, right: Callable[[], Any], *, is_or: bool) -> Any:
        raise NotImplementedError

    def operate(self, frame: Frame, name: str, *operands: Any) -> Any:
        """Apply the operator that libcst calls `name`."""
        return NotImplemented

    def attribute(self, frame: Frame, owner: Any, name: str) -> Any:
        return NotImplemented

    def subscript(self, owner: Any, key: Any) -> Any:
        return NotImplemented
