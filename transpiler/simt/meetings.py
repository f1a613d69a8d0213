"""The operations by which parted lanes find each other. `passes/meetings.py` inserts them."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import uint32
from kt.transpiler import cpp
from kt.transpiler.ir.core import Query, ThreadOp, Value
from kt.transpiler.ir.effects import GUARDED, Effects, Resource, acquires, writes
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.layout.registers import Layout

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


class At(enum.Enum):
    """What a lane is about to do, as in `kt::At`."""

    REJOIN = "Rejoin"
    SPIN = "Spin"
    SHUFFLE = "Shuffle"
    SYNC = "Sync"
    POLL = "Poll"


@dataclass(frozen=True)
class MeetingsType(Type):
    """What a lane remembers of its meetings."""

    def to_cpp(self, out: Emitter) -> str:
        return "kt::Meetings&"

    def __str__(self) -> str:
        return "meetings"


@dataclass(eq=False)
class StartMeetings(ThreadOp):
    def effects(self) -> Effects:
        return ()

    def result_types(self) -> Sequence[Type]:
        return [MeetingsType()]

    def emit(self, out: Emitter) -> None:
        out.include("meetings")
        out.statement(f"kt::Meetings {out.name(self.result, 'meetings')}")


@dataclass(eq=False)
class ForgetMeetings(ThreadOp):
    past: Value

    def effects(self) -> Effects:
        return [writes(Resource.LOCAL, GUARDED)]

    def emit(self, out: Emitter) -> None:
        out.statement(f"{out.scalar(self.past)} = {cpp.braces(())}")


@dataclass(eq=False)
class Meeting(Query):
    """Gives the lanes that go on with this one. This plain kind is for lanes that part only by exiting."""

    is_collective = True
    varies = True

    def effects(self) -> Effects:
        return [acquires(Resource.LANES)]

    def result_types(self) -> Sequence[Type]:
        return [TileType(uint32)]

    def element(self, out: Emitter, at: Layout) -> cpp.Expr:
        out.cooperate()
        return self._call(out)

    def _call(self, out: Emitter) -> cpp.Expr:
        out.include("lanes")
        return cpp.call("kt::live_lanes")

    def emit(self, out: Emitter) -> None:
        if out.plan.is_used(self.result):
            super().emit(out)
        else:
            out.statement(self.element(out, Layout.whole()))


@dataclass(eq=False)
class MeetingInOrder(Meeting):
    order: int

    def _call(self, out: Emitter) -> cpp.Expr:
        out.include("meetings")
        return cpp.call("kt::meet", cpp.number(self.order))


@dataclass(eq=False)
class MeetingAtPlace(Meeting):
    """Gives no lanes if it cannot tell which are meant."""

    past: Value
    doing: At
    numbers: tuple[int, ...]  # the other fields of a `kt::MeetingPlace`
    mask: Value | None

    def _call(self, out: Emitter) -> cpp.Expr:
        place = cpp.braces([cpp.Expr(f"kt::At::{self.doing.value}"), *map(cpp.number, self.numbers)])
        return cpp.call("kt::meet", out.scalar(self.past), place, *([out.scalar(self.mask)] if self.mask else []))
