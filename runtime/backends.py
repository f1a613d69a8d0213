"""The two places where a kernel can run, behind one calling convention: that of `cuLaunchKernelEx`."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from kt._abi import Program
from kt._errors import LaunchError, SetupError
from kt.runtime import binaries, driver, frames, nvrtc, settings, variables
from kt.runtime.driver import Driver, TensorMapGeometry
from kt.runtime.scratch import DeviceScratch, HostScratch, Scratch

LINE_FLAGS = ("-lineinfo",)

_MOST_TENSOR_MAPS = 4096
_WRONG_CONTEXT = (201, 400, 709)  # invalid context, invalid handle, destroyed context


@dataclass(frozen=True, eq=False)
class Loaded:
    """A kernel that is ready to launch, as `launch(frame.config, handle, frame.parameters, None)`.

    That returns a status. If it is not zero, `recover(frame, status)` either completes the launch or raises.
    """

    program: Program
    launch: Callable[..., int]
    handle: object
    recover: Callable[[frames.Frame, int], None]
    encode_tensor_map: Callable[[int, TensorMapGeometry], bytes]
    scratch: Scratch


class Backend(Protocol):
    name: str

    def arch(self) -> int:
        """Return the architecture to generate code for."""

    def load(self, program: Program, arch: int, opt_level: int) -> Loaded:
        """Compile and load a program that was generated for `arch`."""


class Cpu:
    name = "CPU"

    def arch(self) -> int:
        return settings.arch() or settings.DEFAULT_ARCH

    def load(self, program: Program, arch: int, opt_level: int) -> Loaded:
        from kt.runtime import cpu

        binaries.check_resources(program, arch)
        kernel = cpu.load(program, binaries.host_library(program))

        def launch(config: Any, handle: object, parameters: Any, extra: None) -> int:
            grid, _, clustered = frames.read_config(config)
            kernel.launch(
                grid, program.cluster if clustered else 1, ctypes.cast(parameters, ctypes.c_void_p).value or 0
            )
            return 0  # the CPU back end raises its own errors

        def encode(pointer: int, geometry: TensorMapGeometry) -> bytes:
            return cpu.encode_tensor_map(pointer, *geometry)

        return Loaded(program, launch, None, lambda frame, status: None, encode, HostScratch())


class Gpu:
    def __init__(self, cuda: Driver, ordinal: int) -> None:
        self.driver = cuda
        self.card = cuda.card(ordinal)
        self.name = self.card.name
        self._functions: dict[tuple[bytes, str, int, int], int] = {}
        self._encode_tensor_map = functools.lru_cache(_MOST_TENSOR_MAPS)(self._encode)
        if self.card.arch < settings.OLDEST_ARCH:
            raise SetupError(
                f"the {self.name} is sm_{self.card.arch}, but kt needs sm_{settings.OLDEST_ARCH} or later",
                help="with KT_BACKEND=cpu, kernels run on the CPU instead",
            )

    def arch(self) -> int:
        chosen = settings.arch() or self.card.arch
        if chosen > self.card.arch:
            raise SetupError(
                f"KT_ARCH is sm_{chosen}, but the {self.name} is only sm_{self.card.arch}",
                help="unset KT_ARCH, or set KT_BACKEND=cpu, which runs the code of any architecture",
            )
        return chosen

    def load(self, program: Program, arch: int, opt_level: int) -> Loaded:
        cuda, card = self.driver, self.card
        binaries.check_resources(program, card.arch, card.shared_bytes)
        if arch != card.arch and program.target.endswith("a"):
            raise SetupError(
                f"with KT_ARCH=sm_{arch}, `{program.name}` uses instructions that the {self.name} lacks",
                help="unset KT_ARCH",
            )
        target = program.target if arch == card.arch else f"sm_{card.arch}"
        cubin = binaries.cubin(program, target, opt_level, LINE_FLAGS if program.line_info else ()).cubin
        symbol = program.symbol or program.name  # the cubin of a CUDA file holds all its kernels
        key = cubin, symbol, program.shared_bytes, program.cluster
        if key not in self._functions:
            with cuda.using(card):
                try:
                    self._functions[key] = cuda.load_function(*key)
                except LaunchError as error:
                    raise LaunchError(
                        f"`{program.name}` cannot be loaded on the {self.name}: {error.message}",
                        help=error.help
                        or f"NVRTC is {nvrtc.version()} and the driver supports CUDA {cuda.version_text}; "
                        "their major versions must agree, which takes driver r580 or later",
                    ) from None

        def write_variable(symbol: str, content: bytes) -> None:
            with cuda.using(card):
                cuda.write_variable(self._functions[key], symbol, content)

        variables.attach(program, write_variable)
        handle = ctypes.c_void_p.from_param(self._functions[key])

        def recover(frame: frames.Frame, status: int) -> None:
            # A function belongs to one context, and the driver refuses to launch it from another or from none. Trying
            # first and switching on failure saves every other launch the cost of asking.
            cuda.refuse_forked_child()
            if status in _WRONG_CONTEXT:
                with cuda.using(card):
                    status = cuda.launch(frame.config, handle, frame.parameters, None)
            if status in _WRONG_CONTEXT:
                error = cuda.error(status, f"launching `{program.name}`")
                raise LaunchError(error.message, help=f"the stream must be a live one of GPU {card.ordinal}")
            if status:
                raise cuda.error(status, f"launching `{program.name}`")

        return Loaded(program, cuda.launch, handle, recover, self._encode_tensor_map, DeviceScratch(cuda, card))

    def _encode(self, pointer: int, geometry: TensorMapGeometry) -> bytes:
        with self.driver.using(self.card):
            return self.driver.encode_tensor_map(pointer, geometry)


_CPU = Cpu()
_gpu = functools.cache(Gpu)


@functools.cache
def _announce_cpu(reason: str) -> None:
    print(f"kt: running kernels on the CPU, as {reason} (KT_BACKEND=cpu silences this)", file=sys.stderr)


def choose(ordinal: int | None) -> Cpu | Gpu:
    """Return the back end for arrays on a card, or for a launch whose arrays name none."""
    wanted = settings.backend()
    if wanted == "cpu":
        return _CPU
    if wanted == "auto" and ordinal is None and isinstance(reason := driver.find(), str):
        _announce_cpu(reason)
        return _CPU
    return gpu(ordinal)


def gpu(ordinal: int | None) -> Gpu:
    """Return the back end of a card, or of the current one."""
    cuda = driver.require()
    cuda.refuse_forked_child()
    return _gpu(cuda, cuda.current_ordinal() if ordinal is None else ordinal)


def default_arch(ordinal: int | None = None) -> int:
    """Return the architecture for `emit` and `compile`: KT_ARCH, or else the card's, or else sm_90."""
    if chosen := settings.arch():
        return chosen
    if settings.backend() == "cpu" or isinstance(cuda := driver.find(), str):
        return settings.DEFAULT_ARCH
    return cuda.arch(cuda.current_ordinal() if ordinal is None else ordinal)
