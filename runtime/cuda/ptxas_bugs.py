"""Find the traces that known faults of ptxas's optimiser leave in a cubin. No level but 0 avoids those faults.

NVIDIA does not document machine code. The fields below were read off nvdisasm's listings for sm_75 to sm_120. A trace
can also stand in a right program, which then only loses speed.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

_PLOP3, _UPLOP3, _VIMNMX = 0x01C, 0x09C, 0x048  # the low 9 bits of an instruction
_NO_PREDICATE = 7
_EXECUTABLE = 4  # a flag of ELF sections
# The releases of NVRTC that compile this fault's reproducers rightly. Every other is checked, so a new one is too.
_WITHOUT_THE_MINIMUM_FAULT = ((12, 4), (12, 5), (12, 6), (13, 4), (13, 5))


def find(cubin: bytes, release: tuple[int, int]) -> str | None:
    """Describe the first computation that may be wrong in a cubin from this release of NVRTC."""
    checks_minimum = release not in _WITHOUT_THE_MINIMUM_FAULT
    for low, high in _instructions(cubin):
        opcode = low & 0x1FF
        if opcode in (_PLOP3, _UPLOP3) and _has_lost_a_result(low, high):
            return "a choice between two logical operations on the same truth values"
        if opcode == _VIMNMX and checks_minimum and _has_one_predicate_for_both_halves(high):
            return "a comparison of an 8- or 16-bit minimum or maximum with one of its operands"
    return None


def _instructions(cubin: bytes) -> Iterator[tuple[int, int]]:
    """Yield the two halves of each instruction."""
    if not cubin:  # only PTX was asked for
        return
    table, entry_bytes, entries = struct.unpack_from("<Q10xHH", cubin, 0x28)
    for entry in range(entries):
        flags, start, size = struct.unpack_from("<8xQ8xQQ", cubin, table + entry * entry_bytes)
        if flags & _EXECUTABLE:
            yield from struct.iter_unpack("<QQ", cubin[start : start + size - size % 16])


def _predicate_results(high: int) -> tuple[int, int]:
    return high >> 17 & 7, high >> 20 & 7


def _has_lost_a_result(low: int, high: int) -> bool:
    """Every ptxas from 12.4 to 13.5 fuses `a & b` and `a | b` into one instruction with two truth tables.

    When a later step needs only one of the results, it keeps the first, whichever was meant.
    """
    first, second = (high >> 8 & 0x1F) << 3 | high & 7, low >> 16 & 0xFF
    fillers = 0, (first << 4 | first >> 4) & 0xFF  # of an instruction that never had a second result
    return _predicate_results(high)[1] == _NO_PREDICATE and second not in fillers


def _has_one_predicate_for_both_halves(high: int) -> bool:
    """ptxas 12.8 to 13.3 take `min(a, b) == a` from the packed 16-bit instruction, and may then swap its operands."""
    first, second = _predicate_results(high)
    return bool(high & 0x200) and first == second != _NO_PREDICATE
