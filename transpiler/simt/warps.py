"""What the lanes of a warp do together.

A `mask` has a bit for each lane that takes part; by default, all that get there do.
`passes/meetings.py` finds the default masks, and `passes/missing_lanes.py` watches what shuffles take from other lanes.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, bool_, float32, int32, uint32
from kt._core.errors import TileValueError
from kt._core.target import WARP
from kt.transpiler import cpp
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Query, ThreadOp, Value
from kt.transpiler.ir.effects import Effects, Resource, acquires
from kt.transpiler.ir.sizing import SIZED, Sizing
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arguments, complexes, rules
from kt.transpiler.ops.casts import cast, is_narrow_float
from kt.transpiler.ops.composites import parts_of, rebuilt
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.promotion import as_terms
from kt.transpiler.ops.registry import builtin
from kt.transpiler.simt.indices import block_shape

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


_ALL_LANES = 2**WARP - 1


class Kind(enum.Enum):
    SHUFFLE = "shuffle"  # each lane reads one other
    AGREED = "agreed"  # every lane gets the same result
    BY_LANE = "by lane"  # each gets its own, from all the lanes
    GLANCE = "glance"  # it waits for no lane


@dataclass(eq=False)
class WarpOp(ThreadOp):
    mask: Value | None = field(default=None, kw_only=True)  # None for the whole warp
    has_met: bool = field(default=False, kw_only=True)  # the mask is not the user's, but that of a meeting

    def effects(self) -> Effects:
        return [acquires(Resource.LANES)]  # lanes in another branch may wait for it, even if its result is unused

    @property
    def waits(self) -> bool:
        return True

    @property
    def names_all_lanes(self) -> bool:
        return self.mask is not None and constant_of(self.mask) == _ALL_LANES

    @property
    def likeness(self) -> Hashable:
        """The same for operations that are the same instructions, and so can meet."""
        return type(self).__name__

    def masks(self, out: Emitter) -> list[cpp.Expr]:
        return [out.scalar(self.mask)] if self.mask else []


@dataclass(eq=False)
class Collective(WarpOp, Query):
    is_collective = True
    varies = True

    function: str
    kind: Kind
    inputs: tuple[Value, ...]
    dtype: DType

    @property
    def waits(self) -> bool:
        return self.kind is not Kind.GLANCE

    @property
    def likeness(self) -> Hashable:
        dtype = self.inputs[0].dtype
        return self.function, dtype if self.function.startswith("warp_") else dtype.bitwidth > 32

    def result_types(self) -> Sequence[Type]:
        return [TileType(self.dtype)]

    @property
    def passes_value_on(self) -> bool:
        """Whether its result is made of the lanes' first inputs, in their dtype."""
        return self.function.startswith(("shuffle", "warp_"))

    def sizing(self, place: int) -> Sizing:
        return self.inputs[0].sizing if self.passes_value_on else SIZED

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        plain = "warp_reduce" if self.function.startswith("warp_") else "ptx/warp"
        out.include("lanes" if self.has_met else plain)
        out.cooperate()
        return cpp.call(f"kt::{self.function}", *map(out.scalar, self.inputs), *self.masks(out))

    def emit(self, out: Emitter) -> None:
        if out.plan.is_used(self.result):
            super().emit(out)
        else:
            out.statement(self.element(out, Layout.whole()))

    def name_hint(self) -> str:
        return "shuffled" if self.kind is Kind.SHUFFLE else self.function


@dataclass(eq=False)
class SyncWarp(WarpOp):
    def emit(self, out: Emitter) -> None:
        out.include("ptx/warp")
        out.cooperate()
        out.statement(cpp.call("kt::sync_warp", *self.masks(out)))


def _mask(function: str, mask: Any) -> Value | None:
    block_shape(function)
    return None if mask is None else cast(arguments.integer_scalar(mask, "`mask`"), uint32)


def _typed(item: Any, what: str) -> Value:
    return arguments.tile(arguments.scalar(item, what), what)


def _shuffled(function: str, item: Any, source: Any, mask: Any) -> Any:
    """A tuple or a dataclass moves part by part."""
    if (parts := parts_of(item)) is not None:
        return rebuilt(item, [_shuffled(function, part, source, mask) for part in parts])
    if complexes.is_complex(item):
        return complexes.make(
            *_shuffled(function, tuple(complexes.part(item, n) for n in ("real", "imag")), source, mask)
        )
    value = _typed(item, "the value to shuffle")
    operand = cast(arguments.integer_scalar(source, "the lane"), int32)
    return build(Collective(function, Kind.SHUFFLE, (value, operand), value.dtype, mask=_mask(function, mask)))


