"""Reduces the JSON of a run to the figures that the manual shows, which are kept in docs/figures.json.

That file has a section for each group of problems and for each other part of the benchmark. A section names its own
machine, so a run of some parts replaces only those.
"""

import json
import statistics
from collections.abc import Iterator
from typing import Any, TypedDict

from bench.candidates import KT, KT_SIDES
from bench.results import Result, Variant, geometric_means
from bench.suite import PROBLEMS

Row = dict[str, Any]
MEAN = "Geometric mean"


class Section(TypedDict):
    machine: str
    rows: list[Row]


Figures = dict[str, Section]


class UnfitRun(Exception):
    """The run's figures would mislead a reader."""


def _result(problem: dict[str, Any]) -> Result:
    variants = [Variant(**variant) for variant in problem["variants"]]
    return Result(problem["name"], problem["group"], problem["unit"], problem["work"], variants)


def _group_rows(group: str, results: list[Result]) -> list[Row]:
    ran = {result.name for result in results}
    if missing := [problem.name for problem in PROBLEMS if problem.group == group and problem.name not in ran]:
        raise UnfitRun(f"it has only a part of the group {group}, without {', '.join(missing)}")
    for result in results:
        for variant in result.variants:
            if variant.fault and (variant.side in KT_SIDES or variant.side not in result.best()):
                raise UnfitRun(f"{variant.side} failed on {result.name}: {variant.fault}")
    rows = [{"name": r.name, "rate": r.rate(r.best()[KT]), "unit": r.unit} | r.ratios() for r in results]
    return rows + [{"name": MEAN} | means for means in geometric_means(results).values()]


def summary(cases: list[Row]) -> list[Row]:
    """Reduce the rows of each name to the geometric mean, the least and the greatest of each ratio."""
    rows = []
    for name in dict.fromkeys(case["name"] for case in cases):
        group = [case for case in cases if case["name"] == name]
        row = {"name": name, "cases": len(group)} | ({"seed": group[0]["seed"]} if "seed" in group[0] else {})
        for key in (key for key in group[0] if key.startswith("kt/")):
            ratios = [case[key] for case in group]
            row |= {key: statistics.geometric_mean(ratios), f"least {key}": min(ratios), f"greatest {key}": max(ratios)}
        rows.append(row)
    return rows


def _triton_launch_rows(times: dict[str, float]) -> Iterator[Row]:
    for name, us in times.items():
        if name.startswith("from_triton"):
            theirs = times[name.removeprefix("from_")]
            yield {"name": name, "us": us, "triton_us": theirs, "of_triton": us / theirs}


def _list_row(times: dict[str, float], count: int) -> Row:
    same, new = times[f"kt, lists of {count}"], times[f"kt, lists of {count}, new pointers"]
    return {"name": str(count), "us": same, "new_us": new, "torch_us": times[f"torch._foreach_copy_, {count}"]}


def _sections(run: dict[str, Any]) -> Iterator[tuple[str, str, list[Row]]]:
    results = [_result(problem) for problem in run.get("problems", [])]
    for group in dict.fromkeys(result.group for result in results):
        rows = _group_rows(group, [result for result in results if result.group == group])
        yield group, f"{run['machine']}; {run['rounds']} rounds", rows
    if times := run.get("launch_microseconds"):
        rows = [{"name": name, "us": us, "of_triton": us / times["triton"]} for name, us in times.items()]
        yield "launch", run["machine"], rows
        yield "lists", run["machine"], [_list_row(times, count) for count in (4, 148)]
        if rows := list(_triton_launch_rows(times)):
            yield "triton-launch", run["machine"], rows
    if cases := run.get("triton-products"):
        yield "triton-products", run["machine"], summary([case | {"name": case["name"].split()[0]} for case in cases])
    if cases := run.get("liger"):
        means = {key: statistics.geometric_mean(case[key] for case in cases) for key in ("kt/triton", "whole call")}
        yield "liger", run["machine"], [*cases, {"name": MEAN} | means]
    for part in (
        "warm-start",
        "ragged",
        "sharing",
        "llama",
        "ops-matmul",
        "ops-attention",
        "ops-rows",
        "ops-selection",
    ):
        if part in run:
            yield part, run["machine"], run[part]
    if "export" in run:
        yield "export", f"{run['machine']}, nvcc {run['nvcc']}", run["export"]
    if kernels := run.get("compile_seconds"):
        rows = [{"name": name} | seconds for name, seconds in kernels.items()]
        if "cutile" in run:
            rows = [row | {"of_cutile": row["kt"] / row["cutile"]} for row in rows]
        yield "compile", run["host"] + (f", cuTile {run['cutile']}" if "cutile" in run else ""), rows
    if "scaling" in run:
        yield "scaling", run["host"], run["scaling"]


def _rounded(row: Row) -> Row:
    return {key: float(f"{value:.5g}") if isinstance(value, float) else value for key, value in row.items()}


def figures_of(run: dict[str, Any]) -> Figures:
    if run.get("is_trial"):
        raise UnfitRun("it was made with --quick, --hints or --no-peers")
    figures = {name: Section(machine=machine, rows=list(map(_rounded, rows))) for name, machine, rows in _sections(run)}
    if not figures:
        raise UnfitRun("it holds no figures of `python -m bench --json`")
    return figures


def to_json(figures: Figures) -> str:
    """Put each row on a line of its own, so that a diff shows which figures moved."""
    sections = (
        f'"{name}": {{"machine": {json.dumps(section["machine"])}, "rows": [\n '
        + ",\n ".join(map(json.dumps, section["rows"]))
        + "]}"
        for name, section in figures.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"
