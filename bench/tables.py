"""Writes figures into Markdown, between `<!-- figures: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from bench.figures import MEAN, Figures, Row

MARKED = re.compile(r"(<!-- figures: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


class Table(NamedTuple):
    title: str
    subject: str  # the heading of the first column, which names the rows
    columns: dict[str, str]  # for each other heading, the format of a row's cell
    labels: dict[str, str] | None = None  # if given, only these rows are shown, under these names


def _rates(title: str, ratios: dict[str, str]) -> Table:
    columns = {heading: f"{{{ratio}:.2f}}" for heading, ratio in ratios.items()}
    return Table(title, "Problem", {"kt": "{rate:,.0f} {unit}"} | columns)


def _spread(title: str, subject: str, peer: str, ratio: str, more: dict[str, str]) -> Table:
    spread = {f"vs. {peer}": ratio, "Least": f"least {ratio}", "Greatest": f"greatest {ratio}"}
    return Table(title, subject, {"Cases": "{cases}"} | {key: f"{{{name}:.2f}}" for key, name in spread.items()} | more)


GPU_ALONE = {"GPU alone": "{kt/cublas, GPU alone:.2f}", "Least, GPU alone": "{least kt/cublas, GPU alone:.2f}"}
BESIDE_A_COPY = {"vs. a copy": "{kt/copy:.2f}", "Least vs. a copy": "{least kt/copy:.2f}"}
TABLES = {
    "memory": _rates("memory-bound kernels", {"vs. PyTorch": "kt/torch", "vs. Triton": "kt/triton"}),
    "rows": _rates("rows of any length", {"vs. a copy": "kt/copy"}),
    "norms": _rates("norms", {"vs. PyTorch": "kt/torch", "vs. Triton": "kt/triton"}),
    "steps": _rates("an optimiser, sampling and routing", {"vs. PyTorch": "kt/torch", "vs. Triton": "kt/triton"}),
    "matmul": _rates("matmul", {"vs. cuBLAS": "kt/cublas", "vs. Triton": "kt/triton"}),
    "attention": _rates(
        "attention",
        {
            "vs. cuDNN": "kt/cudnn",
            "vs. Triton": "kt/triton",
            "vs. flash": "kt/flash",
            "`mma.sync` vs. flash": "mma.sync/flash",
        },
    ),
    "head-size": _rates("other head sizes", {"vs. kt, padded": "kt/kt padded", "vs. cuDNN": "kt/cudnn"}),
    "models": _rates(
        "layers of models", {"vs. PyTorch": "kt/torch", "vs. cuDNN": "kt/cudnn", "vs. Triton": "kt/triton"}
    ),
    "operands": _rates("converted operands", {"vs. cuBLAS": "kt/cublas"}),
    "sequences": _rates("other kinds of attention", {"vs. cuDNN": "kt/cudnn", "vs. Triton": "kt/triton"}),
    "decoding": _rates("decoding", {"vs. cuDNN": "kt/cudnn", "vs. Triton": "kt/triton"}),
    "weights": _rates("few rows and quantised weights", {"vs. cuBLAS": "kt/cublas", "vs. PyTorch": "kt/torch"}),
    "products": _rates("convolution and wide floats", {"vs. cuBLAS": "kt/cublas", "vs. cuDNN": "kt/cudnn"}),
    "sharing": Table(
        "a shared GPU",
        "Matmul",
        {"Alone": "{alone_ms:.2f} ms", "With 8 SMs held": "{held_ms:.2f} ms", "Slowdown": "{slowdown:.2f}"},
    ),
    "threads": _rates(
        "thread kernels", {"vs. CUDA C++": "kt/cuda c++", "Unchecked vs. CUDA C++": "unchecked/cuda c++"}
    ),
    "ragged": Table(
        "ragged rows",
        "dtype",
        {
            "Row length": "{columns}",
            "Tile": "{tile}",
            "kt": "{gb_per_s:,.0f} GB/s",
            "vs. `NEG_INF`": "{kt/neg_inf:.2f}",
        },
    ),
    "export": Table("exported kernels", "Kernel", {"Exported vs. launched from Python": "{exported/python:.3f}"}),
    "ops-matmul": _spread("`kt.ops.matmul`", "Rows", "cuBLAS", "kt/cublas", GPU_ALONE | {"Seed": "{seed}"}),
    "ops-attention": _spread("`kt.ops.attention`", "Head size and pass", "cuDNN", "kt/cudnn", {}),
    "ops-rows": _spread("memory-bound operators", "Operator and pass", "PyTorch", "kt/torch", BESIDE_A_COPY),
    "ops-selection": _spread("sums, sorts and top-k", "Operator", "PyTorch", "kt/torch", BESIDE_A_COPY),
    "llama": Table(
        "a whole model",
        "Step",
        {"kt": "{ms:.2f} ms", "Stock, compiled": "{stock_ms:.2f} ms", "vs. stock": "{kt/stock:.2f}"},
    ),
    "triton-products": _spread("Triton's products", "Kernels", "Triton", "kt/triton", {}),
    "liger": Table(
        "Liger-Kernel",
        "Operator",
        {"Its kernels, vs. Triton": "{kt/triton:.2f}", "The whole call, vs. Triton": "{whole call:.2f}"},
    ),
    "triton-launch": Table(
        "launches of Triton's kernels",
        "Launch",
        {"kt": "{us:.1f} µs", "Triton": "{triton_us:.1f} µs", "Fraction of Triton's time": "{of_triton:.2f}"},
        {
            "from_triton": "`kernel[grid](...)`",
            "from_triton, keywords": "With keywords, options and a grid function",
            "from_triton, heuristics": "Through `heuristics`",
            "from_triton, autotune": "Through `autotune`",
            "from_triton, two variants": "With two variants in turn",
            "from_triton, new pointers": "With new tensors",
            "from_triton, new shapes": "With new shapes",
            "from_triton, 21 arguments": "With 21 arguments, five of them new tensors",
        },
    ),
    "launch": Table(
        "launch overhead",
        "Launch",
        {"Time": "{us:.1f} µs", "Fraction of Triton's time": "{of_triton:.2f}"},
        {
            "kt": "`kernel[grid](...)`",
            "kt, Partition": "With a `Partition`",
            "kt, Disjoint": "With a `Disjoint`",
            "kt, new pointers": "With tensors that kt has not seen lately",
            "kt bound": "From `.bind`",
            "cuLaunchKernel": "A bare `cuLaunchKernel`",
            "triton": "Triton",
        },
    ),
    "lists": Table(
        "launches with lists",
        "Tensors",
        {"The same lists": "{us:.0f} µs", "One list is new": "{new_us:.0f} µs", "PyTorch": "{torch_us:.0f} µs"},
    ),
    "warm-start": Table("start-up", "With a warm cache", {"Time": "{median_s:.3f} s"}),
    "compile": Table(
        "cold compiles",
        "Kernel",
        {"kt": "{kt:.2f} s", "cuTile": "{cutile:.2f} s", "Fraction of cuTile's time": "{of_cutile:.2f}"},
    ),
    "scaling": Table(
        "large kernels",
        "Copies of attention's body",
        {"kt": "{kt_s:.1f} s", "NVRTC": "{nvrtc_s:.1f} s", "Peak memory": "{peak_mib} MiB"},
    ),
}


def _cell(template: str, row: Row) -> str:
    """Fill in a format by hand, because `str.format` would take the dot in `mma.sync` for an attribute."""
    try:
        return re.sub(r"\{([^:}]+):?([^}]*)\}", lambda field: format(row[field[1]], field[2]), template)
    except KeyError:
        return ""  # a mean has no rate, and a compile may have no peer


def _markdown(headings: list[str], rows: Iterable[Iterable[str]], alignment: str) -> str:
    first, *others = (f"| {' | '.join(cells)} |\n" for cells in (headings, *rows))
    return first + "|---|" + f"{alignment}|" * (len(headings) - 1) + "\n" + "".join(others)


def _row(figures: Figures, section: str, name: str) -> Row:
    return {row["name"]: row for row in figures[section]["rows"]}[name]


def _table(figures: Figures, name: str) -> str:
    if name not in figures:
        return "This has not been measured yet.\n"
    table, rows = TABLES[name], figures[name]["rows"]
    if table.labels:
        rows = [_row(figures, name, key) | {"name": label} for key, label in table.labels.items()]
    cells = [[row["name"], *(_cell(template, row) for template in table.columns.values())] for row in rows]
    cells = [[f"**{cell}**" if cell and line[0] == MEAN else cell for cell in line] for line in cells]
    return _markdown([table.subject, *table.columns], cells, "--:")


def _machines(figures: Figures) -> str:
    titles: dict[str, list[str]] = {}
    for name, table in TABLES.items():
        if name in figures:
            titles.setdefault(figures[name]["machine"], []).append(table.title)
    return _markdown(["Machine", "Tables"], ((machine, ", ".join(names)) for machine, names in titles.items()), "---")


def _headline(figures: Figures) -> str:
    matmul, attention, memory = (_row(figures, group, MEAN) for group in ("matmul", "attention", "memory"))
    repeated, fresh = (_row(figures, "launch", name)["of_triton"] for name in ("kt", "kt, new pointers"))
    results = {
        "matmul": ("Matmul", f"{matmul['kt/cublas']:.2f}x cuBLAS, {matmul['kt/triton']:.2f}x Triton"),
        "attention": ("Attention", f"{attention['kt/cudnn']:.2f}x cuDNN, {attention['kt/triton']:.2f}x Triton"),
        "memory": ("Memory-bound kernels", f"{memory['kt/best']:.2f}x the faster of Triton and PyTorch"),
        "launch": ("Launch overhead", f"{repeated:.0%} of Triton's time, or {fresh:.0%} with new tensors"),
    }
    rows = ((*cells, figures[name]["machine"].partition(",")[0]) for name, cells in results.items())
    return _markdown(["Workload", "kt", "GPU"], rows, "---")


def rewritten(page: str, figures: Figures) -> str:
    def block(marked: re.Match[str]) -> str:
        summary = {"headline": _headline, "machines": _machines}.get(marked[2])
        return f"{marked[1]}\n{summary(figures) if summary else _table(figures, marked[2])}\n{marked[3]}"

    return MARKED.sub(block, page)