@builtin
def shuffle(value: Any, lane: Any, *, mask: Any = None) -> Any:
    """Return `value` as the lane `lane % 32` holds it. It may be a number, or a tuple or a dataclass of them."""
    return _shuffled("shuffle", value, lane, mask)


@builtin
def shuffle_xor(value: Any, bits: Any, *, mask: Any = None) -> Any:
    """Return `value` as the lane `lane() ^ bits % 32` holds it."""
    return _shuffled("shuffle_xor", value, bits, mask)


@builtin
def shuffle_up(value: Any, delta: Any, *, mask: Any = None) -> Any:
    """Return `value` as the lane `delta % 32` below holds it. The lowest lanes keep their own."""
    return _shuffled("shuffle_up", value, delta, mask)


@builtin
def shuffle_down(value: Any, delta: Any, *, mask: Any = None) -> Any:
    """Return `value` as the lane `delta % 32` above holds it. The highest lanes keep their own."""
    return _shuffled("shuffle_down", value, delta, mask)


def _poll(name: str, takes: DType | None, gives: DType, doc: str, kind: Kind = Kind.AGREED) -> Callable[..., Any]:
    def call(value: Any, *, mask: Any = None) -> Any:
        lanes, typed = _mask(name, mask), _typed(value, f"the operand of `{name}`")
        if typed.dtype.is_compound:
            rules.numeric(typed.dtype, f"`{name}`", typed)
        return build(Collective(name, kind, (cast(typed, takes or typed.dtype),), gives, mask=lanes))

    call.__name__, call.__doc__ = name, doc
    return builtin(call)


ballot = _poll("ballot", bool_, uint32, "Return a uint32 with a bit for each lane whose `value` is true.")
vote_any = _poll("vote_any", bool_, bool_, "Return whether `value` is true in some lane.")
vote_all = _poll("vote_all", bool_, bool_, "Return whether `value` is true in every lane.")
match_any = _poll(
    "match_any", None, uint32, "Return a uint32 with a bit for each lane whose `value` has these bits.", Kind.BY_LANE
)
match_all = _poll("match_all", None, bool_, "Return whether `value` has the same bits in every lane.")


def _reduction(name: str, doc: str, kind: Kind = Kind.AGREED) -> Callable[..., Any]:
    def call(value: Any) -> Any:
        if (threads := math.prod(block_shape(name))) % WARP:
            raise TileValueError(
                f"`simt.{name}` needs whole warps, but the block has {threads} threads",
                help=f"make the block a multiple of {WARP}",
            )
        typed = _typed(value, f"the operand of `{name}`")
        typed = cast(typed, int32) if typed.dtype.is_bool else typed
        dtype = rules.numeric(typed.dtype, f"`{name}`", typed)
        if name.endswith("sum"):
            terms = as_terms(typed)
            return build(Collective(name, kind, (terms,), terms.dtype))
        wide = float32 if is_narrow_float(dtype) else dtype
        return cast(build(Collective(name, kind, (cast(typed, wide),), wide)), dtype)

    call.__name__, call.__doc__ = name, f"{doc} Only the lanes that get here take part."
    return builtin(call)


warp_sum = _reduction("warp_sum", "Return to every lane the sum of `value` over the warp.")
warp_min = _reduction("warp_min", "Return to every lane the least `value` of the warp. A NaN loses.")
warp_max = _reduction("warp_max", "Return to every lane the greatest `value` of the warp. A NaN loses.")
warp_cumsum = _reduction("warp_cumsum", "Return the sum of `value` over this lane and those below it.", Kind.BY_LANE)


@builtin
def active_mask() -> Any:
    """Return a uint32 with a bit for each lane that happens to be at this call with this one."""
    block_shape("active_mask")
    return build(Collective("active_mask", Kind.GLANCE, (), uint32))


@builtin
def sync_warp(mask: Any = None) -> None:
    """Wait for the lanes of the warp, and see what they have written."""
    builder().add(SyncWarp(mask=_mask("sync_warp", mask)))
