"""The part of a module's PTX that one kernel can run."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from typing import NamedTuple

_DEFINITION = re.compile(
    r"^(?:\.(?:visible|weak|extern) +)*\.(?:(?:entry|func)\s+(?:\.attribute\(.*?\)\)\s*)?(?:\([^)]*\)\s*)?([\w$]+)"
    r"|(?:global|const)\b[^=;\n]*?([\w$]+)(?:\[\d*\])? *=)",
    re.MULTILINE,
)
_VARIABLE = re.compile(
    r"^(?:\.(?:visible|weak) +)?\.(global|const)\b[^=;\n]*?([\w$]+)(?:\[\d*\])? *([=;])", re.MULTILINE
)
_WORD = re.compile(r"(?<![\w$.%])%?[\w$]+")  # a symbol or a register, but not the `x` of `%tid.x`
# In a mangled name, a number that is no template argument, substitution or discriminator is the length of a word.
_NUMBER = re.compile(r"L[a-z]n?\d+E|[ST]\d+_|_\d+$|(\d+)")
_COMMENT = re.compile(r"//.*|^\s*\.(?:loc|file)\b.*", re.MULTILINE)
_INSTRUCTION = re.compile(r"(?:[\s{}]|[\w$]+:\s|@!?%?\w+)*([a-z]+)\S*\s+([^,]*),(.*)", re.DOTALL)
_ON_ADDRESSES = ("mov", "cvta", "cvt", "add", "sub", "mad", "and", "or", "selp", "setp")
# The driver gives a cooperative launch the address of the grid's barrier in these two registers.
_GRID_WORKSPACE = re.compile(r"%envreg[12]\b")


class Access(enum.Flag):
    READ = enum.auto()
    WRITE = enum.auto()


class Variable(NamedTuple):
    symbol: str
    is_constant: bool
    has_value: bool  # other than zeros
    access: Access

    @property
    def name(self) -> str:
        """Its name in C++, without its scopes."""
        name, rest = self.symbol, self.symbol if self.symbol.startswith("_Z") else ""
        while number := _NUMBER.search(rest):
            end = number.end() + int(number[1] or 0)
            name, rest = rest[number.end() : end] or name, rest[end:]
        return name

    @property
    def is_in_a_function(self) -> bool:
        return self.symbol.startswith("_ZZ")

    @property
    def identity(self) -> str:
        """Is the same in every module, whereas the symbol of an unnamed namespace is not."""
        return self.name if "_GLOBAL__N_" in self.symbol or "_INTERNAL_" in self.symbol else self.symbol


def entries(ptx: str) -> list[str]:
    return re.findall(r"^(?:\.\w+ +)*\.entry\s+([\w$]+)", ptx, re.MULTILINE)


def reached_from(ptx: str, roots: Iterable[str]) -> str:
    """Return the text of some kernels, and of every function and table that they name, at any depth."""
    return "\n".join(_definitions(ptx, roots).values())


def _definitions(ptx: str, roots: Iterable[str]) -> dict[str, str]:
    starts = list(_DEFINITION.finditer(ptx))
    texts: dict[str, str] = {}
    for each, end in zip(starts, [*(each.start() for each in starts[1:]), len(ptx)], strict=False):
        text = ptx[each.start() : end]
        # A comment after a definition names the next one, and so may a declaration.
        text = text[: text.rfind("\n}") + 2] if each[1] and "\n{" in text else text.partition(";")[0]
        texts[each[1] or each[2]] = texts.get(each[1] or each[2], "") + text
    found, pending = dict[str, str](), list(roots)
    while pending:
        if text := texts.pop(name := pending.pop(), ""):
            found[name] = text
            pending += texts.keys() & _WORD.findall(text)
    return found


def variables(ptx: str, kernel: str) -> list[Variable]:
    """Return those in global and constant memory that a kernel can use."""
    declared, found = _VARIABLE.findall(ptx), []
    texts = _definitions(ptx, [kernel]) if declared else {}
    words = {name: set(_WORD.findall(text)) for name, text in texts.items()}
    for space, symbol, end in declared:
        if users := [texts[name] for name in texts if name != symbol and symbol in words[name]]:
            access = Access.READ if space == "const" else _access(users, symbol)
            found.append(Variable(symbol, space == "const", end == "=", access))
    return found


def _access(functions: Iterable[str], symbol: str) -> Access:
    """Follow a variable's address through registers. Where it goes any further, anything may be done to it."""
    access = Access(0)
    for function in functions:
        statements = [(each, set(_WORD.findall(each))) for each in _COMMENT.sub("", function).split(";")]
        holders, known = {symbol}, 0
        while len(holders) > known:
            known = len(holders)
            for statement in (each for each, words in statements if not holders.isdisjoint(words)):
                parts = _INSTRUCTION.fullmatch(statement)
                opcode, first, rest = parts.groups() if parts else ("", "", "")
                if opcode in _ON_ADDRESSES:
                    holders.update(_WORD.findall(first))
                elif opcode in ("ld", "ldu"):
                    access |= Access.READ
                elif opcode == "st" and holders.isdisjoint(_WORD.findall(rest.rpartition("]")[2])):
                    access |= Access.WRITE
                else:
                    return Access.READ | Access.WRITE
    return access


def syncs_grid(ptx: str, kernel: str) -> bool:
    """Whether a kernel uses the grid's barrier of cooperative groups, which only a cooperative launch has."""
    return _GRID_WORKSPACE.search(ptx) is not None and _GRID_WORKSPACE.search(reached_from(ptx, [kernel])) is not None
