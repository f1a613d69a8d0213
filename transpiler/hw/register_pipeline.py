"""A pipeline whose tiles wait in registers for an iteration, on a GPU that cannot copy in the background."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kt.transpiler import cpp
from kt.transpiler.cpp.declarations import Struct
from kt.transpiler.hw.pipeline import CopyGathered, CopyTile, DeclarePipeline, copy_template

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter


class DeclareRegisterPipeline(DeclarePipeline):
    def emit(self, out: Emitter) -> None:
        for slot in self.pipeline.slots:
            slot.name += "_tile" * (slot.name == "write")  # the name of the struct's function
        super().emit(out)

    def make(self, out: Emitter, storage: cpp.Expr | str, stages: str) -> cpp.Expr:
        out.include("register_pipeline")
        copies = (op for op in out.kernel.body.walk() if isinstance(op, CopyTile | CopyGathered))
        by_slot = {op.slot: op for op in copies if op.pipeline is self.pipeline}
        types = {
            slot.name: "kt::Fetched<{}, {}, {}, {}>".format(
                out.type(slot.type.dtype), *copy_template(out, by_slot[place].layout, by_slot[place].axes)
            )
            for place, slot in enumerate(self.pipeline.slots)
        }
        name = next(iter(types.values())) if len(types) == 1 else self._declare_struct(out, types)
        return cpp.call("kt::register_pipeline", storage, template=[name])

    def _declare_struct(self, out: Emitter, types: dict[str, str]) -> str:
        name = out.names.global_("NextStage")
        members = [f"{type} {member};" for member, type in types.items()]
        members += ["", "template <class To>", "KT_DEVICE void write(To& stage, int thread) const {"]
        members += [*(f"  this->{member}.write(stage.{member}, thread);" for member in types), "}"]
        out.structs.append(Struct("The next iteration's tiles, in registers.", name, members))
        return name
