"""The one struct that is a kernel's shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from kt._core.abi import VECTOR_BYTES, SharedBuffer
from kt.transpiler import cpp
from kt.transpiler.cpp.declarations import Struct
from kt.transpiler.cpp.names import Names

SCRATCH = "scratch"  # the place of all buffers that an operation needs only while it runs


@dataclass(frozen=True)
class Member:
    name: str
    type: str
    declaration: str
    size_bytes: int
    alignment: int


class SharedMemory:
    """Members that are given the same place take turns in it, as a union."""

    def __init__(self, variable: str) -> None:
        self.variable = variable
        self._places: dict[object, list[Member]] = {}
        self._names = Names(())

    def object(self, name_hint: str, type: str, size_bytes: int, alignment: int, place: str | None = None) -> cpp.Expr:
        member = next((each for each in self._places.get(place, ()) if each.type == type), None)
        if member is None:
            name = self._names.local(name_hint)
            member = Member(name, type, f"{type} {name};", size_bytes, alignment)
            self._places.setdefault(place or member, []).append(member)
        return cpp.Expr(f"{self.variable}.{member.name}")

    def array(self, name_hint: str, type: str, count: int, size_bytes: int) -> cpp.Expr:
        return self.declared(name_hint, type, f"[{count}]", size_bytes)

    def scratch(self, name_hint: str, type: str, count: int, size_bytes: int) -> cpp.Expr:
        return self.declared(name_hint, type, f"[{count}]", size_bytes, SCRATCH)

    def declared(self, name_hint: str, type: str, brackets: str, size_bytes: int, place: str | None = None) -> cpp.Expr:
        name = self._names.local(name_hint)
        member = Member(name, type, f"alignas({VECTOR_BYTES}) {type} {name}{brackets};", size_bytes, VECTOR_BYTES)
        self._places.setdefault(place or member, []).append(member)
        return cpp.Expr(f"{self.variable}.{name}")

    def members(self) -> list[Member]:
        return [member for union in self._in_order() for member in union]

    def _in_order(self) -> list[list[Member]]:
        """The strictest alignments come first, which leaves no gaps."""
        ordered = sorted(self._places, key=lambda place: (-_alignment(self._places[place]), place == SCRATCH))
        return [self._places[place] for place in ordered]

    def buffers(self) -> tuple[SharedBuffer, ...]:
        found, offset = list[SharedBuffer](), 0
        for union in self._in_order():
            offset += -offset % _alignment(union)
            found += [SharedBuffer(member.name, offset, member.size_bytes) for member in union]
            offset += max(member.size_bytes for member in union)
            offset += -offset % _alignment(union)
        return tuple(found)

    @property
    def size_bytes(self) -> int:
        end = max((buffer.offset_bytes + buffer.size_bytes for buffer in self.buffers()), default=0)
        return end + -end % VECTOR_BYTES

    def struct(self, name: str) -> Struct:
        lines: list[str] = []
        for union in self._in_order():
            declarations = [member.declaration for member in union]
            lines += declarations if len(union) == 1 else ["union {", *(cpp.INDENT + d for d in declarations), "};"]
        comment = f"The block's shared memory: {self.size_bytes:,} bytes, which a launch must ask for."
        return Struct(comment, name, lines)


def _alignment(union: list[Member]) -> int:
    return max(member.alignment for member in union)
