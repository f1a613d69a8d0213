"""Marks the loads that are only ever rounded to tfloat32, which TMA can do on their way into shared memory.

    t = load(a)                         t = load(a)
    u = transpose(t)          =>        r = round(t)
    r = tfloat32(u)                     u = transpose(r)

Where TMA does not take such a load, the mark is the plain cast that it stands for.
"""

from __future__ import annotations

from dataclasses import replace

from kt._core.dtypes import float32, tfloat32
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.casts import CAST
from kt.transpiler.ops.elementwise import Elementwise, applies
from kt.transpiler.ops.gather import Gather
from kt.transpiler.ops.memory import Load
from kt.transpiler.ops.mma import Mma
from kt.transpiler.ops.views import View

ROUND = replace(CAST)  # of a load that has no other use


def round_at_loads(kernel: KernelIR) -> None:
    ops = list(kernel.body.walk())
    if not any(isinstance(op, Mma) and op.a.dtype is tfloat32 for op in ops):
        return
    users = kernel.body.users()
    for load in [op for op in ops if isinstance(op, Load) and op.result.dtype is float32]:
        views = _sole_users(load, users)
        cast = views.pop() if views else None
        if isinstance(cast, Elementwise) and cast.dtype is tfloat32 and applies(cast.result, CAST):
            cast.function = ROUND
            if views:
                _move_before_views(kernel, cast, load, views)


def _move_before_views(kernel: KernelIR, cast: Elementwise, load: Load, views: list[Op]) -> None:
    early = Elementwise(ROUND, (load.result,), tfloat32).at(cast)
    early.result.name = cast.result.name
    views[0].replace_operands({load.result: early.result})
    for view in views:
        view.result.type = TileType(tfloat32, view.result.shape)
    kernel.body.replace(views[0], [early, views[0]])
    kernel.body.replace(cast, [])
    kernel.body.replace_uses({cast.result: views[-1].result})


def _sole_users(load: Load, users: dict[Value, list[Op]]) -> list[Op]:
    """Each operation that alone uses the one before, up to the first that is no view."""
    chain: list[Op] = [load]
    while len(following := users.get(chain[-1].result, [])) == 1:
        chain += following
        if not isinstance(chain[-1], View):
            break
    return chain[1:]


def load_behind(tile: Value) -> Load | Gather | None:
    """The load that makes a tile, but for such rounding."""
    rounding = applies(tile, ROUND)
    op = (rounding.inputs[0] if rounding else tile).op
    return op if isinstance(op, Load | Gather) else None
