"""Every choice of how a kernel uses the GPU. `planner/` makes it, passes apply it, and `kt explain` shows it.

A part that has not been planned has its plainest value, under which the kernel is slow but right.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from kt._core.dtypes import DType
from kt._core.errors import Location
from kt.transpiler.hw.atoms import Atom
from kt.transpiler.hw.mma import Wgmma, WgmmaWait
from kt.transpiler.hw.persistent import LongestFirst
from kt.transpiler.hw.pipeline import CopyKind, Pipeline
from kt.transpiler.hw.smem import StoreToSmem
from kt.transpiler.hw.stagger import Stagger
from kt.transpiler.hw.tma_store import Boxes, StoreBuffer
from kt.transpiler.ir.control import For
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.types import Shape
from kt.transpiler.layout.fragments import FRAGMENT_COLUMNS
from kt.transpiler.layout.registers import next_power_of_2
from kt.transpiler.ops.elementwise import Elementwise
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load, Store
from kt.transpiler.ops.mma import Mma
from kt.transpiler.ops.pointer_views import PointerView


@dataclass(frozen=True)
class MmaPlan:
    atom: Atom
    swapped: bool = False  # computed as the transpose of `b.T @ a.T`
    operand_dtype: DType | None = None  # to widen the operands to, where the atom lacks their own
    promotes: bool = False  # its results are added to the accumulator outside the tensor cores
    row_warps: int = 1  # that share the accumulator's rows
    computes_left: bool = False  # the left operand is computed in the registers where the instruction reads it

    def shape_of(self, op: Mma) -> Shape:
        """The accumulator's shape as the atom computes it. Tensor cores make no fewer columns than a fragment has."""
        *batch, m, n = op.acc.shape[:: -1 if self.swapped else 1]
        is_narrow = self.atom.uses_tensor_cores and next_power_of_2(n) < FRAGMENT_COLUMNS
        return (*batch, m, FRAGMENT_COLUMNS if is_narrow else n)


@dataclass(frozen=True)
class Handover:
    """A point at which the producer waits for the consumers, perhaps for a value. See `hw/mailbox.py`."""

    after: Op
    value: Value | None = None


@dataclass(frozen=True)
class GatheredBoxes:
    """How a gather is made of TMA's boxes. See `mma/gathered_boxes.py`."""

    rows: int  # of each
    axes: tuple[int, int]  # of the array, along the rows and the columns
    indexing: frozenset[Op]  # the operations on tiles of which the producer repeats one element for each box


@dataclass(frozen=True)
class AsyncLoad:
    """A load whose tile is a matrix with contiguous rows, and which a background copy can bring."""

    op: Load | Gather
    axes: tuple[int, ...]  # of the tile, along the rows and the columns; a vector has only the latter
    copy_kind: CopyKind
    loop: Op | None  # the innermost round it
    tile: Value  # what arrives: the load's result, or that as TMA rounds it
    handovers: tuple[Handover, ...] = ()
    boxes: GatheredBoxes | None = None
    span: int | None = None  # of a gather by the copiers: the columns that lie side by side in memory

    @property
    def matrix(self) -> tuple[int, int]:
        shape = self.op.result.shape
        return shape[self.axes[0]] if len(self.axes) > 1 else 1, shape[self.axes[-1]]

    @property
    def is_by_copiers(self) -> bool:
        return self.copy_kind is CopyKind.TMA and isinstance(self.op, Gather) and not self.boxes

    @property
    def name(self) -> str:
        return self.tile.name or f"{self.op.array.name or 'array'}_tile"


@dataclass
class PipelinedLoad:
    load: AsyncLoad
    replaces: list[StoreToSmem] = field(default_factory=list)  # whose MMAs read the stage instead


@dataclass
class StagePlan:
    """Loads that fill one stage of a pipeline together."""

    pipeline: Pipeline
    block: Block  # in which the consumers wait for it
    loads: list[PipelinedLoad]
    side_loads: list[AsyncLoad] = field(default_factory=list)  # small tiles that come with those, in the last slots


@dataclass(frozen=True)
class StorePlan:
    """A store of an MMA's fragments by TMA, or their atomic addition."""

    array: Value
    index: tuple[Value | int, ...]  # in tiles
    axes: tuple[int, int]  # of the array, along the rows and the columns
    shape: tuple[int, ...]  # of that matrix, with the user's names
    tile: Value  # before its layout was converted for the plain store
    boxes: Boxes
    adds: bool

    @property
    def may_straddle(self) -> bool:
        """Whether its tile may lie anywhere on the last one, so that the warps must meet between the two."""
        return isinstance(self.array.op, PointerView)


