"""Print a kernel's CUDA C++ as one self-contained translation unit. Needs no GPU."""

from __future__ import annotations

import argparse

from kt.cli import output, selection, terminal

SUMMARY = "print a kernel's CUDA C++"

_LEXERS = {"ir": "text", "cu": "cuda", "ptx": "ptx"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=output.path_of, metavar="FILE", help="write there, not to standard output"
    )
    parser.add_argument("--stage", choices=_LEXERS, default="cu", help="kt's IR, CUDA C++ (the default) or PTX")
    parser.add_argument("--no-headers", action="store_true", help="keep the #include lines of kt's headers")


def run(options: argparse.Namespace) -> None:
    chosen = selection.select(options)
    text = chosen.kernel.emit(
        *chosen.arguments, arch=chosen.arch, standalone=not options.no_headers, stage=options.stage
    )
    text = text.rstrip("\n") + "\n"
    if options.output is None or str(options.output) == "-":
        terminal.print_code(text, _LEXERS[options.stage])
    else:
        output.write_generated(options.output, text)
