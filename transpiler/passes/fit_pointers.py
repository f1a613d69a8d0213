"""Fits the accesses through pointers to a kernel with no MMA, whose speed is theirs. Assumes that runs have been found.

| Where | The access |
|---|---|
| Its alignment is not proven | Moves single elements, so that a warp's lie side by side wherever it starts |
| A wider dtype is written as often | Moves no more elements at once than that, so that writes fill their sectors |
| It starts whole tiles past one pointer | Says so, and needs no barrier against the others that do |
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from kt._core.abi import VECTOR_BYTES
from kt._core.target import WARP
from kt.transpiler.ir.control import Call, Loop, enclosing
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.registers import is_power_of_two
from kt.transpiler.ops.gather import Gather, Indexed
from kt.transpiler.ops.memory import Load, Store
from kt.transpiler.ops.mma import has_mmas
from kt.transpiler.ops.pointer_arithmetic import Advance
from kt.transpiler.ops.pointer_views import PointerView
from kt.transpiler.passes.affine_tiles import AffineTiles
from kt.transpiler.passes.run_proofs import Multiple, RunProver

_MIN_ACCESS_BYTES = 4

Access = Load | Store | Indexed
Paths = Mapping[Op, tuple[Op, ...]]


def fit_pointers(kernel: KernelIR) -> None:
    accesses = [op for op in kernel.body.walk() if isinstance(op, Load | Store | Indexed)]
    views = {op: view for op in accesses if isinstance(view := op.array.op, PointerView)}
    gathered = [op for op in accesses if isinstance(op, Indexed) and op.array.spec.is_pointer]
    if not (views or gathered) or has_mmas(kernel):
        return
    paths, tiles, origins = enclosing(kernel.body), AffineTiles(kernel), dict[Value, int]()
    for each in gathered:
        _keep_aligned_runs(each, tiles)
    for op, view in views.items():
        view.result.type = view.type = replace(view.type, spec=replace(view.type.spec, often_aligned=False))
        view.is_one_tile = isinstance(op, Load | Store)
        origin = _origin(view, op.pattern.tile.size, tiles)
        is_made_once = origin and origin.op and not any(isinstance(each, Loop | Call) for each in paths[origin.op])
        if origin and (is_made_once or origin in kernel.parameters):
            view.tiling = origins.setdefault(origin, len(origins))
    _match_widest_write(views, paths)


def _keep_aligned_runs(op: Indexed, tiles: AffineTiles) -> None:
    """Shorten the runs that hang on a scalar's being a multiple. If it were one, the launch would have said so."""
    while (run := op.pattern.longest) > 1:
        tests = RunProver(run, tiles).of_indices(op, op.pattern.preferred(WARP))
        if not any(isinstance(test, Multiple) for test in tests or ()):
            return
        op.runs = replace(op.runs, length=run // 2)


def _origin(view: PointerView, size: int, tiles: AffineTiles) -> Value | None:
    """The earliest pointer from which a contiguous tile lies a whole number of tiles on."""
    if view.type.spec.rank > 1 or view.type.spec.unit_axis is None or not is_power_of_two(size):
        return None
    origin = view.pointer
    while isinstance(origin.op, Advance) and tiles.is_multiple(origin.op.distance, size):
        origin = origin.op.array
    return origin


def _match_widest_write(views: Mapping[Access, PointerView], paths: Paths) -> None:
    """Only a write counts that is among the largest accesses of the innermost loops."""
    weights = {op: (sum(isinstance(each, Loop) for each in paths[op]), op.pattern.tile.size) for op in views}
    heaviest = max(weights.values(), default=None)
    writes = [op.pattern for op in views if not isinstance(op, Load | Gather) and weights[op] == heaviest]
    if runs := [each.longest for each in writes if each.longest * each.dtype.itemsize == VECTOR_BYTES]:
        for op, view in views.items():
            view.longest = max(min(runs), _MIN_ACCESS_BYTES // op.array.dtype.itemsize)
