"""A kernel: its body, its parameters, and the threads that run it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kt._core.abi import (
    GridParameter,
    LaunchSizedArray,
    MmaReport,
    Options,
    Ownership,
    Parameter,
    SameExtent,
    Signature,
    Width,
)
from kt._core.dtypes import DType, float32
from kt._core.errors import Location
from kt._core.target import WARP, Target
from kt.transpiler.ir.core import Block, Value
from kt.transpiler.ir.smem import SCRATCH, Allocation, Pool, Request

if TYPE_CHECKING:
    from kt.transpiler.schedule import Schedule


@dataclass(frozen=True)
class Group:
    """Threads that work together, and the hardware barrier at which they meet.

    From the lowest up, the bits of a thread's number are its place in its CTA, that CTA's place in a cluster, and a
    chunk of the tile. The same real threads take all the chunks in turn.
    """

    count: int
    first: int = 0
    barrier: int = 0  # 0 only if the group is the whole block
    ctas: int = 1
    chunks: int = 1

    @property
    def in_cta(self) -> int:
        return self.count // self.ctas // self.chunks

    @property
    def cta_mask(self) -> int:
        return (self.ctas - 1) * self.in_cta

    @property
    def chunk_mask(self) -> int:
        return (self.chunks - 1) * self.ctas * self.in_cta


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
    group: Group = Group(WARP)  # that holds the tiles; a `Role` may start it at another thread
    threads: int = WARP  # of a CTA: the group's, and any others
    mapping: GridParameter = GridParameter()  # how many CTAs take how many blocks, if they differ
    cluster: int = 1
    scratch_bytes: int = 32 * 1024  # the most that one operation takes through shared memory at a time
    fewest_threads: int = 1  # that a block may be given, so that none has too much to do
    schedule: Schedule = field(init=False)  # the planner makes it
    latencies: dict[Location, int] = field(default_factory=dict)  # the hints of loads and stores
    mma_reports: list[MmaReport] = field(default_factory=list)
    unsized_float: DType = float32  # the dtype of literals, of `float` arguments and of what they alone make
    ownership: dict[int, tuple[Ownership, Location]] = field(default_factory=dict)  # by argument, with its first use
    same_extents: list[SameExtent] = field(default_factory=list)
    vector_arguments: set[int] = field(default_factory=set)  # of which a thread would move vectors, were they aligned
    widths: tuple[Width, ...] = ()  # for each argument; `signature` has only the alignment that these can use
    captured: list[tuple[str, int]] = field(default_factory=list)  # as in `Program`
    smem: Allocation | None = None
    launch_sized: list[LaunchSizedArray] = field(default_factory=list)  # these follow `smem`
    dynamic_shared: Value | None = None  # the bytes that the hint `shared_bytes` asks for, in the front end
    has_layouts: bool = False
    has_async_mma: bool = False
    syncs_grid: bool = False  # so its launch is cooperative

    @property
    def target(self) -> Target:
        return Target(self.options.arch)

    @property
    def has_warpgroups(self) -> bool:
        """Whether its warps work in fours, to multiply or in roles. Such code runs on its own architecture alone."""
        return self.has_async_mma or self.schedule.has_producer

    @property
    def takes_pointers(self) -> bool:
        """Whether some argument has no extents, so that its loads may fault and need more instructions to place."""
        return self.signature.has_pointers

    @property
    def tunes_subscripts(self) -> bool:
        """Only thread kernels have many, and checked mode keeps each as it is written."""
        return self.options.block is not None and not self.options.checked

    def scratch(self, count: int, size_bytes: int) -> Request:
        """Scratch memory for `count` items. If not all fit, the operation takes them through in several rounds."""
        return Request(SCRATCH, size_bytes * max(1, min(count, self.scratch_bytes // size_bytes)), pool=Pool.TEMPORARY)

    def add_parameter(self, value: Value, parameter: Parameter) -> None:
        self.parameters[value] = parameter
        self.body.parameters.append(value)
        self.body.parameters.sort(key=lambda each: (self.parameters[each].argument < 0, self.parameters[each].argument))
