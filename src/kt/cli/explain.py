"""Write one self-contained HTML page on a kernel: its Python and C++, layouts, resources and advice. Needs no GPU."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from kt.cli import output, selection, terminal

SUMMARY = "write an HTML report on a kernel"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=output.path_of, metavar="FILE", help="where to write (default: KERNEL.html)"
    )
    parser.add_argument("--open", action="store_true", help="show the page in a web browser")


def run(options: argparse.Namespace) -> None:
    from kt import _explain

    chosen = selection.select(options)
    page = _explain.render(chosen.kernel, chosen.arguments, chosen.arch)
    path: Path = options.output or Path(re.sub(r"\W+", "_", chosen.kernel.__name__).rstrip("_") + ".html")
    if str(path) == "-":
        terminal.print_code(page, "html")
        return
    if options.output is None:
        output.spare_hand_written(path, _explain.MARK, help="name another file with -o")
    output.write_generated(path, page)
    print(path)
    if options.open:
        import webbrowser

        webbrowser.open(path.resolve().as_uri())
