"""The named barriers by which two warpgroups take turns at the tensor cores."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.hw.mma import TENSOR_CORES
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.effects import Effects, acquires

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


class Step(enum.Enum):
    BEGIN = "begin_turns"
    TAKE = "take_turn"
    PASS = "pass_turn"
    END = "end_turns"


@dataclass(eq=False)
class Turn(Op):
    step: Step

    def effects(self) -> Effects:
        return [acquires(TENSOR_CORES)]

    def emit(self, out: Emitter) -> None:
        out.include("turns")
        call = cpp.call(f"kt::{self.step.value}", out.group)
        if self.step is Step.BEGIN:
            out.note(call, "each warpgroup's vector work runs under the other's MMAs")
        else:
            out.statement(call)
