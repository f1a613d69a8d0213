"""Constraints as part of a symbol, spelt as cuTile spells them.

| Constraint | Spelling |
|---|---|
| scalar | `Sf32` |
| array | `A2f32`; `_<axes as a hex mask><facts>` for each set of axes; `_p16g0iw` for the whole |
| list, tuple, dataclass | `Lg0i<element>`, `T2<items>`, `D<module><name>2<fields>` |
| constant | `I5`, `I_5`, `B1`, `F<bits>`, `Cn_`, `Cs_<text>`, `Cd_f32`, `Ce_<module><name><member>` |
"""

from __future__ import annotations

import enum
import re
import struct
from collections.abc import Iterable, Sequence
from typing import Any

from kt._core.dtypes import BY_NAME, DType, int32, int64
from kt._core.errors import HintError
from kt.compilation._constraints import (
    ArrayConstraint,
    ConstantConstraint,
    DataclassConstraint,
    ListConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
    walk,
)

# The facts about an axis: each one's letter, and the value that says nothing.
_FACTS = {
    "shape_constant": ("s", None),
    "shape_divisible_by": ("i", 1),
    "stride_constant": ("t", None),
    "stride_divisible_by": ("v", 1),
    "stride_lower_bound_incl": ("l", None),
}
_ABBREVIATIONS = {"bool_": "b8", "uint": "u", "int": "i", "float": "f"}
_INTEGER = r"_?\d+"


def _code(dtype: DType) -> str:
    return re.sub(r"bool_|uint|int|float|_e\d", lambda part: _ABBREVIATIONS.get(part[0], ""), dtype.name)


def _integer(value: int) -> str:
    return str(value).replace("-", "_")


