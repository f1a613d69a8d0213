"""Mailboxes, through which the consumers tell the producer what it cannot find out alone.

The producer is one thread that runs ahead of the consumers. It cannot make an atomic for them, reduce a tile, or load
an array before their acquire or their own store to it. At each such point it waits for a `Send`, which also brings it
the value, if it needs one. `warp_specialize` gives it a `Receive` for each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt._core.dtypes import bool_
from kt.transpiler import cpp
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import BARRIER, Effects, Queue, acquires, releases
from kt.transpiler.ir.facts import Interval
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Request
from kt.transpiler.ir.types import TileType, Type

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

MAILBOX_BYTES = 48  # as in the header: two barriers, and four values of up to 8 bytes


@dataclass(eq=False)
class Mailbox(Queue):
    name: str
    type: TileType | None  # of the value, if there is one
    variable: str = ""  # in the C++, once it is declared

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False)
class MailboxOp(Op):
    mailbox: Mailbox

    def result_types(self) -> Sequence[Type]:
        return [self.mailbox.type] if self.mailbox.type else []

    def effects(self) -> Effects:
        return [acquires(self.mailbox)]

    def shared_memory(self, kernel: KernelIR) -> Request:
        return Request(self.mailbox, MAILBOX_BYTES)


@dataclass(eq=False)
class DeclareMailbox(MailboxOp):
    peer: Value | None = None

    def result_types(self) -> Sequence[Type]:
        return ()

    def emit(self, out: Emitter) -> None:
        out.include("mailbox")
        mailbox = self.mailbox
        type = f"kt::MailboxSlots<{out.type(mailbox.type.dtype if mailbox.type else bool_)}>"
        inputs = [out.shared_member(self, mailbox.name, type), *([out.registers(self.peer)] if self.peer else [])]
        mailbox.variable = out.names.local(mailbox.name)
        out.statement(f"auto {mailbox.variable} = {cpp.call('kt::mailbox', *inputs)}")


@dataclass(eq=False)
class Send(MailboxOp):
    """Its result is its value, as both roles have it from here on."""

    value: Value | None

    def effects(self) -> Effects:
        return BARRIER, releases(self.mailbox)

    def updates(self) -> Iterable[tuple[Value, Value]]:
        return [(self.result, self.value)] if self.value else []

    def interval(self, of: Callable[[Value], Interval]) -> Interval | None:
        return of(self.value) if self.value else None

    def emit(self, out: Emitter) -> None:
        inputs = [out.scalar(self.value)] if self.value else []
        reason = "the producer's next loads depend on this" if inputs else "the producer's next loads may start"
        out.note(cpp.call(f"{self.mailbox.variable}.send", out.group, *inputs), reason)
        if inputs:
            out.define(self.result, inputs[0], "sent")


class Receive(MailboxOp):
    def emit(self, out: Emitter) -> None:
        call = cpp.call(f"{self.mailbox.variable}.receive")
        if self.results and out.plan.is_used(self.result):
            out.define(self.result, call, "received")
        else:
            out.note(call, "the consumers have come this far")


class PeersValue(MailboxOp):
    """What the other block of the cluster sent last, while the two are paired. It stands straight after the `Send`."""

    def effects(self) -> Effects:
        return ()

    def emit(self, out: Emitter) -> None:
        out.define(self.result, cpp.Expr(f"{self.mailbox.variable}.theirs"), "theirs")
