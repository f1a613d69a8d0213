"""The options of the `transpile` decorator that reach the compiler."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from kt._abi import Options
from kt._errors import HintError

_CHOICES: dict[str, tuple[tuple[object, ...], str]] = {
    "num_ctas": ((None, 1, 2, 4, 8, 16), "a power of two from 1 to 16"),
    "occupancy": ((None, *range(1, 33)), "an integer from 1 to 32"),
    "opt_level": ((0, 1, 2, 3), "an integer from 0 to 3"),
    "num_worker_warps": ((None, 1, 2, 4, 8, 16, 32), "a power of two from 1 to 32"),
    "fast_math": ((False, True), "True or False"),
    "max_tier": ((None, "fma", "mma.sync", "wgmma"), '"fma", "mma.sync" or "wgmma"'),
}
NAMES = tuple(_CHOICES)


@dataclasses.dataclass(frozen=True)
class Hints:
    num_ctas: int | None = None
    occupancy: int | None = None
    opt_level: int = 3
    num_worker_warps: int | None = None
    fast_math: bool = False
    max_tier: str | None = None

    def replace(self, changes: Mapping[str, Any]) -> Hints:
        for name, value in changes.items():
            if name not in _CHOICES:
                raise HintError(f"`{name}` is not a hint", help=f"the hints are {', '.join(NAMES)}")
            choices, description = _CHOICES[name]
            if not any(type(value) is type(choice) and value == choice for choice in choices):
                raise HintError(f"{name} must be {description}, but is {value!r}")
        return dataclasses.replace(self, **changes)

    def options(self, arch: int) -> Options:
        return Options(arch, **dataclasses.asdict(self))
