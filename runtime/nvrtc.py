"""NVRTC, typed. It needs neither a GPU nor a driver."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kt._errors import SetupError
from kt.runtime import deadline

# NVRTC's own cache would drop ptxas's log on a hit, and looking for it starts the driver.
_FLAGS = ("-std=c++17", "-minimal", "--no-cache", "--ptxas-options=-v")
_LEVEL = "--ptxas-options=-O"
_UNOPTIMISED = "kt: built with opt_level=0, since ptxas may have miscompiled "
_INSTALL_HELP = 'pip install "cuda-bindings>=13.0.3,<14" "nvidia-cuda-nvrtc>=13.0.88,<14"'
# The failures of a compilation that are no fault of the source, by `nvrtcResult`.
_SETUP_FAILURES = {
    1: "free some memory, or compile fewer kernels at once",
    7: f"its library nvrtc-builtins is missing or of another release: {_INSTALL_HELP} --force-reinstall",
}


class Rejected(Exception):
    """NVRTC refused the source. The argument is its log."""


@dataclass(frozen=True)
class Output:
    """What NVRTC made of one translation unit."""

    cubin: bytes
    ptx: str
    log: str  # ptxas's resource report and every note, C75xx included
    symbols: tuple[str, ...] = ()  # the mangled form of each name that was asked for

    @property
    def registers(self) -> int:
        return max(map(int, re.findall(r"Used (\d+) registers", self.log)), default=0)

    @property
    def spill_bytes(self) -> int:
        return sum(map(int, re.findall(r"(\d+) bytes spill stores", self.log)))

    @property
    def avoided_fault(self) -> str:
        """What the optimised build may have had wrong, if this one was made in its place."""
        return self.log.partition(_UNOPTIMISED)[2].strip()


@functools.cache
def _api() -> Any:
    try:
        api = importlib.import_module("cuda.bindings.nvrtc")
        api.nvrtcVersion()  # loads the library
    except (ImportError, RuntimeError, OSError) as error:
        raise SetupError(f"NVRTC cannot be loaded: {error}", help=_INSTALL_HELP) from None
    return api


def _call(name: str, *arguments: object) -> Any:
    status, *results = getattr(_api(), name)(*arguments)
    if int(status):
        raise SetupError(f"{name} failed with {status.name}")
    return results[0] if results else None


def version() -> str:
    _, major, minor = _api().nvrtcVersion()
    return f"{major}.{minor}"


@functools.cache
def identity() -> str:
    """Name this build of NVRTC, for cache keys. Its version has no patch number, so the library's size stands in."""
    release = version()
    path = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc").abs_path
    return f"nvrtc {release} {os.path.getsize(path) if path else 0}"


def flags(target: str, opt_level: int = 3) -> list[str]:
    return [f"-arch={target}", *_FLAGS, *([f"{_LEVEL}{opt_level}"] if opt_level != 3 else [])]


def require_target(target: str) -> None:
    """Raise an error that lists the architectures that NVRTC knows, if `target` is not one."""
    supported = [int(arch) for arch in _call("nvrtcGetSupportedArchs")]
    if int(target.removeprefix("sm_").rstrip("af")) not in supported:
        raise SetupError(
            f"NVRTC {version()} cannot compile for {target}; it knows {', '.join(f'sm_{arch}' for arch in supported)}",
            help="choose one of those, or for a newer card run: pip install --upgrade nvidia-cuda-nvrtc",
        )


def compile_source(
    source: str, filename: str, headers: Mapping[str, str], options: Sequence[str], wanted: Sequence[str] = ()
) -> Output:
    """Compile a translation unit, and instantiate the C++ names in `wanted`. Releases the GIL meanwhile."""
    from kt.runtime import ptxas_faults  # which a warm start does not need

    output = _compile_unit(source, filename, headers, options, wanted)
    fault = ptxas_faults.find(output.cubin)
    if fault is None:
        return output
    unoptimised = [*(option for option in options if not option.startswith(_LEVEL)), f"{_LEVEL}0"]
    output = _compile_unit(source, filename, headers, unoptimised, wanted)
    return replace(output, log=f"{output.log}{_UNOPTIMISED}{fault}\n")


def _compile_unit(
    source: str, filename: str, headers: Mapping[str, str], options: Sequence[str], wanted: Sequence[str]
) -> Output:
    texts, names = [text.encode() for text in headers.values()], [name.encode() for name in headers]
    program = _call("nvrtcCreateProgram", source.encode(), filename.encode(), len(headers), texts, names)

    def fetch(what: str) -> bytes:
        size = _call(f"nvrtcGet{what}Size", program)
        buffer = bytes(size + 2)  # the bindings write into it, and the interpreter shares shorter `bytes` objects
        _call(f"nvrtcGet{what}", program, buffer)
        return buffer[:size]

    try:
        for name in wanted:
            _call("nvrtcAddNameExpression", program, name.encode())
        status = _compile(program, options)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if help := _SETUP_FAILURES.get(int(status)):
            raise SetupError(f"NVRTC {version()} failed with {status.name}\n{log}".strip(), help=help)
        if int(status):
            raise Rejected(log or status.name)
        symbols = tuple(_call("nvrtcGetLoweredName", program, name.encode()).decode() for name in wanted)
        return Output(fetch("CUBIN"), fetch("PTX").rstrip(b"\0").decode(errors="replace"), log, symbols)
    finally:
        _api().nvrtcDestroyProgram(program)


def _compile(program: Any, options: Sequence[str]) -> Any:
    # NVRTC asks a callback thousands of times whether to stop, and one in Python would wait for the GIL each time.
    # `strlen` of a flag gives the 0 or 1 that it wants.
    flag = ctypes.create_string_buffer(2)
    strlen = ctypes.CDLL("msvcrt" if os.name == "nt" else None).strlen
    _call("nvrtcSetFlowCallback", program, ctypes.cast(strlen, ctypes.c_void_p).value, ctypes.addressof(flag))
    with deadline.stoppable(lambda: ctypes.memset(flag, 1, 1)):
        return _api().nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))[0]
