"""The options of the `transpile` decorator that reach the compiler."""

from __future__ import annotations

import dataclasses
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

from kt._core.abi import Options
from kt._core.errors import HintError, Location, TileUnsupportedFeatureError
from kt._core.gpu_names import arch_of_gpu
from kt._core.target import Target

_CHOICES: dict[str, tuple[tuple[object, ...], str]] = {
    "num_ctas": ((None, 1, 2, 4, 8, 16), "a power of two from 1 to 16"),
    "occupancy": ((None, *range(1, 33)), "an integer from 1 to 32"),
    "num_stages": ((None, *range(1, 17)), "an integer from 1 to 16"),
    "opt_level": ((0, 1, 2, 3), "an integer from 0 to 3"),
    "num_worker_warps": ((None, 1, 2, 4, 8, 16, 32), "a power of two from 1 to 32"),
    "fast_math": ((False, True), "True or False"),
    "check_bounds": ((False, True), "True or False"),
    "max_tier": ((None, "fma", "mma.sync", "wgmma"), '"fma", "mma.sync" or "wgmma"'),
    "cluster": ((None, *range(1, 17)), "an integer from 1 to 16"),
}
_RANGES = {
    "shared_bytes": (range(2**63), "an integer of 0 or more"),
    "recursion_limit": (range(1, 2**30 + 1), "an integer from 1 to 2**30"),
}
NAMES = (*_CHOICES, *_RANGES, "block")

_MAX_THREADS, _MAX_THREADS_ALONG_Z = 1024, 64
_UNSET: Any = ...


@dataclasses.dataclass(frozen=True, init=False)
class ByTarget:
    """A hint that depends on the architecture: `ByTarget(sm_90=2, default=1)`.

    The exact architecture comes first, then `default`, and then the hint's own default.
    """

    _values: tuple[tuple[str, Any], ...]

    def __init__(self, *, default: Any = _UNSET, **value_by_target: Any) -> None:
        values: dict[str, Any] = {}
        for name, value in value_by_target.items():
            target = f"sm_{arch}" if (arch := arch_of_gpu(name)) else name
            if not re.fullmatch(r"sm_\d{2,3}", target):
                raise HintError(f"`{name}` names no architecture in ByTarget", help="write sm_90, h100 and so on")
            if values.setdefault(target, value) != value:
                raise HintError(f"ByTarget has two values for {target}, of which `{name}` is a name")
        fallback = () if default is _UNSET else (("default", default),)
        object.__setattr__(self, "_values", (*sorted(values.items()), *fallback))

    def __repr__(self) -> str:
        return f"ByTarget({', '.join(f'{name}={value!r}' for name, value in self._values)})"


@dataclasses.dataclass(frozen=True)
class Hints:
    num_ctas: int | ByTarget | None = None
    occupancy: int | ByTarget | None = None
    num_stages: int | ByTarget | None = None
    opt_level: int | ByTarget = 3
    num_worker_warps: int | ByTarget | None = None
    fast_math: bool | ByTarget = False
    check_bounds: bool | ByTarget = True
    max_tier: str | ByTarget | None = None
    block: int | tuple[int, ...] | None = None
    cluster: int | None = None
    shared_bytes: int | ByTarget | None = None
    recursion_limit: int | ByTarget = Options.recursion_limit
    dependent: bool = False  # launches may start before the stream's last kernel ends; the compiler is not told
    dialect: str = Options.dialect  # only Triton's kernels set these six
    triton_release: tuple[int, ...] = Options.triton_release
    cooperative: bool = False
    debug: bool = Options.debug
    dot_precision: str | None = None
    fuses: bool = Options.fuses
    location: Location | None = dataclasses.field(default=None, compare=False, repr=False)  # of the kernel's decorator

    @property
    def block_shape(self) -> tuple[int, int, int] | None:
        if self.block is None:
            return None
        x, y, z, *_ = *(self.block if isinstance(self.block, tuple) else (self.block,)), 1, 1
        return x, y, z

    def replace(self, changes: Mapping[str, Any]) -> Hints:
        changes = dict(changes)
        for name, given in changes.items():
            if name in _RANGES:
                changes[name] = _checked_integer(name, given)
                continue
            if name == "block":
                _check_block(given)
                continue
            if name not in _CHOICES:
                from kt._core.spellings import advice_on_option

                help = advice_on_option(name) or f"the hints are {', '.join(NAMES)}"
                raise HintError(f"`{name}` is not a hint", help=help)
            choices, description = _CHOICES[name]
            varies = isinstance(given, ByTarget) and name != "cluster"  # grids depend on the cluster
            for value in dict(given._values).values() if varies else (given,):
                if not any(type(value) is type(choice) and value == choice for choice in choices):
                    raise HintError(f"{name} must be {description}, but is {value!r}")
        return dataclasses.replace(self, **changes)

    def for_arch(self, arch: int) -> dict[str, Any]:
        """Return each hint's value on an architecture."""
        values = {name: getattr(self, name) for name in NAMES}
        for name, value in values.items():
            if isinstance(value, ByTarget):
                listed = dict(value._values)
                values[name] = listed.get(f"sm_{arch}", listed.get("default", getattr(Hints, name)))
        return values

    def options(self, arch: int, *, checked: bool) -> Options:
        if self.cluster is not None and self.block is None:
            raise HintError("cluster is for thread kernels", help="declare block= too; a tile kernel takes num_ctas")
        if self.shared_bytes is not None and self.block is None:
            raise HintError("shared_bytes is for thread kernels", help="declare block= too")
        if (self.cluster or 1) > 1 and not Target(arch).has_clusters:
            raise TileUnsupportedFeatureError(
                f"clusters need sm_90, but the target is sm_{arch}",
                self.location,
                help="leave out cluster=, and let the blocks work together through global memory",
            )
        values = self.for_arch(arch)
        values.update(block=self.block_shape, checked=checked, dialect=self.dialect, triton_release=self.triton_release)
        values.update(debug=self.debug, dot_precision=self.dot_precision, fuses=self.fuses)
        return Options(arch, **values, cooperative=self.cooperative, keeps_grid=self.cooperative)


def _checked_integer(name: str, given: Any) -> int | ByTarget | None:
    """It takes NumPy's integers too, since a size is often computed from an array. None stands for the default."""
    if isinstance(given, ByTarget):
        return ByTarget(**{target: _checked_integer(name, value) for target, value in given._values})
    if given is None:
        default: int | None = getattr(Hints, name)
        return default
    allowed, description = _RANGES[name]
    if isinstance(given, bool) or not isinstance(given, numbers.Integral) or int(given) not in allowed:
        raise HintError(f"{name} must be {description}, but is {given!r}")
    return int(given)


def _check_block(block: object) -> None:
    if block is None:
        return
    extents = block if isinstance(block, tuple) else (block,)
    if not (1 <= len(extents) <= 3 and all(type(extent) is int and extent > 0 for extent in extents)):
        raise HintError(f"block must be a positive integer or a tuple of up to three, but is {block!r}")
    if math.prod(extents) > _MAX_THREADS or max(extents[2:], default=1) > _MAX_THREADS_ALONG_Z:
        raise HintError(
            f"block is {block!r}, but can have {_MAX_THREADS} threads at most, and {_MAX_THREADS_ALONG_Z} along z"
        )
