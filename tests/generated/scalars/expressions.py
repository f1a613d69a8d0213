"""Draws expressions as text. Each is bracketed, and `ast.unparse` later drops the brackets that are not needed."""

from __future__ import annotations

import enum
import random
import re
from dataclasses import dataclass, field, replace


class Kind(enum.Enum):
    INT = "i"
    FLOAT = "f"
    BOOL = "c"


@dataclass(frozen=True)
class Helper:
    name: str
    parameters: tuple[Kind, ...]
    result: Kind


@dataclass(frozen=True)
class Scope:
    readable: dict[Kind, tuple[str, ...]]
    assignable: dict[str, Kind] = field(default_factory=dict)
    helpers: tuple[Helper, ...] = ()
    has_arrays: bool = False
    can_break: bool = False
    result: Kind | None = None  # of the helper that it is in

    def with_name(self, name: str, kind: Kind, *, assignable: bool = False) -> Scope:
        """A new name is listed twice, so that values are used and not only made."""
        readable = {**self.readable, kind: (*self.readable[kind], name, name)}
        return replace(self, readable=readable, assignable=self.assignable | ({name: kind} if assignable else {}))


# In a form, a capital stands for a part that is drawn in its turn:
#   I F B  an integer, a float, a bool      M  an integer that is likely to fit int32     C  anything with a truth value
#   D E    an integer, a float that is not zero        N X  an integer, a float literal       S  the count of a shift
#   K      an integer from 0 to 6           R  a comparison operator                      V  a generator's variable
#   J G H  an integer, a float, a bool that may use V                                     T  what V runs over
# No form fails on constants, since a compiler may refuse that even where it never runs.
_FORMS = {
    "I": [
        *("I + I", "I - I", "I * M", "M * M", "M * M + I", "I * N", "N * I", "I + N", "N - I", "-I", "abs(I)"),
        *("I // D", "I % D", "divmod(I, D)[0]", "divmod(I, D)[1]", "M ** 2", "3 ** K", "M ** (K % 3)"),
        *("M << S", "1 << S", "(1 << S) - 1", "I >> S", "I & I", "I | I", "I ^ I", "I & N", "~I"),
        *("min(I, I)", "max(I, I)", "max(I, N, I)", "I if C else I", "I if C else N", "N if C else I"),
        *("M or I", "M and I", "M or N", "K or M or I", "B and I", "B * I", "I + B", "int(B)"),
        *("math.ceil(M / D)", "math.floor(M / D)", "int(M / D)", "round(M / D)", "round(M / 2)"),
        *("math.ceil(F)", "math.floor(F)", "math.trunc(F)", "int(F)", "round(F)", "int(F * 1e9)"),
        *("sum(J for V in T)", "sum(H for V in T)"),
    ],
    "M": [
        *("M + M", "M - M", "M // D", "M % D", "M + 1", "M - 2", "-M", "M & 255", "M >> K", "K * 3", "K - 3"),
        *("min(M, M)", "M if C else M", "M or M", "I"),
    ],
    "F": [
        *("F + F", "F - F", "F * F", "F / E", "F * X", "X * F", "F + X", "X - F", "X / E", "-F", "abs(F)"),
        *("M / D", "M / D", "1 / D", "1.0 / D", "M * X", "M + X", "X * K", "F * M", "F + M", "F / D", "float(M)"),
        *("F // E", "F % E", "M // E", "M % E", "F // D", "F % D", "divmod(F, E)[0]", "divmod(F, E)[1]"),
        *("F ** 2", "(abs(F) + 0.5) ** X", "(abs(F) + 0.5) ** -K", "0.5 ** K", "(abs(M) + 1) ** 0.5"),
        *("2 ** -K * X", "F + 2 ** -K", "F * 10 ** -K", "F * 2 ** (K - 3)", "math.sqrt(2 ** -K)"),
        *("math.sqrt(abs(M))", "math.log(abs(M) + 2)", "math.log2(abs(M) + 2)", "math.sin(M)", "math.exp(-K)"),
        *("math.hypot(M, M)", "math.pow(K, 1.5)", "math.atan(M)", "math.sin(math.pi * (K / 13))"),
        *("math.sqrt(abs(F))", "math.cos(F)", "math.tanh(F)", "math.expm1(F % 3)", "math.log1p(abs(F))"),
        *("min(F, F)", "max(F, F)", "min(F, X, F)", "max(F, 0)", "min(M, F)", "max(X, F)"),
        *("F if C else F", "X if C else X", "F if C else 0", "F or F", "F and F", "F or 1", "K or X", "B * F", "B * X"),
        *("sum(G for V in T)", "sum(G for V in T) / 3"),
    ],
    "B": [
        *("M R M", "M R N", "I R I", "F R F", "F R X", "M R F", "M / D R X", "K * 0.1 R X", "M % 2 == 0"),
        *("M R M R M", "X R F R F", "0 <= M < N", "not C", "bool(C)", "B and B", "B or B", "B == B", "B if C else B"),
        *("M in (M, N, K)", "K not in (1, 2, K)", "K in (J for V in T)", "F not in (G for V in T)"),
        *("any(H for V in T)", "all(H for V in T)", "math.isnan(F)"),
    ],
    "C": ["B", "B", "B", "B", "B", "M", "K", "F", "C and C", "C or C", "not C"],
    "D": ["M or 1", "K + 1", "-1 - K", "abs(M) + 1", "M | 1"],
    "E": ["F or 1.0", "abs(F) + 0.1", "K + 0.5", "-0.1 * (K + 1)"],
    "K": ["M % 7", "M % 3", "M & 3"],
    "S": ["K", "M % 45", "M & 31", "K * 7", "K + 30"],
}
_ARRAY_FORMS = {
    "I": ["ns[K] + I", "I * ns[K]", "ns[K] & I", "I - ns[-1 - K]"],
    "F": ["xs[K] * F", "F + xs[-1 - K]", "min(odd[0], F)", "min(F, odd[0])", "max(odd[0], F)", "max(F, odd[K % 2], F)"],
    "B": ["I R ns[K]", "ns[K] & (1 << S) != 0", "odd[K % 2] R F"],
}
_LITERALS = {
    "N": "0 1 2 3 7 -1 -5 255 1000 65536 1000003 2147483647 -2147483648 4294967296".split(),
    "X": "0.1 0.3 -0.7 0.5 1.0 1.5 2.0 -2.5 1e-3 3.141592653589793 0.30000001".split(),
    "D": "2 3 7 -3 10 256 1000".split(),
    "E": "0.1 0.25 -0.3 1.5 3.0".split(),
    "S": "1 5 16 31 32 40".split(),
    "R": "< <= > >= == !=".split(),
    "T": ["range(3)", "range(1, 5)", "(-1, 0, 1)", "(2, 5)"],
}
_LETTERS = {Kind.INT: "I", Kind.FLOAT: "F", Kind.BOOL: "B"}
_KINDS = {"I": Kind.INT, "M": Kind.INT, "F": Kind.FLOAT, "B": Kind.BOOL, "C": Kind.BOOL}
_IN_GENERATOR = {"J": "I + V", "G": "F * V + X", "H": "M R V"}


