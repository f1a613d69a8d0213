"""Stands for `cuda.tile._cext`: what programs ask of cuTile's native module."""

from __future__ import annotations

from kt.runtime.launch import backends


def get_compute_capability(device_id: int = 0) -> tuple[int, int]:
    """Return the major and minor numbers of the architecture that kernels on this GPU are compiled for."""
    return divmod(backends.default_arch(device_id), 10)


def dev_features_enabled() -> bool:
    """kt has only the language of cuTile's releases."""
    return False
