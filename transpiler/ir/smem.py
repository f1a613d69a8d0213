"""Shared memory: what operations ask for, and where `passes/allocate_smem.py` puts it."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field

from kt._core.abi import VECTOR_BYTES


class Buffer:
    """Shared memory that one operation writes for its own use. The clones of that operation use the same."""


SCRATCH = Buffer()  # for all operations that need much memory, and only while they run


class Pool(enum.Enum):
    """Buffers of one pool may share memory, if their lifetimes do not overlap."""

    TEMPORARY = "needed only while its operation runs"
    OPERAND = "needed until the last use of its operation's result"
    CP_ASYNC = "the stages of a loop that has no other pipeline inside, and drains its own at every exit"


@dataclass(frozen=True)
class Request:
    buffer: Hashable
    size_bytes: int
    alignment: int = VECTOR_BYTES
    pool: Pool | None = None  # without one, it keeps its memory throughout the kernel


@dataclass(eq=False)
class Place:
    """Bytes that one buffer has to itself, or that several use in turn."""

    size_bytes: int = 0
    alignment: int = VECTOR_BYTES
    offset_bytes: int = 0


@dataclass
class Allocation:
    places: dict[Hashable, Place] = field(default_factory=dict)  # by buffer

    @property
    def size_bytes(self) -> int:
        end = max((place.offset_bytes + place.size_bytes for place in self.places.values()), default=0)
        return end + -end % VECTOR_BYTES
