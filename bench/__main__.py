"""Check and time kt beside its peers.

Inputs are random. Each candidate runs once on a poisoned output, which is compared with a float32 reference. The right
ones are then timed in turn, for some rounds of `triton.testing.do_bench` medians, and each side gets its best variant.
In the tables of rates, a ratio above 1 means that kt is faster. The exit status is 1 if anything of kt's failed.

Compare ratios from one run only, because a GPU throttles on power. Between runs on an H100, the rates of matmuls move
by up to 15 %, and their ratios by up to 7 % with three rounds or 5 % with eleven.

`python -m bench.publish FILE` puts the figures that --json wrote into the manual.
"""

import argparse
import contextlib
import dataclasses
import fnmatch
import importlib.util
import json
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bench import export, ragged, report, scaling, sharing, turns
from bench.candidates import KT_SIDES, hint_combinations
from bench.cold_compile import compile_times, cutile_version
from bench.figures import summary
from bench.problem import Problem
from bench.results import Result, geometric_means
from bench.suite import PROBLEMS
from bench.trials import default_jobs
from kt.runtime.cuda import nvrtc

GPU, HOST = "gpu", "host"  # patterns for all that needs a GPU, and for all that does not


def _parser() -> argparse.ArgumentParser:
    names = [f"  {problem.group:13} {problem.name}" for problem in PROBLEMS]
    names += [f"  {name:13} {part.summary}" for name, part in PARTS.items()]
    names += [f"  {GPU:13} all of the above that need a GPU", f"  {HOST:13} all of the above that do not"]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(["groups and names:", *names]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="a group, or the start of a name, with * and ? (default: all)")
    add("--json", type=Path, metavar="FILE", help="write every figure there, again after each problem")
    add("--variants", action="store_true", help="print every variant's figure, and every case's")
    add("--hints", action="append", default=[], metavar="NAME=VALUE,...", help="sweep a hint: occupancy=default,1,2")
    add("--rounds", type=int, default=3, help="times that each variant of a problem is timed (default: 3)")
    add("--quick", action="store_true", help="one short round")
    add("--no-peers", action="store_true", help="time only kt")
    add("--jobs", type=int, help="processes that compile and try the variants first; 0 for none (default: up to 16)")
    add("--timeout", type=float, default=40, metavar="SECONDS", help="for one variant's compile and first run")
    add("--cutile", metavar="PYTHON", help='an interpreter with "cuda-tile[tileiras]", to compare compile times with')
    return parser


def _matches(pattern: str, *names: str) -> bool:
    return any(fnmatch.fnmatchcase(name, f"{pattern}*") for name in names)


def _has_gpu_tools() -> bool:
    if not all(map(importlib.util.find_spec, ["torch", "triton"])):
        return False
    import torch

    return torch.cuda.is_available()


class Run:
    """Collects figures as they come, so that a run that is cut short still leaves them."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.figures: dict[str, Any] = {}
        self.results: list[Result] = []
        self.tables: list[list[str]] = []
        self.failed = False

    def record(self, **figures: Any) -> None:
        self.figures.update(figures)
        if self.options.json:
            self.options.json.write_text(json.dumps(self.figures, indent=1) + "\n")

    def time_problems(self, problems: list[Problem]) -> None:
        from bench import gpu

        options, start = self.options, time.monotonic()
        sweep = hint_combinations(options.hints)
        settings = gpu.Settings(
            sweep, not options.no_peers, options.quick, options.rounds, options.jobs, options.timeout
        )
        for result in gpu.run_problems(problems, settings):
            self.results.append(result)
            rows = [dataclasses.asdict(done) | {"ratios": done.ratios()} for done in self.results]
            self.record(problems=rows, geometric_means=geometric_means(self.results))
            self.failed |= any(variant.fault for variant in result.variants if variant.side in KT_SIDES)
            ratios = "".join(f"  {name} {ratio:.3f}" for name, ratio in result.ratios().items())
            progress = [f"[{time.monotonic() - start:3.0f} s] {result.name}{ratios}"]
            print(*(report.variant_lines(result) if options.variants else progress), sep="\n", flush=True)

    @contextlib.contextmanager
    def surviving_faults(self) -> Iterator[None]:
        """A missing tool or a wrong result in one part should not cost the others."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.failed = True

    def time_operators(self, parts: list[str]) -> None:
        from bench import operators

        start, tasks = time.monotonic(), {part: operators.tasks(part) for part in parts}
        jobs = default_jobs() if self.options.jobs is None else self.options.jobs
        with turns.prepared([task for each in tasks.values() for task in each], jobs) as measurements:
            print(f"[{time.monotonic() - start:3.0f} s] compiled", flush=True)
            for part, each in tasks.items():
                ours, measurements = measurements[: len(each)], measurements[len(each) :]
                with self.surviving_faults():
                    cases = [row for measure in ours for row in measure()]
                    self.record(cases=self.figures.get("cases", {}) | {part: cases})
                    self.record_rows(part, cases if part == "llama" else summary(cases))
                    progress = [f"[{time.monotonic() - start:3.0f} s] {part}"]
                    print(*(report.row_lines(part, cases) if self.options.variants else progress), sep="\n", flush=True)

    def time_launch(self) -> None:
        from bench.launch_time import launch_times

        self.record(launch_microseconds=launch_times(self.options.quick))
        self.tables.append(report.launch_lines(self.figures["launch_microseconds"]))

    def time_compile(self) -> None:
        self.record(compile_seconds=compile_times(self.options.cutile, 1 if self.options.quick else 3))
        self.tables.append(report.compile_lines(self.figures["compile_seconds"]))
        if self.options.cutile:
            self.record(cutile=cutile_version(self.options.cutile))

    def time_warm_start(self) -> None:
        from bench import warm_start

        self.record_rows("warm-start", warm_start.rows())

    def time_triton_products(self) -> None:
        from bench import triton_products

        self.record_rows("triton-products", triton_products.rows(jobs=self.options.jobs))

    def time_liger(self) -> None:
        from bench import liger

        self.record_rows("liger", liger.rows())

    def time_exports(self) -> None:
        self.record(nvcc=export.nvcc_version())
        self.record_rows("export", export.rows())
        self.failed |= any(row["exported/python"] < export.MIN_RATIO for row in self.figures["export"])

    def record_rows(self, part: str, rows: list[dict[str, Any]]) -> None:
        self.record(**{part: rows})
        self.tables.append(report.row_lines(part, rows))

    def print_tables(self) -> None:
        for lines in (report.fault_lines(self.results), report.summary_lines(self.results), *self.tables):
            if lines:
                print("", *lines, sep="\n")
        if "machine" in self.figures:
            print(f"\n{self.figures['machine']}")


