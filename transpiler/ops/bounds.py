"""The test of a run-time index that stands as a statement of its own, ahead of what uses the index.

That use is harmless whatever the index: it gives padding, or some other element. So a pass may run it ahead or for
another block, as the loads of a pipeline are, while the test stays where Python makes it.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.abi import REPORT_VALUES, Site
from kt._core.dtypes import int64
from kt._core.errors import Location, TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import ThreadOp, Value
from kt.transpiler.ir.effects import MAY_TRAP, REPORTS, Effects
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import Operand
from kt.transpiler.ops.arithmetic import saturated, sub
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.elementwise import header_function
from kt.transpiler.ops.logic import equal
from kt.transpiler.ops.printing import assert_, string_literal

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


def spell_site(out: Emitter, kind: str, location: Location, name: str) -> cpp.Expr:
    """The `kt::Site` by which a failed test names its line and its subject."""
    out.site(Site(kind, location, name))
    parts = cpp.braces([string_literal(os.path.basename(location.filename)), location.line, string_literal(name)])
    return cpp.Expr(f"kt::QuietSite{cpp.braces([parts])}") if out.kernel.has_warpgroups else parts


LAST_COUNT, STRAY_INDEX = header_function("bounds", "last_count"), header_function("bounds", "stray_index")


# The kinds of test that two extents are equal, whose index is their difference, with what each says when it fails.
_MISMATCHES = {
    "unpack": "its length is not the number of variables",
    "assign": "the value that is assigned has another shape",
    "zip": "the arguments of zip have different lengths",
}


@dataclass(eq=False)
class RequireInside(ThreadOp):
    """Stops the kernel unless each index is in range for its extent."""

    fits_any_group = True

    kind: str  # of its `Site`
    name: str  # of what is subscripted
    indices: tuple[Value, ...]
    extents: tuple[Value, ...]
    from_end: bool  # negative indices count from the end
    unless: Value | None = None  # where it is true, the `excused` indices are in range
    excused: tuple[int, ...] = ()

    def effects(self) -> Effects:
        return MAY_TRAP, REPORTS

    def emit(self, out: Emitter) -> None:
        indices, extents = ([out.scalar(value) for value in values] for values in (self.indices, self.extents))
        if out.kernel.options.checked:
            out.include("check")
            site = out.site(Site(self.kind, self.location, self.name, min(len(indices), REPORT_VALUES)))
            function = "kt::check_subscript" if self.from_end else "kt::check_index"
            inputs = cpp.labelled("site", site), cpp.braces(indices), cpp.braces(extents)
            out.statement(cpp.call(function, out.report, *inputs))
            return
        out.include("bounds")
        function = "kt::checked_index" if self.from_end else "kt::check_range"
        for place, (index, extent) in enumerate(zip(indices, extents, strict=True)):
            where = spell_site(out, self.kind, self.location, self.name)
            call = cpp.call(function, index, extent, where)
            if self.kind in _MISMATCHES:
                left, right = (index.left, index.right) if index.symbol == "-" else (index, None)
                holds = cpp.binary(left or index, "==", right or cpp.number(0))
                call = cpp.call("kt::require", holds, string_literal(_MISMATCHES[self.kind]), where)
            is_tested = self.unless and place in self.excused and cpp.unary("!", out.scalar(self.unless))
            out.statement(f"if ({is_tested}) {call}" if is_tested else call)


def require_inside(
    name: str, indices: Sequence[Operand], extents: Sequence[Operand], *, kind: str = "read", from_end: bool = True
) -> None:
    """Test integer scalars, unless the kernel has `check_bounds=False` and is not in checked mode."""
    options = builder().kernel.options
    if not indices or not (options.check_bounds or options.checked):
        return
    places, limits = ([cast(item, arguments.dtype_of(item)) for item in items] for items in (indices, extents))
    if options.checked:  # its record holds int64
        places = [saturated(place, int64) if place.dtype.bitwidth == 64 else place for place in places]
    builder().add(RequireInside(kind, name, tuple(places), tuple(limits), from_end))


def require_same_extent(kind: str, name: str, a: Operand, b: Operand) -> None:
    """Test two extents as a subscript is tested, so that the test can leave a loop, or be proven and dropped."""
    if not isinstance(a, Value) and not isinstance(b, Value):
        if a != b:
            raise TileValueError(f"`{name}`: {_MISMATCHES[kind]}, since {a} is not {b}")
    elif builder().kernel.options.checked:
        assert_(equal(a, b), f"`{name}`: {_MISMATCHES[kind]}")
    elif a is not b:
        require_inside(name, [sub(a, b)], [1], kind=kind, from_end=False)
