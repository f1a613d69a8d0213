"""One iteration of each innermost loop of MMAs, as bars that show what overlaps what.

    keys           [held ....................][free ..............]
    tensor cores        [scores .............]
                                 [acc ........................]
    threads        wait  start    start  wait  line 109   wait

A column is a step of the consumers, so widths show order and not time.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from kt._core.errors import Location
from kt.transpiler.explain.choices import tiles_of
from kt.transpiler.hw.mma import MmaInstruction, SchedulingFence, Wgmma, WgmmaWait
from kt.transpiler.hw.pipeline import ConsumerRelease, ConsumerWait, Copy, Pipeline
from kt.transpiler.hw.tma_store import TmaStore
from kt.transpiler.ir.control import Jump, Loop
from kt.transpiler.ir.core import Op
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.views import View


@dataclass
class Bar:
    kind: str  # "load", "held", "mma", "work" or "wait"
    text: str
    location: Location
    start: int
    end: int = 0  # the first column after it


@dataclass
class Timeline:
    location: Location
    columns: int = 0
    lanes: list[tuple[str, list[Bar]]] = field(default_factory=list)  # each with its title


def timelines(kernel: KernelIR) -> list[Timeline]:
    loops = [op for op in kernel.body.walk() if isinstance(op, Loop) and any(map(_is_mma, op.walk()))]
    innermost = (loop for loop in loops if not any(op in loops for op in loop.body.walk()))
    return [_Tracer(loop).run() for loop in innermost]


def _is_mma(op: Op) -> bool:
    return isinstance(op, MmaInstruction)


class _Tracer:
    """Goes through the loop twice, and keeps the second iteration, so that what the first leaves running shows."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._steps: list[Bar] = []
        self._mmas: list[Bar] = []
        self._running: list[Bar] = []
        self._stages: dict[Pipeline, list[Bar]] = {}

    def run(self) -> Timeline:
        self._iterate()
        self._steps, self._mmas = [], list(self._running)
        self._stages = {pipeline: [bar for bar in bars if not bar.end] for pipeline, bars in self._stages.items()}
        for bar in (*self._running, *(bar for bars in self._stages.values() for bar in bars)):
            bar.start, bar.text = 0, f"{bar.text}, from the last iteration"
        self._iterate()

        timeline = Timeline(self._loop.location, len(self._steps))
        for pipeline, bars in self._stages.items():
            ahead = f"{tiles_of(pipeline)} for later iterations, into {pipeline.stages} stages"
            timeline.lanes += [(pipeline.carrier, [Bar("load", ahead, bars[-1].location, 0)])] * (
                pipeline.stages > 1 or pipeline.through_registers
            )
        timeline.lanes += [("Stages in use", [bar]) for bars in self._stages.values() for bar in bars]
        timeline.lanes += [*(("MMAs", [bar]) for bar in self._mmas), ("Threads", self._steps)]
        for bar in (bar for _, bars in timeline.lanes for bar in bars):
            bar.end = bar.end or timeline.columns
        return timeline

    def _iterate(self) -> None:
        homes = self._loop.body.homes()
        waited = {(op.pipeline, block) for op, block in homes.items() if isinstance(op, ConsumerWait)}
        for op in self._loop.body.walk():
            column = len(self._steps)
            if isinstance(op, ConsumerWait):
                bars = self._stages.setdefault(op.pipeline, [])
                for bar in [] if op.is_tma else bars[: len(bars) - op.pipeline.held + 1]:
                    bar.end = bar.end or column + 1
                bars.append(Bar("held", tiles_of(op.pipeline), op.location, column))
                self._step("wait", f"wait for {tiles_of(op.pipeline)}", op)
            elif isinstance(op, ConsumerRelease) and (op.pipeline, homes[op]) in waited:  # not on a way out of the loop
                for bar in self._stages.get(op.pipeline, [])[: -1 if op.previous else None]:
                    bar.end = bar.end or column
            elif isinstance(op, MmaInstruction):
                is_async, name = isinstance(op, Wgmma), f"`{op.result.name}`" if op.result.name else "an MMA"
                self._mmas.append(Bar("mma", name, op.location, column, 0 if is_async else column + 1))
                self._running += self._mmas[-1:] * is_async
                self._step("work", f"{'start' if is_async else 'multiply'} {name}", op)
            elif isinstance(op, WgmmaWait):
                done = self._running[: max(0, len(self._running) - op.pending)]
                for bar in done:
                    bar.end = column + 1
                self._running = self._running[len(done) :]
                self._step("wait", f"wait for {done[-1].text if done else 'MMAs'}", op)
            elif _is_vector_work(op) and not (self._steps and self._steps[-1].text == f"line {op.location.line}"):
                self._step("work", f"line {op.location.line}", op)

    def _step(self, kind: str, text: str, op: Op) -> None:
        self._steps.append(Bar(kind, text, op.location, len(self._steps), len(self._steps) + 1))


def _is_vector_work(op: Op) -> bool:
    if op.blocks() or isinstance(op, Jump | View | Copy | SchedulingFence):
        return False
    return isinstance(op, TmaStore) or any(v.is_distributed and v.layout for v in (*op.results, *op.operands()))