class Expressions:
    def __init__(self, draws: random.Random) -> None:
        self.draws = draws
        self._names = 0

    def chance(self, probability: float) -> bool:
        return self.draws.random() < probability

    def name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def of(self, kind: Kind, scope: Scope, depth: int = 2) -> str:
        return self._part(_LETTERS[kind], scope, depth)

    def filled(self, form: str, scope: Scope, depth: int = 1) -> str:
        variable = self.name("v") if "V" in form else ""

        def part(found: re.Match[str]) -> str:
            if found[0] in _IN_GENERATOR:
                inner = _IN_GENERATOR[found[0]].replace("V", variable)
                return f"({self.filled(inner, scope.with_name(variable, Kind.INT), depth)})"
            return variable if found[0] == "V" else self._part(found[0], scope, depth)

        return re.sub(r"\b[A-Z]\b", part, form)

    def call(self, helper: Helper, scope: Scope, depth: int = 1) -> str:
        return f"{helper.name}({', '.join(self.of(kind, scope, depth) for kind in helper.parameters)})"

    def _part(self, letter: str, scope: Scope, depth: int) -> str:
        is_leaf = depth <= 0 or self.chance(0.2 if letter in "IFBC" else 0.6)
        if letter in _LITERALS and (letter not in _FORMS or self.chance(0.5)):
            literal = self.draws.choice(_LITERALS[letter])
            return f"({literal})" if literal.startswith("-") else literal
        if letter == "K" and scope.has_arrays and is_leaf:
            return "k"
        if letter in _KINDS and is_leaf and scope.readable[_KINDS[letter]] and (letter not in "BC" or self.chance(0.3)):
            return self.draws.choice(scope.readable[_KINDS[letter]])
        if letter in "BC" and is_leaf:
            return f"({self.filled(self.draws.choice(['M R M', 'F R X', 'K R 3']), scope, 0)})"
        helpers = [helper for helper in scope.helpers if _LETTERS[helper.result] == letter]
        if helpers and self.chance(0.1):
            return self.call(self.draws.choice(helpers), scope, depth - 1)
        forms = _FORMS[letter] + _ARRAY_FORMS.get(letter, []) * scope.has_arrays
        return f"({self.filled(self.draws.choice(forms), scope, depth - 1)})"
