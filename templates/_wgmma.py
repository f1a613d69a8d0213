"""The `wgmma` family: each instruction's header is rendered from its name."""

from __future__ import annotations

import re
from dataclasses import dataclass

from kt._core.errors import TileInternalError

_HEADER = re.compile(r"kt/ptx/(wgmma_m64n(\d+)k(\d+)_([a-z0-9]+)_([a-z0-9]+)_([a-z0-9]+))\.cuh")
# The operand types that may be multiplied together, their K, and their accumulators.
_FAMILIES = (
    (("f16",), 16, ("f32", "f16")),
    (("bf16",), 16, ("f32",)),
    (("tf32",), 8, ("f32",)),
    (("e4m3", "e5m2"), 32, ("f32", "f16")),
    (("s8", "u8"), 32, ("s32",)),
)
_REGISTER_TYPES = {"f32": "float", "f16": "unsigned", "s32": "int"}
_SLOTS_PER_LINE = 16
_OPERANDS_PER_LINE = 8


@dataclass(frozen=True)
class Form:
    """One overload: A is in shared memory, or in registers."""

    a_parameter: str
    requirement: str  # on the template's parameters, if any
    predicate_slot: str
    slots: str  # the PTX operands after the accumulator
    inputs: str


@dataclass(frozen=True)
class WgmmaSpec:
    """The context of wgmma.cuh.j2 and host/wgmma.cuh.j2."""

    name: str
    n: int
    k: int
    acc: str
    a: str
    b: str
    mnemonic: str
    register_type: str
    num_registers: int
    acc_slots: tuple[str, ...]  # in lines
    acc_operands: tuple[str, ...]  # in lines
    forms: tuple[Form, ...]


def parse_header_name(header: str) -> WgmmaSpec | None:
    """Describe the instruction of a header such as `kt/ptx/wgmma_m64n256k16_f32_bf16_bf16.cuh`; None for others."""
    match = _HEADER.fullmatch(header)
    if not match:
        return None
    name, n, k, acc, a, b = match[1], int(match[2]), int(match[3]), match[4], match[5], match[6]
    known = any(a in types and b in types and k == depth and acc in sums for types, depth, sums in _FAMILIES)
    if not known or not 8 <= n <= 256 or n % (16 if acc == "s32" and n > 32 else 8):
        raise TileInternalError(f"there is no instruction {name}")

    count = n // 4 if acc == "f16" else n // 2
    constraint = "+f" if acc == "f32" else "+r"
    return WgmmaSpec(
        name,
        n,
        k,
        acc,
        a,
        b,
        mnemonic=f"wgmma.mma_async.sync.aligned.m64n{n}k{k}{'.satfinite' if acc == 's32' else ''}.{acc}.{a}.{b}",
        register_type=_REGISTER_TYPES[acc],
        num_registers=count,
        acc_slots=_in_lines([f"%{i}" for i in range(count)], _SLOTS_PER_LINE),
        acc_operands=_in_lines([f'"{constraint}"(d[{i}])' for i in range(count)], _OPERANDS_PER_LINE),
        forms=tuple(_form(count, in_registers, scales=acc != "s32", majors=k == 16) for in_registers in (False, True)),
    )


def _form(first_slot: int, a_in_registers: bool, *, scales: bool, majors: bool) -> Form:
    inputs: list[str] = []

    def slot(operand: str) -> str:
        inputs.append(operand)
        return f"%{first_slot + len(inputs) - 1}"

    a = "{" + ", ".join(slot(f'"r"(a[{i}])') for i in range(4)) + "}" if a_in_registers else slot('"l"(a.bits())')
    slots = [a, slot('"l"(b.bits())'), "p"]
    predicate = slot('"r"(int(accumulate))')
    if scales:
        slots += ["1", "1"]
    free = [] if not majors else ["B"] if a_in_registers else ["A", "B"]
    slots += [slot(f'"n"(int({operand}))') for operand in free]
    return Form(
        a_parameter="const unsigned* a" if a_in_registers else "Descriptor a",
        requirement=" && ".join(f"{operand} == Major::K" for operand in "AB" if operand not in free),
        predicate_slot=predicate,
        slots=", ".join(slots),
        inputs=", ".join(inputs),
    )


def _in_lines(items: list[str], per_line: int) -> tuple[str, ...]:
    """Join items with commas, and cut the text into lines."""
    starts = range(0, len(items), per_line)
    return tuple(", ".join(items[i : i + per_line]) + ("," if i != starts[-1] else "") for i in starts)