@dataclass(frozen=True)
class Halves:
    """How an MMA is cut in two, with the arithmetic that uses its result up."""

    axis: int
    steps: list[Elementwise]


@dataclass(frozen=True)
class EarlyStart:
    """Operations that run earlier than they are written: an MMA with the waits for its stages, or reads of a stage."""

    ops: list[Op]
    after: Op  # where they go

    def applied_to(self, block: list[Op]) -> list[Op]:
        others = [op for op in block if op not in self.ops]
        place = others.index(self.after) + 1
        return others[:place] + self.ops + others[place:]


@dataclass(frozen=True)
class Turn:
    """An MMA that only one warpgroup runs at a time."""

    mma: Wgmma
    wait: WgmmaWait  # at which the turn ends
    early_wait: EarlyStart  # for the MMA's stage


@dataclass(frozen=True)
class InFlight:
    """A loop whose MMAs only add to accumulators that it carries, and so can run on into the next iteration."""

    last_mmas: dict[int, Wgmma]  # by the place of the accumulator among the carried values
    pipelines: list[Pipeline]  # that the MMAs read
    staged: list[StoreToSmem]  # operands that the loop computes, each into two alternating buffers


@dataclass(frozen=True)
class EarlyTiles:
    """The loads of a loop with no MMA that start in an earlier iteration."""

    queued: list[Load]  # into shared memory
    stages: int
    prefetched: list[Load | Gather]  # into L2


@dataclass
class Schedule:
    # `plan_mmas`
    mmas: dict[Mma, MmaPlan] = field(default_factory=dict)
    threads: int | None = None  # that compute, if the MMAs decide that
    may_use_tma: bool = False
    # `plan_loads`
    stages: list[StagePlan] = field(default_factory=list)
    shares_memory: bool = False  # operands take turns in shared memory, so no MMA runs on into the next iteration
    room_for: int = 1  # the blocks on an SM for whose sake they do, which later choices must leave room for
    concession: str = ""  # the speed that is given up for that
    # `plan_halves`
    halved: dict[Wgmma, Halves] = field(default_factory=dict)
    # `plan_placement`, which also sets the kernel's `group`
    packs_blocks: bool = False  # several to a CTA
    # `plan_early_tiles`
    early_tiles: dict[For, EarlyTiles] = field(default_factory=dict)
    for_later_block: list[Load | Gather] = field(default_factory=list)  # whose tiles each block prefetches for another
    blocks_ahead: int = 0  # how far on that one is
    # `plan_stores`
    tma_stores: dict[Op, StorePlan] = field(default_factory=dict)
    store_buffer: StoreBuffer | None = None
    realigned_stores: dict[Store, int] = field(default_factory=dict)  # with the axis along which the rows are counted
    # `plan_mma_order`
    early_starts: list[EarlyStart] = field(default_factory=list)
    # `plan_overlap`
    rotated: dict[For, list[Op]] = field(default_factory=dict)  # what runs an iteration late: an MMA, and its own work
    in_flight: dict[For, InFlight] = field(default_factory=dict)
    # `plan_resources`, which also sets each pipeline's `stages`
    resident_blocks: int | None = None  # that an SM must have registers for
    fewer_blocks: str = ""  # why those are fewer than the hint asks for
    wanted_stages: dict[Pipeline, int] = field(default_factory=dict)  # by a hint
    is_persistent: bool = False
    # `plan_grid`
    multicast_blocks: int = 1  # that share their loads
    block_order: LongestFirst | None = None  # of a persistent kernel's blocks, if not as they were launched
    draws_ahead: bool = False  # its workers draw each ticket a whole block early
    registers: tuple[int, int] | None = None  # of a producer's thread and a consumer's, if they trade any
    # `plan_staggers`
    staggered: dict[For, Stagger] = field(default_factory=dict)
    # `plan_turns`
    turns: dict[For, Turn] = field(default_factory=dict)

    declined: dict[tuple[str, Location | None], str] = field(default_factory=dict)  # why a choice was not made

    @property
    def pipelines(self) -> list[Pipeline]:
        return list(dict.fromkeys(stage.pipeline for stage in self.stages))

    @property
    def has_producer(self) -> bool:
        return any(stage.pipeline.copy_kind is CopyKind.TMA for stage in self.stages)

    @property
    def has_copiers(self) -> bool:
        return any(stage.pipeline.has_copiers for stage in self.stages)

    @property
    def handovers(self) -> list[Handover]:
        found = dict.fromkeys(each for stage in self.stages for load in stage.loads for each in load.load.handovers)
        with_values = {each.after for each in found if each.value}
        return [each for each in found if each.value or each.after not in with_values]
