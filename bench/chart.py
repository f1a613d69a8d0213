"""Draws a run's figures: `python -m bench.chart figures.json docs/performance.svg`. Needs matplotlib."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

LIBRARIES = ("cublas", "cudnn", "torch")  # a problem is measured against the first of these that it has
GROUPS = ("matmul", "attention", "models")


def _speeds(problem: dict[str, Any]) -> tuple[str, float, float]:
    """Return a label, and the speeds of kt and Triton as multiples of the library's."""
    ratios = problem["ratios"]
    library = next(name for name in LIBRARIES if f"kt/{name}" in ratios)
    return problem["name"], ratios[f"kt/{library}"], ratios[f"kt/{library}"] / ratios["kt/triton"]


def draw(figures: dict[str, Any], path: Path) -> None:
    names, ours, tritons = zip(*(_speeds(p) for p in figures["problems"] if p["group"] in GROUPS), strict=True)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kt", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 4.8), layout="constrained")
    for label, speeds, offset, colour in (("kt", ours, -0.2, "#2a6fdb"), ("Triton", tritons, 0.2, "#b4b9c2")):
        bars = axes.barh([row + offset for row in range(len(names))], speeds, 0.38, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", label_type="center", color="white" if label == "kt" else "black")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel(f"Speed, where cuBLAS, cuDNN or PyTorch's own kernel is 1\n{figures['machine']}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="written by `python -m bench --json`")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    draw(json.loads(options.figures.read_text()), options.picture)
