"""PTX with LLVM's operands, `$0` and on. It becomes a C++ function, which each thread calls on its registers."""

from __future__ import annotations

import inspect
import json
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from kt._core.abi import Foreign
from kt._core.dtypes import DType, float32, float64, uint16, uint32, uint64
from kt._core.errors import TileValueError
from kt.transpiler import cpp
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Convert, Link, Op, Value
from kt.transpiler.ir.effects import MAY_TRAP, Effects, Kind, Resource, acquires, releases
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType, Type
from kt.transpiler.ops.arrays import accesses
from kt.transpiler.ops.shapes import common_shape

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

# What each constraint holds. C++ has no constraint for a predicate, "b", so that passes through an integer.
_REGISTERS = {"b": uint32, "c": uint16, "h": uint16, "r": uint32, "l": uint64, "f": float32, "d": float64}
# A special register such as `%ctaid`, an instruction at which threads meet, or an effect of which each thread has one.
_KNOWS_ITS_PLACE = re.compile(r"%%[a-z]|\b(bar|barrier|activemask|volatile)\b|\.sync\b")


@dataclass(eq=False)
class InlineAsm(Op):
    """Its inputs and its results all have one shape."""

    function: str
    source: Foreign
    inputs: tuple[Value, ...]
    dtypes: tuple[DType, ...]
    touches: Effects

    def result_types(self) -> Sequence[Type]:
        return [TileType(dtype, common_shape(*self.inputs)) for dtype in self.dtypes]

    def effects(self) -> Effects:
        return [MAY_TRAP, *self.touches]

    @property
    def may_read_grid(self) -> bool:
        return _KNOWS_ITS_PLACE.search(self.source.preamble) is not None

    def links(self) -> Iterable[Link]:
        first, *others = self.results
        return [Link(value, first) for value in (*self.inputs, *others) if value.is_distributed]

    def resolve_layouts(self, kernel: KernelIR, convert: Convert) -> None:
        if self.results[0].is_distributed:
            layout = self.results[0].assigned_layout
            self.inputs = tuple(convert(value, layout, exactly=True) for value in self.inputs)
            for result in self.results:
                result.layout = layout

    def emit(self, out: Emitter) -> None:
        out.foreign.append(self.source)
        for result in self.results:
            out.declare(result, "asm_result")
        operands = (*self.results, *self.inputs)
        if not self.results[0].is_distributed:
            return out.statement(cpp.call(self.function, *map(out.scalar, operands)))
        layout, body = self.results[0].assigned_layout, list[cpp.Node]()
        with out.into(body), out.for_register(layout) as i:
            out.statement(cpp.call(self.function, *(out.element(value, layout) for value in operands)))
        header = f"for (int {i} = 0; {i} < {out.layout(layout)}::kRegisters; ++{i})"
        out.nodes += [cpp.Line("#pragma unroll"), cpp.Compound(header, body, out.trace)]


class Constraints(NamedTuple):
    letters: list[str]  # of the results, and then of the inputs
    ties: dict[int, int]  # an input, and the result whose register it starts in
    outputs: int

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(_REGISTERS[letter] for letter in self.letters)


def parse_constraints(text: str) -> Constraints:
    listed = [each for each in text.replace(" ", "").split(",") if each and not each.startswith("~")]
    letters, outputs = [each.lstrip("=&") for each in listed], sum(each.startswith("=") for each in listed)
    ties = {k: int(letter) for k, letter in enumerate(letters) if letter.isdigit() and int(letter) < outputs <= k}
    letters = [letters[ties.get(k, k)] for k in range(len(letters))]
    if unknown := set(letters) - set(_REGISTERS):
        raise TileValueError(f"the constraint `{min(unknown)}` is none of {', '.join(_REGISTERS)}")
    return Constraints(letters, ties, outputs)


def _function(asm: str, constraints: Constraints, is_pure: bool) -> tuple[str, str]:
    """The name and the text of the C++ function, which takes the results by reference."""
    letters, ties, outputs = constraints

    def operand(found: re.Match[str]) -> str:
        if found[0] in ("%", "$$"):
            return {"%": "%%", "$$": "$"}[found[0]]
        number = int(found[1] or found[2])
        if number >= len(letters):
            raise TileValueError(f"the assembly has `{found[0]}`, but there are only {len(letters)} constraints")
        return f"{'kt_p' if letters[number] == 'b' else '%'}{ties.get(number, number)}"

    text = re.sub(r"%|\$\$|\$(\d+)|\$\{(\d+)(?::\w+)?\}", operand, inspect.cleandoc(asm))
    for k in (k for k, letter in enumerate(letters) if letter == "b" and k not in ties):
        before, after = f"setp.ne.u32 kt_p{k}, %{k}, 0;", f"selp.u32 %{k}, 1, 0, kt_p{k};"
        text = f"{{ .reg .pred kt_p{k}; {before if k >= outputs or k in ties.values() else ''}\n{text}\n"
        text += f"{after if k < outputs else ''} }}"
    own = [{"b": "r", "c": "h"}.get(letter, letter) for letter in letters]
    entries = [f'"{"+" if k in ties.values() else "=" * (k < outputs)}{c}"(r{k})' for k, c in enumerate(own)]
    copies = "".join(f"  r{result} = r{k};\n" for k, result in ties.items())
    parameters = ", ".join(f"{_REGISTERS[c].cpp}{'&' * (k < outputs)} r{k}" for k, c in enumerate(letters))
    lists = [", ".join(entries[:outputs]), ", ".join(entries[outputs:]), *['"memory"'] * (not is_pure)]
    lines = "\n      ".join(json.dumps(line) for line in text.splitlines(keepends=True) or [""])
    rest = f"({parameters}) {{\n{copies}  asm{' volatile' * (not is_pure)}({lines}\n      : {' : '.join(lists)});\n}}"
    name = f"inline_asm_{zlib.crc32(rest.encode()):08x}"
    return name, f"KT_DEVICE void {name}{rest}"


def run(
    asm: str, constraints: Constraints, inputs: Sequence[Value], arrays: Sequence[Value], *, is_pure: bool
) -> list[Value]:
    """It may read `arrays`. Unless it is pure, it may also write them, and order memory."""
    kinds = (Kind.READ,) if is_pure else (Kind.READ, Kind.WRITE)
    touches = [effect for array in arrays for effect in accesses(array, *kinds)]
    if not is_pure:
        touches = [releases(Resource.OUTSIDERS), *touches, acquires(Resource.OUTSIDERS)]
    name, text = _function(asm, constraints, is_pure)
    source, dtypes = Foreign(text, builder().location, is_ptx=True), constraints.dtypes[: constraints.outputs]
    return builder().add(InlineAsm(name, source, tuple(inputs), dtypes, touches)).results
