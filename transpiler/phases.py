"""The passes, in named phases. Each phase ends with a promise, which the verifier holds from then on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from kt.transpiler.analysis.races import missing_barriers
from kt.transpiler.hw.verifier import verify_asynchrony
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.verifier import require
from kt.transpiler.mma.fuse_accumulate import fuse_accumulation
from kt.transpiler.mma.halve import halve_mmas
from kt.transpiler.mma.pad_shallow import pad_shallow_mmas
from kt.transpiler.mma.select import select_mmas
from kt.transpiler.mma.split_loads import split_loads
from kt.transpiler.mma.tma_rounding import round_at_loads
from kt.transpiler.ops.mma import Mma
from kt.transpiler.passes.advice import weigh_advice
from kt.transpiler.passes.alignment import infer_alignment
from kt.transpiler.passes.allocate_smem import allocate_smem
from kt.transpiler.passes.barriers import insert_barriers
from kt.transpiler.passes.block_order import order_blocks
from kt.transpiler.passes.byte_reads import read_bytes
from kt.transpiler.passes.checks import insert_checks
from kt.transpiler.passes.choices import flatten_choices
from kt.transpiler.passes.compound import refuse_compound_tiles
from kt.transpiler.passes.contiguity import analyze_contiguity
from kt.transpiler.passes.convergence import check_convergence
from kt.transpiler.passes.conversions import cheapen_conversions
from kt.transpiler.passes.counts import count_without_branches
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.departures import admit_departures
from kt.transpiler.passes.divisions import floor_divisions
from kt.transpiler.passes.early_loads import start_loads_early
from kt.transpiler.passes.field_reads import narrow_struct_reads
from kt.transpiler.passes.fit_pointers import fit_pointers
from kt.transpiler.passes.grid_barrier import prepare_grid_barrier
from kt.transpiler.passes.idle_casts import drop_idle_casts
from kt.transpiler.passes.invariants import drop_invariant_carries
from kt.transpiler.passes.joined_widths import wrap_joined_int32s
from kt.transpiler.passes.launch_sizes import place_launch_sized_arrays
from kt.transpiler.passes.layouts import assign_layouts
from kt.transpiler.passes.limit_unrolling import limit_unrolling
from kt.transpiler.passes.loop_tests import defer_tests_of_reads, hoist_tests_to_loop_ends
from kt.transpiler.passes.loop_versions import version_loops
from kt.transpiler.passes.map_blocks import map_blocks_to_ctas
from kt.transpiler.passes.meetings import insert_meetings
from kt.transpiler.passes.missing_lanes import check_missing_lanes
from kt.transpiler.passes.negative_powers import compute_negative_powers
from kt.transpiler.passes.padding import resolve_padding
from kt.transpiler.passes.partial_sums import keep_sums_partial
from kt.transpiler.passes.pointers import alias_pointers
from kt.transpiler.passes.realign_stores import realign_stores
from kt.transpiler.passes.recover_rows import recover_rows
from kt.transpiler.passes.recover_tiles import recover_tiles
from kt.transpiler.passes.recursion_depth import limit_recursion
from kt.transpiler.passes.reductions import split_reductions
from kt.transpiler.passes.repeats import merge_repeats
from kt.transpiler.passes.shared_arrays import refuse_outliving_arrays
from kt.transpiler.passes.shared_divisors import share_divisors
from kt.transpiler.passes.single_iterations import inline_single_iterations
from kt.transpiler.passes.span_cluster import span_cluster
from kt.transpiler.passes.stream_chunks import stream_chunks
from kt.transpiler.passes.structs import form_structs
from kt.transpiler.passes.subscripts import simplify_subscripts
from kt.transpiler.passes.tanh_sums import shorten_tanh_sums
from kt.transpiler.passes.threads import choose_threads
from kt.transpiler.passes.unrolling import unroll_small_nests
from kt.transpiler.passes.unseen_wraps import mask_unseen_wraps
from kt.transpiler.passes.unused_subscripts import keep_tests_of_unused_subscripts
from kt.transpiler.passes.versioning import version_kernel
from kt.transpiler.passes.whole_runs import prove_whole_runs
from kt.transpiler.passes.wide_integers import widen_integers
from kt.transpiler.passes.wrapped_indices import check_wrapped_indices
from kt.transpiler.pipelining.count_quotients import count_quotients
from kt.transpiler.pipelining.early_tiles import ask_for_tiles_early
from kt.transpiler.pipelining.induction_variables import rewrite_induction_variables
from kt.transpiler.pipelining.insert_proxy_fences import insert_proxy_fences
from kt.transpiler.pipelining.insert_waits import insert_waits
from kt.transpiler.pipelining.make_pipelines import pipeline_loads
from kt.transpiler.pipelining.multicast import multicast_loads
from kt.transpiler.pipelining.multistage import prefetch_copies
from kt.transpiler.pipelining.order_tma_stores import order_tma_stores
from kt.transpiler.pipelining.overlap_mma import overlap_mma
from kt.transpiler.pipelining.pace_mmas import pace_mmas
from kt.transpiler.pipelining.persistent import make_persistent
from kt.transpiler.pipelining.read_ahead import read_ahead
from kt.transpiler.pipelining.reorder_mmas import reorder_mmas
from kt.transpiler.pipelining.reread_stages import reread_stages
from kt.transpiler.pipelining.rotate import rotate_loops
from kt.transpiler.pipelining.stagger import stagger_warpgroups
from kt.transpiler.pipelining.take_turns import take_turns
from kt.transpiler.pipelining.tma_stores import store_by_tma
from kt.transpiler.pipelining.warp_specialize import warp_specialize
from kt.transpiler.planner.atoms import plan_mmas
from kt.transpiler.planner.early_tiles import plan_early_tiles
from kt.transpiler.planner.grid import plan_grid
from kt.transpiler.planner.halves import plan_halves
from kt.transpiler.planner.loads import plan_loads
from kt.transpiler.planner.mma_order import plan_mma_order
from kt.transpiler.planner.overlap import plan_overlap
from kt.transpiler.planner.placement import plan_placement
from kt.transpiler.planner.resources import plan_resources
from kt.transpiler.planner.stagger import plan_staggers
from kt.transpiler.planner.stores import plan_stores
from kt.transpiler.planner.turns import plan_turns

Pass = Callable[[KernelIR], None]


@dataclass(frozen=True)
class Phase:
    name: str
    passes: list[Pass]
    promise: Pass  # raises a `VerifierError` if it does not hold


def _tiles_hold_numbers(kernel: KernelIR) -> None:
    for op in kernel.body.walk():
        tiles = (value for value in op.results if value.is_distributed)
        require(op, not any(value.dtype.is_compound for value in tiles), "no tile holds structs or complex numbers")


def _threads_are_chosen(kernel: KernelIR) -> None:
    require(kernel.body.ops[0], kernel.threads >= kernel.group.in_cta > 0, "the block's threads have been chosen")


def _instructions_are_chosen(kernel: KernelIR) -> None:
    for op in kernel.body.walk():
        require(op, not isinstance(op, Mma), "every MMA has its instruction")


def _tiles_have_layouts(kernel: KernelIR) -> None:
    """With `has_layouts`, `verify` checks the layouts themselves after every pass."""
    require(kernel.body.ops[0], kernel.has_layouts, "every tile that is stored has a layout")


def _memory_is_safe(kernel: KernelIR) -> None:
    require(kernel.body.ops[0], kernel.smem is not None, "shared memory has been allocated")
    passed = [kernel.parameters[value] for value in kernel.body.parameters]
    is_plain = kernel.group.ctas == kernel.mapping.blocks_per_cta == 1
    require(kernel.body.ops[0], is_plain or kernel.mapping in passed, "the launch knows which CTAs make a block")
    for op, reason in missing_barriers(kernel).items():
        require(op, False, f"threads meet between accesses that conflict, but {reason}")


_CHECK: list[Pass] = [
    refuse_compound_tiles,
    drop_invariant_carries,
    narrow_struct_reads,
    wrap_joined_int32s,
    compute_negative_powers,
    widen_integers,
    check_wrapped_indices,
    drop_idle_casts,
    floor_divisions,
    insert_meetings,
    limit_recursion,
    check_missing_lanes,  # these three add assertions, which checked mode then takes over
    insert_checks,  # early, since a fault is one even where nothing uses its result
    keep_tests_of_unused_subscripts,
    resolve_padding,
    remove_dead_code,  # early, so that unused tiles neither size the block nor anchor a layout
    alias_pointers,
    infer_alignment,
    check_convergence,
    admit_departures,
    prepare_grid_barrier,
    refuse_outliving_arrays,
    place_launch_sized_arrays,
]
_CANONICALISE: list[Pass] = [
    shorten_tanh_sums,
    simplify_subscripts,
    hoist_tests_to_loop_ends,
    version_kernel,
    version_loops,
    defer_tests_of_reads,  # the dearest way, for what those three have left
    unroll_small_nests,
    inline_single_iterations,
    rewrite_induction_variables,
    mask_unseen_wraps,
    recover_tiles,
    merge_repeats,
    recover_rows,
    limit_unrolling,
    analyze_contiguity,
    fit_pointers,
    choose_threads,
    weigh_advice,
    start_loads_early,
    fuse_accumulation,
    split_loads,
    round_at_loads,
    pad_shallow_mmas,
]
_SELECT: list[Pass] = [
    plan_mmas,
    select_mmas,
    plan_loads,
    pipeline_loads,
    plan_halves,
    halve_mmas,
    order_blocks,
]
_LAYOUT: list[Pass] = [
    cheapen_conversions,
    plan_placement,
    assign_layouts,
    reread_stages,
    read_bytes,
    split_reductions,
    keep_sums_partial,
    stream_chunks,
    span_cluster,
]
_PIPELINE: list[Pass] = [
    plan_early_tiles,
    ask_for_tiles_early,
    plan_stores,
    store_by_tma,
    realign_stores,
    read_ahead,
    plan_mma_order,
    reorder_mmas,
    plan_overlap,
    rotate_loops,
    overlap_mma,
    insert_waits,
    insert_proxy_fences,
    plan_resources,  # once all other uses of shared memory are known
    plan_grid,
    prefetch_copies,
    make_persistent,
    multicast_loads,
    order_tma_stores,
    warp_specialize,
]
_FINALISE: list[Pass] = [
    prove_whole_runs,
    count_quotients,
    share_divisors,
    allocate_smem,
    map_blocks_to_ctas,
    insert_barriers,
    plan_staggers,  # once it is known whether the warpgroups meet at a barrier
    stagger_warpgroups,
    plan_turns,
    take_turns,
    form_structs,
    flatten_choices,
    pace_mmas,  # once nothing more can come between an MMA and the work that paces it
    count_without_branches,  # it moves nothing
]

PHASES = [
    Phase("check", _CHECK, _tiles_hold_numbers),
    Phase("canonicalise", _CANONICALISE, _threads_are_chosen),
    Phase("select", _SELECT, _instructions_are_chosen),
    Phase("layout", _LAYOUT, _tiles_have_layouts),
    Phase("pipeline", _PIPELINE, verify_asynchrony),
    Phase("finalise", _FINALISE, _memory_is_safe),
]
