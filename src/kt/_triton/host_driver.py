"""What a program that asks Triton about its GPU is told where there is none, so that it goes on to its launches."""

from __future__ import annotations

import time
from typing import Any

from kt._core.target import REGISTER_FILE, WARP, Target
from kt.runtime.launch import backends

_MULTIPROCESSORS = 4


def stand_by(drivers: Any) -> None:
    """Have `triton.runtime.driver` fall back on the CPU back end. Neither is started until a program asks."""
    tritons_default = type(drivers).default.fget

    def default(self: Any) -> Any:
        try:
            return tritons_default(self)
        except RuntimeError:
            if isinstance(backends.choose(None), backends.Gpu):
                raise
            return _HostDriver()

    type(drivers).default = property(default)


class _HostDriver:
    """It is also its own `utils`, and its own interface to the device, which `triton.testing.do_bench` uses."""

    class Event:
        def __init__(self, enable_timing: bool = True) -> None:
            self.seconds = 0.0

        def record(self) -> None:
            self.seconds = time.perf_counter()

        def elapsed_time(self, end: _HostDriver.Event) -> float:
            return (end.seconds - self.seconds) * 1e3

    def __init__(self) -> None:
        self.utils = self

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", backends.default_arch(), WARP)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_current_device(self) -> int:
        return 0

    def get_device_properties(self, device: object) -> dict[str, int]:
        return {
            "multiprocessor_count": _MULTIPROCESSORS,
            "max_shared_mem": Target(backends.default_arch()).shared_bytes,
            "max_num_regs": REGISTER_FILE,
            "warpSize": WARP,
        }

    def get_device_interface(self) -> _HostDriver:
        return self

    def synchronize(self) -> None:
        """A launch on the CPU has ended by the time that it returns."""

    def get_empty_cache_for_benchmark(self) -> None:
        """There is no GPU whose cache would need emptying."""

    def clear_cache(self, cache: None) -> None:
        """See `get_empty_cache_for_benchmark`."""
