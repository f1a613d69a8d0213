"""Waits for each `wgmma` as late as possible, and hands each stage back as soon as its last reader is done.

    for k ... carrying (acc):                for k ... carrying (acc):
        a, b = acquire                           a, b = acquire
        next wgmma(a, b, acc)         =>         acc = wgmma(a, b, acc)
                                                 wait(pending=1); release the previous stage
                                             acc = wait(pending=0, acc); release

A product whose result only goes round its loop stays in flight into the next trip, as here. Assumes layouts.
"""

from __future__ import annotations

from kt.transpiler.analysis.dependence import inputs_of
from kt.transpiler.ir.control import For, If, Jump, To, escapes
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import COPY, applies
from kt.transpiler.ops.reduce import Combine, Fold
from kt.transpiler.ops.views import underlying
from kt.transpiler.products.guards import counts_up, replace_if_it_runs
from kt.transpiler.products.instructions import Boundary, Wait, Wgmma
from kt.transpiler.products.rings import Acquire, Claim, Copy, Engine, Signal
from kt.transpiler.products.shared import Pack, Unstage

# What can run while products are in flight without making ptxas serialise them.
_HARMLESS = (Expression, Fold, Combine, Pack, Unstage, Acquire, Claim, Copy, Wgmma, Boundary)


def place_waits(kernel: Kernel) -> None:
    overlapped: set[Block] = set()
    for loop in [op for op in kernel.body.walk() if isinstance(op, For)]:
        if _can_stay_in_flight(loop):
            _keep_in_flight(kernel, loop)
            overlapped.add(loop.body)
    for block in list(kernel.body.walk_blocks()):
        if block not in overlapped:
            _wait_at_first_use(block)
            for acquire in [op for op in block.ops if isinstance(op, Acquire) and op.ring.engine is Engine.TMA]:
                _release_after_last_use(block, acquire)


def _is_harmless(op: Op) -> bool:
    if isinstance(op, If) and not escapes(op):
        return all(isinstance(inner, Expression | If | Jump) for inner in op.walk())
    return isinstance(op, _HARMLESS)


def _can_stay_in_flight(loop: For) -> bool:
    *ops, jump = loop.body.ops
    products = [op for op in loop.body.walk() if isinstance(op, Wgmma)]
    if not products or not isinstance(jump, Jump) or jump.to is not To.NEXT or any(map(escapes, ops)):
        return False
    users, inside = loop.body.users(), set(loop.body.defined())
    for op in products:
        if op not in ops or any(v in inside and not isinstance(v.op, Acquire) for v in (op.a, op.b)):
            return False
    return sum(len(_chain(carried, following, users)) for carried, following in jump.merges()) == len(products)


def _chain(carried: Value, following: Value, users: dict[Value, list[Op]]) -> list[Wgmma]:
    """The products that lead from `carried` to `following`, if nothing else sees the sums on the way."""
    chain: list[Wgmma] = []
    while isinstance(op := following.op, Wgmma) and op.acc is not None and len(users[following]) == 1:
        chain.append(op)
        following = op.acc
    return chain if following is carried and len(users[carried]) == 1 else []


def _keep_in_flight(kernel: Kernel, loop: For) -> None:
    *ops, jump = loop.body.ops
    users, inside = loop.body.users(), set(loop.body.defined())
    chains = dict(zip(loop.results, (_chain(*pair, users) for pair in jump.merges()), strict=True))
    products = [op for chain in chains.values() for op in chain]
    for op in products:
        op.stays_in_flight = True
    rings = [op.ring for op in ops if isinstance(op, Acquire)]
    for ring in rings:
        ring.held = 2
    released = [ring for ring in rings if ring.engine is Engine.TMA]

    origin = products[-1]
    ending_ops = [Wait(len(products)), *(Signal(ring, "release_previous") for ring in released)]
    loop.body.ops[-1:-1] = [op.at(origin) for op in ending_ops]
    sums = {result: chain[0] for result, chain in chains.items() if chain}
    outside = [value for op in products for value in (op.a, op.b) if value not in inside]
    starts = {value: sums[result] for value, result in zip(loop.initial, loop.results, strict=True) if result in sums}
    if counts_up(loop) and not all(map(_is_filled, starts)):
        # Were the path with no trips to join before the wait, ptxas would move sums there, and serialise the products.
        replace_if_it_runs(kernel, loop, [loop], loop.results, "The products stay in flight from trip to trip.")
    block = kernel.body.block_of(loop)
    wait, settled = _wait(0, sums, outside, block), _wait(None, starts, [], [loop])
    block.replace(loop, [settled, loop, wait, *(Signal(ring, "release").at(origin) for ring in released)])


def _is_filled(value: Value) -> bool:
    copy = applies(value, COPY)
    return copy is not None and constant_of(underlying(copy.inputs[0])) is not None


def _wait(pending: int | None, sums: dict[Value, Wgmma], sources: list[Value], scope: Block | list[Op]) -> Wait:
    """Make a wait, and give its results to the users of `sums` in `scope`."""
    products = list(sums.values())
    wait = Wait(pending, tuple(sums), tuple(op.columns for op in products), tuple(dict.fromkeys(sources))).at(
        products[-1]
    )
    for result, value in zip(wait.results, sums, strict=True):
        result.layout, result.name = value.layout, value.name
    (scope if isinstance(scope, Block) else Block([], scope)).replace_uses(dict(zip(sums, wait.results, strict=True)))
    return wait


def _wait_at_first_use(block: Block) -> None:
    users = block.users()
    in_flight: list[Wgmma] = []
    ops: list[Op] = []
    for place, op in enumerate(block.ops):
        used = set(inputs_of(op))
        if isinstance(op, Wgmma) and op.acc and len(users[op.acc]) == 1:
            used.discard(op.acc)  # products on the same sums run in order
        needed = [count for count, each in enumerate(in_flight, 1) if each.result in used or not _is_harmless(op)]
        if needed:
            done, in_flight = in_flight[: needed[-1]], in_flight[needed[-1] :]
            continued = {each.acc for each in (*done, *in_flight)}
            sums = {each.result: each for each in done if each.result not in continued}
            if len(sums) < len({each.result for each in done} - {each.acc for each in done}):
                done, in_flight = done + in_flight, []  # some of their sums are still being added to
                sums = {each.result: each for each in done if each.result not in continued}
            ops.append(_wait(len(in_flight), sums, [v for each in done for v in (each.a, each.b)], block.ops[place:]))
        if isinstance(op, Wgmma):
            op.stays_in_flight = any(each.result is op.acc for each in in_flight)
            in_flight.append(op)
        ops.append(op)
    block.ops = ops


def _release_after_last_use(block: Block, acquire: Acquire) -> None:
    tiles = set(acquire.results)
    first = block.ops.index(acquire)
    last = max(place for place, op in enumerate(block.ops) if op is acquire or not tiles.isdisjoint(inputs_of(op)))
    for op in block.ops[first + 1 : last + 1]:
        inside = set(op.walk())
        for jump in [each for each in op.walk() if isinstance(each, Jump) and each.target not in inside]:
            block.replace(jump, [Signal(acquire.ring, "release").at(acquire), jump])
    if last + 1 < len(block.ops):
        block.ops.insert(last + 1, Signal(acquire.ring, "release").at(block.ops[last]))
