"""The other blocks of a cluster of two or four. The blocks are paired for as long as they take the same path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import bool_, int32
from kt.transpiler import cpp
from kt.transpiler.ir.core import Expression, Op, Value
from kt.transpiler.ir.effects import GUARDED, Effects, Resource, reads, writes
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(frozen=True)
class PeerType(Type):
    def __str__(self) -> str:
        return "peer"


def _type(blocks: int) -> str:
    return "kt::Peer" if blocks == 2 else f"kt::Peers<{blocks}>"


@dataclass(eq=False)
class DeclarePeer(Op):
    cluster: int = 2  # its blocks

    def result_types(self) -> Sequence[Type]:
        return [PeerType()]

    def effects(self) -> Effects:
        return [writes(Resource.LOCAL, GUARDED)]

    def emit(self, out: Emitter) -> None:
        out.include("peer")
        name, others = ("peer", "block") if self.cluster == 2 else ("peers", "blocks")
        out.note(
            f"{_type(self.cluster)} {out.name(self.result, name)}", f"the {others} with which this one shares loads"
        )


@dataclass(eq=False)
class StayPairedIf(Op):
    """All the blocks, and both roles of each, find the same `condition`."""

    peer: Value
    condition: Value

    def effects(self) -> Effects:
        return [writes(Resource.LOCAL, GUARDED)]

    def emit(self, out: Emitter) -> None:
        out.comment(f"The {'two ' * (out.kernel.cluster == 2)}blocks share loads only while they take the same path.")
        out.statement(cpp.call(f"{out.registers(self.peer)}.stay_paired_if", out.scalar(self.condition)))


@dataclass(eq=False)
class IsPaired(Op):
    peer: Value

    def result_types(self) -> Sequence[Type]:
        return [TileType(bool_)]

    def effects(self) -> Effects:
        return [reads(Resource.LOCAL, GUARDED)]

    def emit(self, out: Emitter) -> None:
        out.refer(self.result, cpp.Expr(f"{out.registers(self.peer)}.is_paired"))


@dataclass(eq=False)
class PeerIndex(Expression):
    """The peer's index along x."""

    is_trivial = True

    own: Value | None  # this block's, if that is not the one that it was launched as
    number: int = 1  # of the peer: the bits in which the two indices differ

    def result_types(self) -> Sequence[Type]:
        return [TileType(int32)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("peer")
        function, own = f"{_type(out.kernel.cluster)}::block_index", [out.scalar(self.own)] if self.own else []
        return cpp.call(function, *own, template=[self.number] * (self.number > 1))

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return Interval(0, int32.limits[1])


@dataclass(eq=False)
class SameTripCount(Expression):
    """It may be false for two ranges that are as long, but is the same whichever comes first."""

    starts: tuple[Value, Value]
    stops: tuple[Value, Value]
    step: Value

    def result_types(self) -> Sequence[Type]:
        return [TileType(bool_)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.include("peer")
        ranges = (cpp.braces(map(out.scalar, pair)) for pair in zip(self.starts, self.stops, strict=True))
        return cpp.call("kt::same_trip_count", *ranges, out.scalar(self.step), template=[out.type(self.step.dtype)])
