"""Draws the chart of docs/performance.md."""

from pathlib import Path

from bench.figures import MEAN, Figures

LIBRARIES = ("cublas", "cudnn", "torch")  # a problem is measured against the first of these that it has
GROUPS = ("matmul", "attention", "models")


def speeds(figures: Figures) -> list[tuple[str, float, float]]:
    """Return each problem's name, and the speeds of kt and Triton as multiples of the library's."""
    rows = [row for group in GROUPS for row in figures[group]["rows"] if row["name"] != MEAN]
    ours = [next(row[f"kt/{name}"] for name in LIBRARIES if f"kt/{name}" in row) for row in rows]
    return [(row["name"], speed, speed / row["kt/triton"]) for row, speed in zip(rows, ours)]


def draw(figures: Figures, path: Path) -> None:
    import matplotlib.pyplot as plt

    names, ours, tritons = zip(*speeds(figures), strict=True)
    machines = dict.fromkeys(figures[group]["machine"] for group in GROUPS)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kt", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 4.8), layout="constrained")
    for label, values, offset, colour in (("kt", ours, -0.2, "#2a6fdb"), ("Triton", tritons, 0.2, "#b4b9c2")):
        bars = axes.barh([row + offset for row in range(len(names))], values, 0.38, label=label, color=colour)
        axes.bar_label(bars, fmt="%.2f", label_type="center", color="white" if label == "kt" else "black")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    figure.supxlabel("\n".join(["Speed, where cuBLAS, cuDNN or PyTorch's own kernel is 1", *machines]), fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})
