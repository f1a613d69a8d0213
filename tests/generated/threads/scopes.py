"""What the generator may use at one place in a program, so that the program has no race and one right result."""

import dataclasses
import enum

from generated.threads.scalars import DType, int32

SMALL = "small"  # the kind of an int32 from -8 to 7, whose bounds the compiler tries to follow
PAIR = "Pair"  # the kind of a struct. Every other kind is a dtype
COLUMNS = 4  # each thread's share of an array that the block has in common


class Together(enum.IntEnum):
    """The threads that are sure to get here together."""

    THREAD = 0
    WARP = 1
    BLOCK = 2


@dataclasses.dataclass(frozen=True)
class Variable:
    kind: DType | str
    is_uniform: bool = False  # the same in the whole block
    is_fixed: bool = False  # it is a loop's counter

    @property
    def may_be_unsized(self):
        return self.kind == SMALL or self.is_fixed

    @property
    def dtype(self):
        return int32 if self.kind == SMALL else self.kind


class Use(enum.Enum):
    OWN = "no other thread touches this part"
    READ = "no thread writes it"
    UPDATE = "all threads apply one commutative atomic"


@dataclasses.dataclass(frozen=True)
class Memory:
    """The part of an array whose subscripts start with `prefix`."""

    name: str
    kind: DType | str
    prefix: tuple[str, ...]
    extents: tuple[int, ...]
    use: Use
    atomic: str = ""
    is_local: bool = False
    is_common: bool = False  # the block has it in common, with a row for each thread


@dataclasses.dataclass(frozen=True)
class Scope:
    variables: dict[str, Variable]
    memories: dict[str, Memory]
    together: Together
    depth: int  # how much deeper statements may nest
    exits: tuple[str, ...] = ()  # the ways out that any thread may take
    uniform_exits: tuple[str, ...] = ()  # and those that only the whole block may
    wants_uniform: bool = False  # of expressions

    def but(self, **changes):
        """What is defined in the result does not show in this scope."""
        return dataclasses.replace(self, **{"variables": {**self.variables}, "memories": {**self.memories}, **changes})

    def apart(self, together=Together.THREAD, **changes):
        return self.but(**{"together": min(together, self.together), "uniform_exits": (), **changes})

    def readable(self, kind):
        usable = (name for name, each in self.variables.items() if each.is_uniform or not self.wants_uniform)
        return [name for name in usable if kind in (self.variables[name].kind, self.variables[name].dtype)]

    def assignable(self):
        is_converged = self.together == Together.BLOCK
        return [name for name, each in self.variables.items() if not each.is_fixed and is_converged >= each.is_uniform]

    def sources(self):
        uses = (Use.READ,) if self.wants_uniform else (Use.READ, Use.OWN)
        return [memory for memory in self.memories.values() if memory.use in uses]

    def owned(self):
        return [memory for memory in self.memories.values() if memory.use is Use.OWN]
