"""From a Python function to a program: the front end, the passes in order, and the emitter."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FunctionType

from kt._abi import Options, Program, Reads, Signature
from kt.transpiler.deep_stack import on_deep_stack
from kt.transpiler.emit.unit import OutOfSharedMemory, write_program
from kt.transpiler.frontend.translate import translate
from kt.transpiler.ir.kernel import Kernel, Thrift
from kt.transpiler.ir.printer import format_kernel
from kt.transpiler.ir.verifier import verify
from kt.transpiler.passes.barriers import insert_barriers
from kt.transpiler.passes.block_order import order_blocks
from kt.transpiler.passes.checks import insert_checks
from kt.transpiler.passes.choices import flatten_choices
from kt.transpiler.passes.compound import refuse_compound_tiles
from kt.transpiler.passes.convergence import check_convergence
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.early_loads import start_loads_early
from kt.transpiler.passes.idle_casts import drop_idle_casts
from kt.transpiler.passes.layouts import assign_layouts
from kt.transpiler.passes.loop_tests import defer_tests_of_reads, hoist_tests_to_loop_ends
from kt.transpiler.passes.loop_versions import version_loops
from kt.transpiler.passes.meetings import insert_meetings
from kt.transpiler.passes.missing_lanes import check_missing_lanes
from kt.transpiler.passes.negative_powers import compute_negative_powers
from kt.transpiler.passes.padding import resolve_padding
from kt.transpiler.passes.partial_sums import keep_sums_partial
from kt.transpiler.passes.pointers import alias_pointers
from kt.transpiler.passes.reductions import split_reductions
from kt.transpiler.passes.runs import find_runs
from kt.transpiler.passes.shared_arrays import refuse_carried_shared_arrays
from kt.transpiler.passes.squarings import keep_squarings_in_loops
from kt.transpiler.passes.subscripts import simplify_subscripts
from kt.transpiler.passes.threads import choose_threads
from kt.transpiler.passes.unrolling import unroll_small_nests
from kt.transpiler.passes.versioning import version_kernel
from kt.transpiler.passes.wide_integers import widen_integers
from kt.transpiler.passes.wrapped_indices import check_wrapped_indices
from kt.transpiler.products.accumulation import accumulate_in_products
from kt.transpiler.products.feeding import feed_from_rings
from kt.transpiler.products.in_flight import keep_products_in_flight
from kt.transpiler.products.inductions import close_inductions
from kt.transpiler.products.overlay import overlay_operands
from kt.transpiler.products.persistence import make_persistent
from kt.transpiler.products.prefetch import prefetch_copies
from kt.transpiler.products.read_fences import fence_reads
from kt.transpiler.products.ring_sharing import share_rings
from kt.transpiler.products.roles import split_roles
from kt.transpiler.products.rotation import rotate_loops
from kt.transpiler.products.rounding import round_at_loads
from kt.transpiler.products.selection import select_products
from kt.transpiler.products.sliced_loads import load_slices
from kt.transpiler.products.stages import count_stages
from kt.transpiler.products.stores import finish_stores, store_by_tma
from kt.transpiler.products.waits import place_waits

PASSES: list[Callable[[Kernel], None]] = [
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
    close_inductions,
    keep_squarings_in_loops,
    find_runs,
    choose_threads,
    start_loads_early,
    accumulate_in_products,
    load_slices,
    round_at_loads,
    select_products,  # chooses the threads anew, if there are products
    feed_from_rings,
    order_blocks,
    assign_layouts,
    split_reductions,
    keep_sums_partial,
    store_by_tma,
    rotate_loops,
    keep_products_in_flight,
    place_waits,
    fence_reads,
    share_rings,
    overlay_operands,
    count_stages,  # once all other uses of shared memory are known
    prefetch_copies,
    make_persistent,
    finish_stores,
    split_roles,
    insert_barriers,  # after every pass that may add or move accesses
    flatten_choices,
]

# The passes that spend shared memory on speed, and the thrift from which each is left out.
_FORGONE: dict[Callable[[Kernel], None], Thrift] = {
    rotate_loops: Thrift.TURNS,
    keep_products_in_flight: Thrift.TURNS,
    feed_from_rings: Thrift.NO_RINGS,
    store_by_tma: Thrift.NO_RINGS,
}


def transpile(function: FunctionType, signature: Signature, options: Options, reads: Reads) -> Program:
    return on_deep_stack(lambda: lower(function, signature, options, reads)[1])


def dump_ir(function: FunctionType, signature: Signature, options: Options, reads: Reads) -> str:
    return on_deep_stack(lambda: format_kernel(lower(function, signature, options, reads)[0]))


def lower(
    function: FunctionType, signature: Signature, options: Options, reads: Reads, *, thrift: Thrift = Thrift.NONE
) -> tuple[Kernel, Program]:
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


def _run_passes(kernel: Kernel) -> None:
    """The final IR is checked; with `KT_VERIFY=1`, each stage's. `KT_DUMP_IR=<pass>` prints it after that one."""
    for stage in (None, *PASSES):
        name = stage.__name__ if stage else "translate"
        if stage and not (stage in _FORGONE and kernel.thrift >= _FORGONE[stage]):
            stage(kernel)
        if os.environ.get("KT_DUMP_IR") == name:
            print(format_kernel(kernel), file=sys.stderr)
        if os.environ.get("KT_VERIFY") == "1" or stage is PASSES[-1]:
            verify(kernel, name)
