"""Prints the benchmark's figures."""

import textwrap
from typing import Any

from bench.candidates import KT_SIDES
from bench.results import Result, Variant, geometric_means


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]


def _build(variant: Variant) -> str:
    if not variant.build:
        return ""
    text = "{threads} threads, {registers} regs, {spill_bytes} B spilled, {shared_bytes} B shared"
    return ", ".join(filter(None, [text.format(**variant.build), str(variant.build["tiers"])]))


def variant_lines(result: Result) -> list[str]:
    rows = [
        [f"  {v.side}", v.variant, "FAILED" if v.fault else f"{result.rate(v):.0f}", _build(v)] for v in result.variants
    ]
    return [f"{result.name}, {result.unit}", *_table(rows)]


def fault_lines(results: list[Result]) -> list[str]:
    """List the failed variants, with each distinct fault told once."""
    failed: dict[str, list[str]] = {}
    for result in results:
        for variant in result.variants:
            if variant.fault:
                failed.setdefault(variant.fault, []).append(f"FAILED {result.name}: {variant.side} {variant.variant}")
    return [line for fault, names in failed.items() for line in (*names, textwrap.indent(fault, "    "))]


def _group_lines(results: list[Result], means: dict[str, float]) -> list[str]:
    sides = list(dict.fromkeys(variant.side for result in results for variant in result.variants))
    ratios = list(dict.fromkeys(name for result in results for name in result.ratios()))

    def ratio_cells(values: dict[str, float]) -> list[str]:
        return [f"{values[name]:.3f}" if name in values else "-" for name in ratios]

    units = list(dict.fromkeys(result.unit for result in results))
    rows = [[units[0], *sides, *ratios]]
    for result in results:
        best = result.best()
        rates = [f"{result.rate(best[side]):.0f}" if side in best else "-" for side in sides]
        rows.append(
            [result.name + f", {result.unit}" * (result.unit != units[0]), *rates, *ratio_cells(result.ratios())]
        )
    if means:
        rows.append([f"geometric mean of {len(results)}", *[""] * len(sides), *ratio_cells(means)])
    return _table(rows)


def summary_lines(results: list[Result]) -> list[str]:
    """Tabulate kt's best variants, then every side's best rate and the ratios."""
    winners = [
        [result.name, variant.side, variant.variant, _build(variant)]
        for result in results
        for variant in result.best().values()
        if variant.side in KT_SIDES
    ]
    lines, means = _table(winners), geometric_means(results)
    for group in dict.fromkeys(result.group for result in results):
        lines += ["", *_group_lines([result for result in results if result.group == group], means.get(group, {}))]
    return lines


def launch_lines(microseconds: dict[str, float]) -> list[str]:
    """A row of `from_triton` is set against the same launch in Triton, and any other against Triton's plainest."""
    peers = {name: name.removeprefix("from_") if name.startswith("from_") else "triton" for name in microseconds}
    rows = [[name, f"{time:.2f}", f"{time / microseconds[peers[name]]:.2f}"] for name, time in microseconds.items()]
    return _table([["launch, host time", "us", "of Triton's"], *rows])


def compile_lines(seconds: dict[str, dict[str, float]]) -> list[str]:
    rows = [["cold compile, seconds", "kt", "cutile", "of cuTile's"]]
    for kernel, times in seconds.items():
        peer = [f"{times['cutile']:.2f}", f"{times['kt'] / times['cutile']:.2f}"] if "cutile" in times else ["-", "-"]
        rows.append([kernel, f"{times['kt']:.2f}", *peer])
    return _table(rows)


def row_lines(title: str, rows: list[dict[str, Any]]) -> list[str]:
    cells = [[f"{value:.4g}" if isinstance(value, float) else str(value) for value in row.values()] for row in rows]
    return _table([[title, *list(rows[0])[1:]], *cells])
