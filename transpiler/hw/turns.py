"""The operations by which two warpgroups take turns at an MMA. `kt/turns.cuh` has the picture."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.effects import Effects, Queue, acquires, releases

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Turns(Queue):
    variable: str = ""  # in the C++, once it is declared

    def __str__(self) -> str:
        return "Turns"


@dataclass(eq=False)
class TurnOp(Op):
    turns: Turns

    def effects(self) -> Effects:
        return [acquires(self.turns)]


class DeclareTurns(TurnOp):
    def emit(self, out: Emitter) -> None:
        out.include("turns")
        self.turns.variable = out.names.local("turns")
        out.comment("The warpgroups take turns at an MMA, so that one's exponentials run under the other's MMAs.")
        out.statement(f"const kt::{self.turns} {cpp.call(self.turns.variable, out.group)}")


class TakeTurn(TurnOp):
    def emit(self, out: Emitter) -> None:
        out.statement(cpp.call(f"{self.turns.variable}.take"))


class PassTurn(TurnOp):
    def effects(self) -> Effects:
        return [releases(self.turns)]

    def emit(self, out: Emitter) -> None:
        out.statement(cpp.call(f"{self.turns.variable}.pass"))
