"""Makes parts of the benchmark from the cases of `kt.ops` and the Llama, and reduces them to short tables.

A measurement returns a row for each pass of one case. Its `name` is that of the table's row in which it counts.
"""

import random
from collections.abc import Callable
from functools import partial

import torch

import kt
from bench import llama, ops_attention, ops_matmul, ops_rows, ops_selection
from bench.figures import Row
from bench.problem import times
from bench.turns import Task

MATMUL_SHAPES, LAYOUT, DTYPE, VECTOR = 100, "nt", "bfloat16", 8
ATTENTION_ROUNDS = 5
Rows = Callable[[], list[Row]]


def _matmul(name: str, seed: int, shape: ops_matmul.Shape) -> Rows:
    for matmul in (kt.ops.matmul, torch.matmul):
        matmul(*ops_matmul.operands(shape, LAYOUT, DTYPE))

    def rows() -> list[Row]:
        ratio = ops_matmul.measure(shape, LAYOUT, DTYPE)["ratio"]
        operands = ops_matmul.operands(shape, LAYOUT, DTYPE)
        ours, theirs = (ops_rows.gpu_ms(partial(matmul, *operands)) for matmul in (kt.ops.matmul, torch.matmul))
        ratios = {"kt/cublas": ratio, "kt/cublas, GPU alone": theirs / ours}
        return [{"name": name, "seed": seed, "case": times(*shape)} | ratios]

    return rows


def _matmuls() -> list[Task]:
    seed = random.randrange(10_000)  # so that no choice of tiles can have been fitted to the shapes
    drawn = ops_matmul.draw(seed, MATMUL_SHAPES)
    aligned = [ops_matmul.with_aligned_rows(shape, LAYOUT, VECTOR) for shape in drawn]
    groups = {"Aligned": aligned, "Unaligned": [shape for shape, twin in zip(drawn, aligned) if shape != twin]}
    return [partial(_matmul, name, seed, shape) for name, shapes in groups.items() for shape in shapes]


def _attention(case: ops_attention.Case) -> Rows:
    ops_attention.measure(case, 1)
    return lambda: [
        {"name": f"{case.d}, {direction}", "case": str(case), "kt/cudnn": theirs / ours}
        for direction, (ours, theirs) in ops_attention.measure(case, ATTENTION_ROUNDS).items()
    ]


def _on_rows(case: ops_rows.Case) -> Rows:
    list(ops_rows.measure(case, ops_rows.random, lambda _: 1.0))
    return lambda: [
        row | {"name": f"{case.name.split()[0]}, {row['name'].split()[-1]}", "case": case.name}
        for row in ops_rows.measure(case, ops_rows.random, ops_rows.gpu_ms)
    ]


def _selection(case: ops_selection.Case) -> Rows:
    ops_selection.measure(case, lambda _: 1.0)
    return lambda: [ops_selection.measure(case, ops_rows.gpu_ms) | {"name": case.operator, "case": case.name}]


def _llama(workload: str) -> Rows:
    steps = llama.prepare(workload)
    return lambda: [llama.measure(workload, steps)]


def _releasing_memory(task: Task) -> Rows:
    """All the workers share one GPU."""
    measure = task()
    torch.cuda.empty_cache()

    def rows() -> list[Row]:
        try:
            return measure()
        finally:
            torch.cuda.empty_cache()

    return rows


def tasks(part: str) -> list[Task]:
    plain = {
        "llama": [partial(_llama, workload) for workload in llama.WORKLOADS],
        "ops-attention": [partial(_attention, case) for case in ops_attention.GROUPS["dense"]],
        "ops-matmul": _matmuls(),
        "ops-rows": [partial(_on_rows, case) for case in ops_rows.cases()],
        "ops-selection": [partial(_selection, case) for case in ops_selection.cases()],
    }
    return [partial(_releasing_memory, task) for task in plain[part]]
