"""Chooses whether neighbouring blocks share loads, and how the roles split the registers."""

from __future__ import annotations

from kt._core.target import WARPGROUP
from kt.transpiler.analysis.effects import EffectAnalysis, may_acquire
from kt.transpiler.hw.mailbox import Send
from kt.transpiler.hw.mma import MmaInstruction
from kt.transpiler.ir.control import For, Loop, While
from kt.transpiler.ir.core import Expression, Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.constants import constant_of
from kt.transpiler.pipelining.producer import PeerAnalysis, involves_producer, is_producers
from kt.transpiler.planner.persistence import plan_scheduler, wants_four_blocks
from kt.transpiler.planner.resources import PRODUCER_REGISTERS, consumer_registers, producer_registers

_ROOMY_PRODUCER_REGISTERS = 40  # enough for the divisions that place a tile
_ROOMY_CONSUMER_REGISTERS = 232
_FEW_EXPRESSIONS = 12


def plan_grid(kernel: KernelIR) -> None:
    schedule = kernel.schedule
    if not schedule.has_producer:
        return
    effects, peers = EffectAnalysis(kernel), PeerAnalysis(kernel.body)
    if reason := _against_multicast(kernel, effects, peers):
        schedule.declined["Multicast", None] = reason
    schedule.multicast_blocks = 1 if reason else 4 if wants_four_blocks(kernel) else 2
    plan_scheduler(kernel)
    schedule.registers = _split_registers(kernel, peers)


def _against_multicast(kernel: KernelIR, effects: EffectAnalysis, peers: PeerAnalysis) -> str:
    hint = kernel.options.num_ctas
    if hint == 1 or not kernel.target.has_multicast:
        return "`num_ctas` is 1" if hint == 1 else f"{kernel.target} has no multicast"
    if not peers.shared_copies:
        return "no loop loads a tile that the neighbouring block could want too"
    if any(op.may_read_grid for op in kernel.body.walk()):
        return "the kernel calls C++ or PTX that may read `blockIdx` or its place in a cluster"
    if hint is None and kernel.takes_pointers and not _is_large_matmul(kernel):
        return "pairs pay only in a plain matmul of large tiles; `num_ctas=2` asks for them"
    # The two blocks wait for each other's loads, so neither may first wait for something that the other does later.
    meetings = [op for op in peers.paths if is_producers(op) or isinstance(op, Send)]
    spins = (op for op in peers.paths if isinstance(op, Loop) and not any(map(is_producers, op.walk())))
    if any(may_acquire(effects.of([op])) and effects.may_precede(op, meetings) for op in spins):
        return "a block may wait for another before it loads"
    if hint is None and not all(_seldom_parts(kernel, op, peers) for op in peers.decisions):
        return "neighbouring blocks take different paths; `num_ctas=2` pairs them as far as they agree"
    return ""


def _is_large_matmul(kernel: KernelIR) -> bool:
    loops = (op.body.ops for op in kernel.body.walk() if isinstance(op, Loop))
    is_plain = all(sum(isinstance(op, MmaInstruction) for op in ops) <= 1 for ops in loops)
    return is_plain and (kernel.schedule.resident_blocks or 1) <= 2


def _seldom_parts(kernel: KernelIR, decision: Op, peers: PeerAnalysis) -> bool:
    """Whether it only asks for another tile. Blocks with unlike work would lose more by starting together."""
    outer = peers.paths[decision]
    if isinstance(decision, For):  # in steps of 1, two ranges with one end and different starts are never as long
        strides = constant_of(decision.step) != 1
        return not outer and strides and peers.varying.isdisjoint((decision.stop, decision.step))
    loops = [each for each in outer if isinstance(each, Loop)]
    draws_tiles = any(handover.value for handover in kernel.schedule.handovers)
    is_tile_loop = len(loops) == 1 and isinstance(loops[0], While) and not involves_producer(decision)
    return is_tile_loop or (draws_tiles and len(loops) <= 1)


def _split_registers(kernel: KernelIR, peers: PeerAnalysis) -> tuple[int, int] | None:
    schedule, blocks = kernel.schedule, kernel.schedule.resident_blocks or 1
    computed = [op for op in peers.needed if isinstance(op, Expression) and not op.is_trivial]
    count = len(computed) + (schedule.multicast_blocks - 1) * sum(op.result in peers.varying for op in computed)
    is_roomy = consumer_registers(kernel, blocks, _ROOMY_PRODUCER_REGISTERS) >= _ROOMY_CONSUMER_REGISTERS
    given = _ROOMY_PRODUCER_REGISTERS if is_roomy and count > _FEW_EXPRESSIONS else PRODUCER_REGISTERS
    given = max(given, producer_registers(kernel))
    taken = consumer_registers(kernel, blocks, given)
    # Otherwise every thread has all that it can use.
    return (given, taken) if taken > given and kernel.group.count * blocks > WARPGROUP else None
