"""The one struct that is a kernel's shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from kt._core.abi import VECTOR_BYTES, SharedBuffer
from kt.transpiler import cpp
from kt.transpiler.cpp.declarations import Struct
from kt.transpiler.cpp.names import Names


@dataclass(frozen=True)
class _Member:
    name: str
    declaration: str
    size_bytes: int


class SharedMemory:
    """Members at the same offset form a union."""

    def __init__(self, variable: str) -> None:
        self.variable = variable
        self._unions: dict[int, dict[object, _Member]] = {}
        self._names = Names(())

    def member(self, offset_bytes: int, size_bytes: int, name_hint: str, type: str, brackets: str = "") -> cpp.Expr:
        """Declare a member, unless its union has the same one already."""
        union, key = self._unions.setdefault(offset_bytes, {}), (type, brackets, name_hint if brackets else "")
        if key not in union:
            name = self._names.local(name_hint)
            aligned = f"alignas({VECTOR_BYTES}) " * bool(brackets)
            union[key] = _Member(name, f"{aligned}{type} {name}{brackets};", size_bytes)
        return cpp.Expr(f"{self.variable}.{union[key].name}")

    def buffers(self) -> tuple[SharedBuffer, ...]:
        unions = sorted(self._unions.items())
        return tuple(SharedBuffer(m.name, offset, m.size_bytes) for offset, union in unions for m in union.values())

    def struct(self, name: str) -> Struct:
        lines: list[str] = []
        for _, union in sorted(self._unions.items()):
            declarations = [member.declaration for member in union.values()]
            lines += declarations if len(union) == 1 else ["union {", *(cpp.INDENT + d for d in declarations), "};"]
        return Struct("The block's shared memory.", name, lines)
