"""From a Python function to a program: the front end, the passes in order, and the emitter."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FunctionType

from kt._core.abi import Options, Program, Reads, Signature
from kt.transpiler.cdiv import cdiv
from kt.transpiler.deep_stack import on_deep_stack
from kt.transpiler.emit.unit import OutOfSharedMemory, write_program
from kt.transpiler.frontend.translate import translate
from kt.transpiler.ir.kernel import KernelIR, Thrift
from kt.transpiler.ir.printer import format_kernel
from kt.transpiler.ir.verifier import verify
from kt.transpiler.mma.fuse_accumulate import fuse_accumulation
from kt.transpiler.mma.select import select_mmas
from kt.transpiler.mma.split_loads import split_loads
from kt.transpiler.mma.tma_rounding import round_at_loads
from kt.transpiler.ops.registry import host_builtin
from kt.transpiler.passes.barriers import insert_barriers
from kt.transpiler.passes.block_order import order_blocks
from kt.transpiler.passes.checks import insert_checks
from kt.transpiler.passes.choices import flatten_choices
from kt.transpiler.passes.compound import refuse_compound_tiles
from kt.transpiler.passes.contiguity import analyze_contiguity
from kt.transpiler.passes.convergence import check_convergence
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.early_loads import start_loads_early
from kt.transpiler.passes.idle_casts import drop_idle_casts
from kt.transpiler.passes.layouts import assign_layouts
from kt.transpiler.passes.limit_unrolling import limit_unrolling
from kt.transpiler.passes.loop_tests import defer_tests_of_reads, hoist_tests_to_loop_ends
from kt.transpiler.passes.loop_versions import version_loops
from kt.transpiler.passes.meetings import insert_meetings
from kt.transpiler.passes.missing_lanes import check_missing_lanes
from kt.transpiler.passes.negative_powers import compute_negative_powers
from kt.transpiler.passes.padding import resolve_padding
from kt.transpiler.passes.partial_sums import keep_sums_partial
from kt.transpiler.passes.pointers import alias_pointers
from kt.transpiler.passes.reductions import split_reductions
from kt.transpiler.passes.shared_arrays import refuse_carried_shared_arrays
from kt.transpiler.passes.subscripts import simplify_subscripts
from kt.transpiler.passes.threads import choose_threads
from kt.transpiler.passes.unrolling import unroll_small_nests
from kt.transpiler.passes.versioning import version_kernel
from kt.transpiler.passes.wide_integers import widen_integers
from kt.transpiler.passes.wrapped_indices import check_wrapped_indices
from kt.transpiler.pipelining.induction_variables import rewrite_induction_variables
from kt.transpiler.pipelining.insert_proxy_fences import insert_proxy_fences
from kt.transpiler.pipelining.insert_waits import insert_waits
from kt.transpiler.pipelining.make_pipelines import pipeline_loads
from kt.transpiler.pipelining.merge_pipelines import merge_pipelines
from kt.transpiler.pipelining.multistage import prefetch_copies
from kt.transpiler.pipelining.overlap_mma import overlap_mma
from kt.transpiler.pipelining.persistent import make_persistent
from kt.transpiler.pipelining.plan_smem import choose_num_stages
from kt.transpiler.pipelining.reuse_smem import overlay_operands
from kt.transpiler.pipelining.rotate import rotate_loops
from kt.transpiler.pipelining.tma_stores import finish_stores, store_by_tma
from kt.transpiler.pipelining.warp_specialize import warp_specialize

host_builtin(cdiv)

PASSES: list[Callable[[KernelIR], None]] = [
    refuse_compound_tiles,
    compute_negative_powers,
    widen_integers,
    check_wrapped_indices,
    drop_idle_casts,
    insert_meetings,
    check_missing_lanes,  # both add assertions, which checked mode then takes over
    insert_checks,  # early, since a fault is one even where nothing uses its result
    resolve_padding,
    remove_dead_code,  # early, so that unused tiles neither size the block nor anchor a layout
    alias_pointers,
    check_convergence,
    refuse_carried_shared_arrays,
    simplify_subscripts,
    hoist_tests_to_loop_ends,
    version_kernel,
    defer_tests_of_reads,  # the dearest way, for what those two have left
    version_loops,
    unroll_small_nests,
    rewrite_induction_variables,
    limit_unrolling,
    analyze_contiguity,
    choose_threads,
    start_loads_early,
    fuse_accumulation,
    split_loads,
    round_at_loads,
    select_mmas,  # chooses the threads anew, if there are products
    pipeline_loads,
    order_blocks,
    assign_layouts,
    split_reductions,
    keep_sums_partial,
    store_by_tma,
    rotate_loops,
    overlap_mma,
    insert_waits,
    insert_proxy_fences,
    merge_pipelines,
    overlay_operands,
    choose_num_stages,  # once all other uses of shared memory are known
    prefetch_copies,
    make_persistent,
    finish_stores,
    warp_specialize,
    insert_barriers,  # after every pass that may add or move accesses
    flatten_choices,
]

# The passes that spend shared memory on speed, and the thrift from which each is left out.
_FORGONE: dict[Callable[[KernelIR], None], Thrift] = {
    rotate_loops: Thrift.TURNS,
    overlap_mma: Thrift.TURNS,
    pipeline_loads: Thrift.NO_RINGS,
    store_by_tma: Thrift.NO_RINGS,
}


def transpile(function: FunctionType, signature: Signature, options: Options, reads: Reads) -> Program:
    return on_deep_stack(lambda: lower(function, signature, options, reads)[1])


def dump_ir(function: FunctionType, signature: Signature, options: Options, reads: Reads) -> str:
    return on_deep_stack(lambda: format_kernel(lower(function, signature, options, reads)[0]))


def lower(
    function: FunctionType, signature: Signature, options: Options, reads: Reads, *, thrift: Thrift = Thrift.NONE
) -> tuple[KernelIR, Program]:
    """Return the final IR and its program. A kernel whose products do not fit is lowered again, with more thrift."""
    kernel = translate(function, signature, options, reads)
    kernel.thrift = thrift
    _run_passes(kernel)
    try:
        return kernel, write_program(kernel)
    except OutOfSharedMemory:
        if thrift is max(Thrift) or not kernel.products:
            raise
    return lower(function, signature, options, reads, thrift=Thrift(thrift + 1))


def _run_passes(kernel: KernelIR) -> None:
    """The final IR is checked; with `KT_VERIFY=1`, each stage's. `KT_DUMP_IR=<pass>` prints it after that one."""
    for stage in (None, *PASSES):
        name = stage.__name__ if stage else "translate"
        if stage and not (stage in _FORGONE and kernel.thrift >= _FORGONE[stage]):
            stage(kernel)
        if os.environ.get("KT_DUMP_IR") == name:
            print(format_kernel(kernel), file=sys.stderr)
        if os.environ.get("KT_VERIFY") == "1" or stage is PASSES[-1]:
            verify(kernel, name)
