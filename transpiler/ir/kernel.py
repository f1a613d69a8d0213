"""A kernel: its body, its parameters, and the threads that run it."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from kt._core.abi import MmaReport, Options, Ownership, Parameter, SameExtent, Signature
from kt._core.dtypes import DType, float32
from kt._core.errors import Location
from kt._core.target import WARP, Target
from kt.transpiler.ir.core import FOREIGN, Block, Value


@dataclass(frozen=True)
class Group:
    """The threads that hold tiles, and the hardware barrier at which they meet."""

    count: int
    first: int = 0
    barrier: int = 0  # 0 only if the group is the whole block


class Thrift(enum.IntEnum):
    """How much speed a kernel gives up, so that the operands of its products fit in shared memory."""

    NONE = 0
    TURNS = 1  # products do not overlap, and their operands take turns in the same memory
    NO_RINGS = 2  # and each tile is loaded only when it is needed, through registers

    @property
    def cost(self) -> str:
        return ("nothing is given up", "its products run one at a time", "no load runs ahead of its product")[self]


@dataclass(eq=False)
class KernelIR:
    name: str
    location: Location
    doc: str
    names: tuple[str, ...]  # of the Python parameters
    signature: Signature
    options: Options
    body: Block = field(default_factory=Block)
    parameters: dict[Value, Parameter] = field(default_factory=dict)  # what a launch passes for each of the body's
    group: Group = Group(WARP)
    threads: int = WARP  # of the block: the group, and any others
    resident_blocks: int | None = None  # that an SM must have registers for
    cluster: int = 1
    scratch_bytes: int = 32 * 1024  # the most that a trip through shared memory uses at a time
    thrift: Thrift = Thrift.NONE
    products: list[MmaReport] = field(default_factory=list)
    unsized_float: DType = float32  # the dtype of literals, of `float` arguments and of what they alone make
    ownership: dict[int, tuple[Ownership, Location]] = field(default_factory=dict)  # by argument, with its first use
    same_extents: list[SameExtent] = field(default_factory=list)
    has_layouts: bool = False
    has_wgmma: bool = False

    @property
    def target(self) -> Target:
        return Target(self.options.arch)

    @property
    def tunes_subscripts(self) -> bool:
        """Only thread kernels have many, and checked mode keeps each as it is written."""
        return self.options.block is not None and not self.options.checked

    def add_parameter(self, value: Value, parameter: Parameter) -> None:
        self.parameters[value] = parameter
        self.body.parameters.append(value)
        self.body.parameters.sort(key=lambda each: self.parameters[each].argument)

    def written(self) -> set[int]:
        """The arguments that the kernel may write."""
        accesses = (access for op in self.body.walk() for access in (*op.accesses(), *(op.synchronises() or ())))
        return {access.memory for access in accesses if access.writes and isinstance(access.memory, int)}

    def unread(self) -> set[int]:
        """The arguments of which the kernel reads no element. A foreign pointer may lead into any."""
        read = {access.memory for op in self.body.walk() if not op.only_stores for access in op.accesses()}
        return set() if FOREIGN in read else set(range(len(self.signature.arguments))) - read