def _text(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        if match[0] == "_":
            return "__"
        return f"_{code:02x}" if code < 2**8 else f"_u{code:04x}" if code < 2**16 else f"_w{code:08x}"

    return re.sub(r"[^A-Za-z0-9]", escape, text) + "_z"


def _class(kind: type) -> str:
    return _text(kind.__module__) + _text(kind.__qualname__)


def mangle(parameters: Sequence[ParameterConstraint]) -> str:
    groups = list(dict.fromkeys(name for each in walk(parameters) for name in getattr(each, "alias_groups", ())))
    return "".join(f"_{_spell(parameter, groups)}" for parameter in parameters)


def _spell(constraint: ParameterConstraint, groups: list[str]) -> str:
    aliases = "".join(f"g{n:x}" for n in sorted(map(groups.index, getattr(constraint, "alias_groups", ()))))
    if isinstance(constraint, ScalarConstraint):
        return f"S{_code(constraint.dtype)}"
    if isinstance(constraint, ArrayConstraint):
        return _spell_array(constraint, aliases)
    if isinstance(constraint, ListConstraint):
        return f"L{aliases}{'i' * constraint.elements_may_alias}{_spell(constraint.element, groups)}"
    if isinstance(constraint, TupleConstraint):
        return f"T{len(constraint.items)}" + "".join(_spell(item, groups) for item in constraint.items)
    if isinstance(constraint, DataclassConstraint):
        fields = constraint.fields
        return f"D{_class(constraint.cls)}{len(fields)}" + "".join(_spell(field, groups) for field in fields)
    assert isinstance(constraint, ConstantConstraint)
    return _spell_constant(constraint.value)


def _spell_array(array: ArrayConstraint, aliases: str) -> str:
    by_mask: dict[int, str] = {}
    for name, (letter, nothing) in _FACTS.items():
        values = getattr(array, name)
        for value in set(values) - {nothing}:
            mask = sum(1 << axis for axis, each in enumerate(values) if each == value)
            by_mask[mask] = by_mask.get(mask, "") + letter + _integer(value)
    whole = f"p{array.base_addr_divisible_by}" * (array.base_addr_divisible_by > 1) + aliases
    whole += "i" * array.may_alias_internally + "w" * (array.index_dtype is int64)
    axes = "".join(f"_{mask:x}{facts}" for mask, facts in sorted(by_mask.items()))
    return f"A{array.ndim}{_code(array.dtype)}{axes}" + (f"_{whole}" if whole else "")


def _spell_constant(value: object) -> str:
    if isinstance(value, enum.Enum):
        return f"Ce_{_class(type(value))}{_text(value.name)}"
    if isinstance(value, bool):
        return f"B{value:d}"
    if isinstance(value, int):
        return f"I{_integer(value)}"
    if isinstance(value, float):
        return f"F{struct.pack('>d', value).hex()}"
    if isinstance(value, DType):
        return f"Cd_{_code(value)}"
    return f"Cs_{_text(value)}" if isinstance(value, str) else "Cn_"


class Reader:
    """Reads constraints back. A symbol names classes, and only those that the caller lists are ever looked up."""

    def __init__(self, text: str, classes: Iterable[type]) -> None:
        self._rest = text
        self._classes = {_class(kind): kind for kind in classes}

    def parameters(self) -> list[ParameterConstraint]:
        found = []
        while self._rest:
            self._expect("_")
            found.append(self._constraint())
        return found

    def _take(self, pattern: str) -> str:
        match = re.match(pattern, self._rest)
        self._rest = self._rest[match.end() if match else 0 :]
        return match[0] if match else ""

    def _expect(self, pattern: str) -> str:
        if not (taken := self._take(pattern)):
            raise HintError(f"a mangled name cannot go on with {self._rest!r}")
        return taken

    def _integer(self) -> int:
        return int(self._expect(_INTEGER).replace("_", "-"))

    def _dtype(self) -> DType:
        codes = {_code(dtype): dtype for dtype in BY_NAME.values()}
        return codes[self._expect("|".join(sorted(codes, key=len, reverse=True)))]

    def _raw_text(self) -> str:
        return self._expect(r"(?:[A-Za-z0-9]|__|_[0-9a-f]{2}|_u[0-9a-f]{4}|_w[0-9a-f]{8})*_z")

    def _text(self) -> str:
        escape = r"__|_([0-9a-f]{2})|_u([0-9a-f]{4})|_w([0-9a-f]{8})"
        return re.sub(escape, lambda m: chr(int(m[m.lastindex], 16)) if m.lastindex else "_", self._raw_text()[:-2])

    def _class(self) -> Any:
        if (name := self._raw_text() + self._raw_text()) not in self._classes:
            raise HintError(
                f"a mangled name holds the class {name}, which is not allowed",
                help="list it in allowed_dataclasses or allowed_enums",
            )
        return self._classes[name]

    def _groups(self) -> list[str]:
        return [f"group{int(number, 16)}" for number in self._take("(g[0-9a-f]+)*").split("g")[1:]]

    def _constraint(self) -> ParameterConstraint:
        kind = self._expect("[SALTDIBF]|C[nsde]_")
        if kind == "S":
            return ScalarConstraint(self._dtype())
        if kind == "A":
            return self._array()
        if kind == "L":
            groups, may_alias, _ = self._groups(), bool(self._take("i")), self._expect("A")
            return ListConstraint(self._array(), alias_groups=groups, elements_may_alias=may_alias)
        if kind == "T":
            return TupleConstraint([self._constraint() for _ in range(self._integer())])
        if kind == "D":
            return DataclassConstraint(self._class(), [self._constraint() for _ in range(self._integer())])
        return ConstantConstraint(self._constant(kind))

    def _constant(self, kind: str) -> Any:
        if kind == "I":
            return self._integer()
        if kind == "B":
            return self._expect("[01]") == "1"
        if kind == "F":
            return struct.unpack(">d", bytes.fromhex(self._expect("[0-9a-f]{16}")))[0]
        if kind == "Ce_":
            members, name = getattr(self._class(), "__members__", {}), self._text()
            if name not in members:
                raise HintError(f"a mangled name holds the member `{name}`, which its enum lacks")
            return members[name]
        return self._text() if kind == "Cs_" else self._dtype() if kind == "Cd_" else None

    def _array(self) -> ArrayConstraint:
        ndim, dtype = int(self._expect(r"\d{1,2}")), self._dtype()
        facts: dict[str, Any] = {name: [nothing] * ndim for name, (_, nothing) in _FACTS.items()}
        while axes := self._take("_[0-9a-f]+"):
            for name, (letter, _) in _FACTS.items():
                if self._take(letter):
                    value, mask = self._integer(), int(axes[1:], 16)
                    facts[name] = [value if mask >> axis & 1 else old for axis, old in enumerate(facts[name])]
        self._take("_(?=[pgiw])")
        return ArrayConstraint(
            dtype,
            ndim,
            base_addr_divisible_by=self._integer() if self._take("p") else 1,
            alias_groups=self._groups(),
            may_alias_internally=bool(self._take("i")),
            index_dtype=int64 if self._take("w") else int32,
            **facts,
        )
