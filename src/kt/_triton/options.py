"""The options of a Triton launch, as kt's hints."""

from __future__ import annotations

import dataclasses
import operator
import os
import sys
from collections.abc import Mapping
from typing import Any

from kt._arguments.options import Hints
from kt._core.errors import HintError

_MAX_STAGES = 16
# These choose among ways to compile that give the same results, or are for other back ends than NVIDIA's.
_IGNORED = (
    *("maxnreg", "ptx_version", "ptx_options", "warp_size", "cluster_dims", "extern_libs", "enable_reflect_ftz"),
    *("max_num_imprecise_acc_default", "sanitize_overflow", "instrumentation_mode"),
    *("waves_per_eu", "matrix_instr_nonkdim", "kpack"),
)
_SWITCHES = {  # with their hints
    "launch_pdl": "dependent",
    "launch_cooperative_grid": "cooperative",
    "debug": "debug",
    "enable_fp_fusion": "fuses",
}
COUNTS = ("num_warps", "num_stages", "num_ctas")
NAMES = (*COUNTS, *_SWITCHES, *_IGNORED)


def hints_of(jitted: Any) -> Hints:
    """Return the hints of a launch that has no options."""
    knobs = getattr(sys.modules.get("triton.knobs"), "language", None)
    return Hints(
        dialect="triton",
        triton_release=tuple(map(int, sys.modules["triton"].__version__.split(".")[:2])),
        debug=bool(getattr(jitted, "debug", False)) or os.environ.get("TRITON_DEBUG") == "1",
        dot_precision=getattr(knobs, "fp32_default", os.environ.get("TRITON_F32_DEFAULT")) or None,
        fuses=os.environ.get("TRITON_DEFAULT_FP_FUSION") != "0",
    )


def with_options(hints: Hints, options: Mapping[str, Any]) -> Hints:
    changes = {}
    if warps := _count(options, "num_warps"):
        if warps not in (1, 2, 4, 8, 16, 32):
            raise HintError(f"num_warps must be a power of two from 1 to 32, but is {warps}")
        changes["num_worker_warps"] = warps
    if (stages := _count(options, "num_stages")) is not None:
        changes["num_stages"] = min(max(stages, 1), _MAX_STAGES)
    if (ctas := _count(options, "num_ctas")) not in (None, 1):  # every `triton.Config` has a 1, which asks for nothing
        changes["num_ctas"] = ctas
    switches: dict[str, Any] = {
        hint: bool(options[name]) for name, hint in _SWITCHES.items() if options.get(name) is not None
    }
    return dataclasses.replace(hints.replace(changes), **switches)


def _count(options: Mapping[str, Any], name: str) -> Any:
    try:
        return None if (value := options.get(name)) is None else operator.index(value)
    except TypeError:
        raise HintError(f"{name} must be an integer, but is {options[name]!r}") from None
