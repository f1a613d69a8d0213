"""The generated functions that take a Triton launch's options and grid, and pass the rest to an ordinary kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kt._arguments.parameters import MISSING, Parameters
from kt._kernel import Kernel
from kt._launch.fast_path import Entries
from kt._triton import options
from kt.runtime.launch.codegen import GuardBuilder

# It has the kernel's own parameters, since Python matches keywords to those far more quickly than it fills a dict.
# That is why every other name has a prefix.
_ENTRY = """\
def launch(_kt_grid, {stream} /, {arguments} *_kt_extra, {counts} **_kt_options):
    {take_options}
    if _kt_extra or {any_missing}:
        _kt_parameters.refuse(({arguments}), _kt_extra, {{}})
    try:
        _kt_kernel = _kt_known[({counts} *_kt_options.items(),) if _kt_options else ({counts})]
    except _kt_errors:
        _kt_kernel = _kt_find(({counts}), _kt_options)
    for _kt_hook in _kt_hooks:
        _kt_hook({arguments} **_kt_options)
    if _kt_grid.__class__ is not _kt_tuple:
        if _kt_callable(_kt_grid):
            _kt_grid = _kt_grid({{{named}}})
        if _kt_grid.__class__ is not _kt_tuple:
            _kt_grid = _kt_as_tuple(_kt_grid)
    return _kt_kernel.{entry}(_kt_grid, {stream} {arguments})
"""


def entries_of(
    parameters: Parameters, hooks: Sequence[Callable[..., object]], kernel_for: Callable[[Mapping[str, Any]], Kernel]
) -> Entries:
    """`kernel_for` is asked once for each combination of options."""
    counts = [name for name in options.COUNTS if name not in parameters.names]
    known: dict[object, Kernel] = {}

    def find(values: Sequence[Any], others: Mapping[str, Any]) -> Kernel:
        kernel = kernel_for({**dict(zip(counts, values, strict=True)), **others})
        with contextlib.suppress(TypeError):  # `extern_libs` is a dict
            known[(*values, *others.items())] = kernel
        return kernel

    # A keyword that names both a parameter and an option is both, so it has to arrive among the options.
    local = {p.name: "_kt_" * (p.name in options.NAMES) + p.name for p in parameters}
    takes = [
        f"if {local[name]} is _kt_missing: {local[name]} = _kt_options.get({name!r}, _kt_parameters[{index}].default)"
        for index, name in enumerate(local)
        if name in options.NAMES
    ]
    names = {"parameters": parameters, "missing": MISSING, "known": known, "find": find, "hooks": hooks}
    names |= {"errors": (KeyError, TypeError), "tuple": tuple, "callable": callable, "as_tuple": _as_tuple}
    builder = GuardBuilder(**{f"_kt_{name}": value for name, value in names.items()})

    def define(entry: str, stream: str) -> Callable[..., Any]:
        function = builder.define(
            _ENTRY.format(
                entry=entry,
                stream=stream,
                arguments="".join(f"{name}, " for name in local.values()),
                counts="".join(f"{name}, " for name in counts),
                take_options="\n    ".join(takes),
                any_missing=" or ".join(f"{name} is _kt_missing" for name in local.values()) or "False",
                named=", ".join(f"{name!r}: {own}" for name, own in local.items()),
            )
        )
        function.__defaults__ = tuple(MISSING if p.name in options.NAMES else p.default for p in parameters)
        function.__kwdefaults__, function.__qualname__ = dict.fromkeys(counts), parameters.kernel_name
        return function

    return Entries(define("_entry", ""), define("_launch", "_kt_stream,"))


def _as_tuple(grid: Any) -> Any:
    """The fast path takes no list, and no subclass such as `torch.Size`."""
    return tuple(grid) if isinstance(grid, tuple | list) else grid
