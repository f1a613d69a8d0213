"""The operations by which two warpgroups take turns at the end of a loop. `kt/stagger.cuh` has the picture."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.effects import Effects, Queue, acquires, releases

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


@dataclass(eq=False)
class Stagger(Queue):
    stages: int  # of the loop's shortest pipeline
    variable: str = ""  # in the C++, once it is declared

    def __str__(self) -> str:
        return f"Stagger<{cpp.labelled('Stages', self.stages)}>"


@dataclass(eq=False)
class DeclareStagger(Op):
    stagger: Stagger
    start: Value
    stop: Value

    def effects(self) -> Effects:
        return [acquires(self.stagger)]

    def emit(self, out: Emitter) -> None:
        out.include("stagger")
        self.stagger.variable = out.names.local("stagger")
        out.comment("One warpgroup ends the loop first, so that its epilogue runs under the other's MMAs.")
        inputs = out.group, out.scalar(self.start), out.scalar(self.stop)
        out.statement(f"const kt::{self.stagger} {cpp.call(self.stagger.variable, *inputs)}")


@dataclass(eq=False)
class GiveWay(Op):
    """Before the last few iterations, the second warpgroup waits for the first one's `EndTurn`."""

    stagger: Stagger
    counter: Value

    def effects(self) -> Effects:
        return [acquires(self.stagger)]

    def emit(self, out: Emitter) -> None:
        out.statement(cpp.call(f"{self.stagger.variable}.give_way", out.scalar(self.counter)))


@dataclass(eq=False)
class EndTurn(Op):
    stagger: Stagger

    def effects(self) -> Effects:
        return [releases(self.stagger)]

    def emit(self, out: Emitter) -> None:
        out.statement(cpp.call(f"{self.stagger.variable}.end_turn"))
