"""Write one self-contained HTML page on a kernel: its Python and C++, layouts, resources and advice. Needs no GPU."""

from __future__ import annotations

import argparse
from pathlib import Path

from kt._errors import LaunchError
from kt.cli import selection, terminal
from kt.cli.status import UsageError

SUMMARY = "write an HTML report on a kernel"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write (default: KERNEL.html)")
    parser.add_argument("--open", action="store_true", help="show the page in a web browser")


def run(options: argparse.Namespace) -> None:
    from kt import _explain

    chosen = selection.select(options)
    try:
        page = _explain.render(chosen.kernel, list(chosen.arguments.values()), chosen.arch)
    except LaunchError as error:
        raise UsageError(error.message, help=error.help) from None
    path: Path = options.output or Path(f"{chosen.kernel.__name__}.html")
    if str(path) == "-":
        terminal.print_code(page, "html")
        return
    terminal.write_file(path, page)
    print(path)
    if options.open:
        import webbrowser

        webbrowser.open(path.resolve().as_uri())
