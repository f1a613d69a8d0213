"""A kernel's C++ is one translation unit, so the options of one declaration could change what another means."""

from __future__ import annotations

import re
from collections.abc import Sequence

from kt._core.abi import Foreign
from kt._core.errors import CompileError
from kt.runtime.sources import files


def refuse_conflicts(sources: Sequence[Foreign]) -> None:
    """Raise an error if some declaration would get another header or macro than it gets when it is alone."""
    together = files.reached(sources)
    for source in sources:
        alone = files.reached([source])
        if hidden := [path for path in alone if path not in together]:
            raise CompileError(
                f"{hidden[0]} is hidden by a header of the same name, which another function of this kernel uses",
                source.location,
                help="rename one of them, or put its folder in the name",
            )
        text = "\n".join([source.preamble, *alone.values()])
        for other in sources:
            for define in other.defines:
                macro = define.partition(" ")[0]
                if define not in source.defines and re.search(rf"\b{macro}\b", text):
                    raise CompileError(
                        f"this C++ uses the macro {macro}, but another function of this kernel has `#define {define}`",
                        source.location,
                        help="give both the same defines=, or make it a template argument",
                        notes=[(other.location, "that one is declared here")],
                    )
