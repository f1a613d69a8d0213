"""Keeps products whose results only go round their loop in flight from one iteration to the next. Assumes layouts.

    for k ... carrying (acc):                for k ... carrying (acc):
        a, b = acquire                           a, b = acquire
        next wgmma(a, b, acc)         =>         acc = wgmma(a, b, acc)
                                                 wait(pending=1); release the previous stage
                                             acc = wait(pending=0, acc); release

Where the loop stages an operand, that work runs under the previous iteration's product instead. The wait then comes
just before the next product, and the operand alternates between two buffers:

    for k ... carrying (acc):                for k ... carrying (acc):
        b = stage(f(load))                       b = stage(f(load), buffer k % 2)
        next wgmma(a, b, acc)         =>         wait(pending=0); barrier
                                                 next wgmma(a, b, acc)
"""

from __future__ import annotations

from kt.transpiler.hw.mma import InitAccumulator, MmaAtom, Wgmma, WgmmaWait, wait_for
from kt.transpiler.hw.pipeline import ConsumerWait, CopyKind, Pipeline, Signal
from kt.transpiler.hw.smem import PackOperand, StoreToSmem
from kt.transpiler.ir.builder import building
from kt.transpiler.ir.control import For, Jump, To, escapes
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.arithmetic import floordiv, mod
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.ops.elementwise import COPY, applies
from kt.transpiler.ops.exchange import Barrier
from kt.transpiler.ops.views import underlying
from kt.transpiler.passes.loop_utils import counts_up, replace_if_it_runs


def overlap_mma(kernel: KernelIR) -> None:
    for loop in [op for op in kernel.body.walk() if isinstance(op, For)]:
        if chains := _find_chains(loop):
            flight = _Flight(kernel, loop, chains)
            if flight.is_possible():
                flight.run()


def _find_chains(loop: For) -> dict[int, list[Wgmma]] | None:
    """The products behind each carried value, if every product of the loop only adds to one."""
    *ops, jump = loop.body.ops
    products = [op for op in loop.body.walk() if isinstance(op, MmaAtom)]
    if not isinstance(jump, Jump) or jump.to is not To.NEXT or any(map(escapes, ops)):
        return None
    users = loop.body.users()
    chains = {slot: chain for slot, pair in enumerate(jump.merges()) if (chain := _chain(*pair, users))}
    return chains if {op for chain in chains.values() for op in chain if op in ops} == set(products) else None


def _chain(carried: Value, following: Value, users: dict[Value, list[Op]]) -> list[Wgmma]:
    """The products that lead from `carried` to `following`, if nothing else sees the sums on the way."""
    chain: list[Wgmma] = []
    while isinstance(op := following.op, Wgmma) and op.acc is not None and len(users.get(following, ())) == 1:
        chain.append(op)
        following = op.acc
    return chain if following is carried and len(users[carried]) == 1 else []


def _is_filled(value: Value) -> bool:
    copy = applies(value, COPY)
    return copy is not None and constant_of(underlying(copy.inputs[0])) is not None


class _Flight:
    def __init__(self, kernel: KernelIR, loop: For, chains: dict[int, list[Wgmma]]) -> None:
        self._kernel, self._loop = kernel, loop
        self._last_of = {slot: chain[0] for slot, chain in chains.items()}
        ops = loop.body.ops
        self._products = [op for op in ops if isinstance(op, Wgmma)]
        operands = dict.fromkeys(value for op in self._products for value in (op.a, op.b))
        self._outside = [value for value in operands if value.op not in ops]
        makers = dict.fromkeys(value.op for value in operands if value.op in ops)
        self._pipelines: list[Pipeline] = [op.pipeline for op in makers if isinstance(op, ConsumerWait)]
        self._staged = [op for op in makers if isinstance(op, StoreToSmem)]
        self._packs = any(isinstance(op, PackOperand) for op in makers)

    def is_possible(self) -> bool:
        # ptxas does not keep a running product's operand registers alive round a loop's back edge: the next iteration
        # would overwrite them, with no warning.
        return not self._packs and (not self._staged or self._can_stage_ahead())

    def _can_stage_ahead(self) -> bool:
        ops, users = self._loop.body.ops, self._loop.body.users()
        first = ops.index(self._products[0])
        staged = sum(op.type.size_bytes for op in self._staged)
        return (
            counts_up(self._loop)
            and all(ops.index(op) < first and set(users[op.result]) <= set(self._products) for op in self._staged)
            and all(op.pipeline not in self._pipelines for op in ops[first:] if isinstance(op, ConsumerWait))
            and self._least_bytes() + staged <= self._kernel.target.shared_bytes * 3 // 4
        )

    def _least_bytes(self) -> int:
        ops = list(self._kernel.body.walk())
        pipelines = sum(op.pipeline.size_bytes(2) for op in ops if isinstance(op, ConsumerWait))
        return pipelines + sum(op.size_bytes for op in ops if isinstance(op, StoreToSmem))

    def run(self) -> None:
        loop, origin = self._loop, self._products[-1]
        for pipeline in self._pipelines:
            pipeline.held = 2
        for op in self._products:
            op.stays_in_flight = True
        released = [pipeline for pipeline in self._pipelines if pipeline.engine is CopyKind.TMA]
        releases: list[Op] = [Signal(pipeline, "consumer_release_previous").at(origin) for pipeline in released]
        before: list[Op] = []
        after: list[Op] = [Signal(pipeline, "consumer_release").at(origin) for pipeline in released]
        if counts_up(loop):
            # If the path with no iterations joined before the wait, ptxas would move sums there, and serialise.
            replace_if_it_runs(
                self._kernel, loop, [loop], loop.results, "The products stay in flight between iterations."
            )
        for slot in self._last_of:
            before.append(InitAccumulator(loop.initial[slot], _is_filled(loop.initial[slot])).at(loop))
            before[-1].results = [loop.initial[slot].like(before[-1])]
            loop.initial = (*loop.initial[:slot], before[-1].result, *loop.initial[slot + 1 :])
        if self._staged:
            self._wait_before_products(releases)
            after.append(Barrier("other warps' products may still be reading their operands").at(origin))
        else:
            loop.body.ops[-1:-1] = [WgmmaWait(len(self._products)).at(origin), *releases]

        block = self._kernel.body.block_of(loop)
        wait = wait_for(0, {loop.results[slot]: op for slot, op in self._last_of.items()}, self._outside, block.ops)
        block.replace(loop, [*before, loop, wait, *after])

    def _wait_before_products(self, releases: list[Op]) -> None:
        loop, first = self._loop, self._products[0]
        with building(self._kernel, first) as choosing:
            turn = mod(loop.counter if constant_of(loop.step) == 1 else floordiv(loop.counter, loop.step), 2)
        turn.name = "buffer"
        loop.body.ops[:0] = choosing
        for stage in self._staged:
            stage.turn = turn
        barrier = Barrier("this iteration's operands are written, and the last iteration's are read")
        loop.body.replace(first, [WgmmaWait(0).at(first), *releases, barrier.at(first), first])