class Part(NamedTuple):
    """A measurement other than the suite's problems."""

    needs: str
    summary: str
    time: Callable[[Run], None] | None = None  # None for those of operators.py, which are all compiled together


PARTS = {
    "launch": Part(GPU, "the host's time for a launch", Run.time_launch),
    "warm-start": Part(GPU, "`import kt` and a first launch, from a warm cache", Run.time_warm_start),
    "ragged": Part(GPU, "the cost of the default padding", lambda run: run.record_rows("ragged", ragged.rows())),
    "sharing": Part(GPU, "a matmul while 8 SMs are held", lambda run: run.record_rows("sharing", sharing.rows())),
    "export": Part(GPU, "exported launchers beside launches from Python; needs nvcc", Run.time_exports),
    "triton-products": Part(GPU, "Triton's matmuls and attention on kt beside Triton", Run.time_triton_products),
    "liger": Part(GPU, "Liger-Kernel's operators on kt beside Triton; needs liger_kernel", Run.time_liger),
    "llama": Part(GPU, "a Llama on kt.ops beside the stock one under torch.compile; needs transformers"),
    "ops-attention": Part(GPU, "kt.ops.attention beside cuDNN"),
    "ops-matmul": Part(GPU, "kt.ops.matmul beside cuBLAS, on new random shapes"),
    "ops-rows": Part(GPU, "the memory-bound operators beside PyTorch and a copy"),
    "ops-selection": Part(GPU, "sum, cumsum, topk and sort beside PyTorch and a copy"),
    "compile": Part(HOST, "cold compile time", Run.time_compile),
    "scaling": Part(HOST, "compile time as a kernel grows", lambda run: run.record_rows("scaling", scaling.rows())),
}


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    patterns = options.patterns or [""]
    for pattern in patterns:
        if not _matches(pattern, GPU, HOST, *PARTS, *(name for p in PROBLEMS for name in (p.name, p.group))):
            parser.error(f"nothing matches {pattern!r}; --help lists the names")
    try:
        for hints in hint_combinations(options.hints):
            PROBLEMS[0].launches[0].kernel.replace_hints(**hints)
    except Exception as error:
        parser.error(f"--hints: {error}")
    problems = [p for p in PROBLEMS if any(_matches(pattern, p.name, p.group, GPU) for pattern in patterns)]
    parts = {name: part for name, part in PARTS.items() if any(_matches(each, name, part.needs) for each in patterns)}

    run = Run(options)
    host = f"{os.cpu_count()} {platform.machine()} cores, NVRTC {nvrtc.version()}"
    run.record(host=host, rounds=options.rounds, is_trial=bool(options.quick or options.hints or options.no_peers))
    if problems or any(part.needs == GPU for part in parts.values()):
        if not _has_gpu_tools():
            parser.error(f"this needs a GPU, PyTorch and Triton; `python -m bench {HOST}` runs what does not")
        from bench import gpu

        run.record(machine=gpu.machine())
    try:
        if problems:
            run.time_problems(problems)
        if operators := [name for name, part in parts.items() if not part.time]:
            with run.surviving_faults():
                run.time_operators(operators)
        for time_part in (part.time for part in parts.values() if part.time):
            with run.surviving_faults():
                time_part(run)
    finally:
        run.print_tables()
    return int(run.failed)


if __name__ == "__main__":
    sys.exit(main())
