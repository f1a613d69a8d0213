"""NVRTC, typed. It needs neither a GPU nor a driver.

It is called through ctypes, since `cuda.bindings.nvrtc` takes whichever build the process has loaded first.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kt._core.errors import SetupError
from kt._core.target import OLDEST_ARCH
from kt.runtime import timeout
from kt.runtime.cuda import driver, nvrtc_builds, nvrtc_forks
from kt.runtime.cuda.nvrtc_builds import Build

_FLAGS = ("-std=c++17", "-minimal", "--ptxas-options=-v")
_ARCH = "-arch="
_LEVEL = "--ptxas-options=-O"
_FIRST_THAT_STOPS = (12, 8)
_FIRST_WITH_A_CACHE = (12, 9)  # which would drop ptxas's log on a hit, and initialises CUDA
_UNOPTIMISED = "kt: built with opt_level=0, since ptxas may have miscompiled "
_OUT_OF_MEMORY, _BUILTIN_OPERATION_FAILURE = 1, 7  # values of `nvrtcResult`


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


def _api() -> Any:
    return _load(nvrtc_builds.chosen())


@functools.cache
def _load(build: Build) -> Any:
    try:
        ctypes.CDLL(build.builtins)  # so that NVRTC's own search for that name finds it
        api = ctypes.CDLL(build.library)
    except OSError as error:
        raise SetupError(f"{build} cannot be loaded: {error}", help=_reinstall_help(build)) from None
    major, minor = ctypes.c_int(), ctypes.c_int()
    api.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    if (major.value, minor.value) != build.release:
        raise SetupError(
            f"{build.library} is NVRTC {major.value}.{minor.value}, but its nvrtc-builtins is {build.version}",
            help=_reinstall_help(build),
        )
    api.nvrtcGetErrorString.restype = ctypes.c_char_p
    return api


def _reinstall_help(build: Build) -> str:
    package = nvrtc_builds.PACKAGES[build.release[0]]
    return f"install it again (pip calls it {package}), or choose another build with KT_NVRTC"


def _status_name(status: int) -> str:
    return str(_api().nvrtcGetErrorString(status).decode())


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_api(), name)(*arguments):
        raise SetupError(f"{name} failed with {_status_name(status)}")


def _strings(items: Sequence[bytes]) -> Any:
    return (ctypes.c_char_p * len(items))(*items)


def release() -> tuple[int, int]:
    return nvrtc_builds.chosen().release


def version() -> str:
    return nvrtc_builds.chosen().version


def identity() -> str:
    """Name this build of NVRTC, for cache keys. Its version has no patch number, so the library's size stands in."""
    build = nvrtc_builds.chosen()
    return f"nvrtc {build.version} {build.size_bytes}"


def flags(target: str, opt_level: int = 3) -> list[str]:
    no_cache = ["--no-cache"] if release() >= _FIRST_WITH_A_CACHE else []
    return [f"{_ARCH}{target}", *_FLAGS, *no_cache, *([f"{_LEVEL}{opt_level}"] if opt_level != 3 else [])]


def architectures() -> list[int]:
    """Return those that both kt and this NVRTC know."""
    count = ctypes.c_int()
    _call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
    known = (ctypes.c_int * count.value)()
    _call("nvrtcGetSupportedArchs", known)
    return [arch for arch in known if arch >= OLDEST_ARCH]


def require_target(target: str) -> None:
    """Raise an error that lists the architectures that NVRTC knows, if `target` is not one."""
    known = architectures()
    if int(target.partition("_")[2].rstrip("af")) in known:
        return
    build, reason = nvrtc_builds.choice()
    newest = max(nvrtc_builds.installed(), default=build)
    if newest.release > build.release:
        help = f"set KT_NVRTC={newest.version} for the {newest}, whose code needs a driver for CUDA {newest.release[0]}"
    else:
        help = nvrtc_builds.install_help(driver.cuda_major())
    raise SetupError(
        f"NVRTC {build.version} cannot compile for {target}; it knows {', '.join(f'sm_{arch}' for arch in known)}. "
        f"kt uses it, as {reason}",
        help=f"choose one of those, or for a newer GPU {help}",
    )


def compile_source(
    source: str, filename: str, headers: Mapping[str, str], options: Sequence[str], wanted: Sequence[str] = ()
) -> Output:
    """Compile a translation unit, and instantiate the C++ names in `wanted`. Releases the GIL meanwhile."""
    from kt.runtime.cuda import ptxas_bugs  # which a warm start does not need

    for option in options:
        if option.startswith(_ARCH):
            require_target(option.removeprefix(_ARCH))
    output = _compile_unit(source, filename, headers, options, wanted)
    fault = ptxas_bugs.find(output.cubin, release())
    if fault is None:
        return output
    unoptimised = [*(option for option in options if not option.startswith(_LEVEL)), f"{_LEVEL}0"]
    output = _compile_unit(source, filename, headers, unoptimised, wanted)
    return replace(output, log=f"{output.log}{_UNOPTIMISED}{fault}\n")


@nvrtc_forks.safe_after_fork
def _compile_unit(
    source: str, filename: str, headers: Mapping[str, str], options: Sequence[str], wanted: Sequence[str]
) -> Output:
    texts, names = [text.encode() for text in headers.values()], [name.encode() for name in headers]
    program = ctypes.c_void_p()
    unit = source.encode(), filename.encode(), len(headers), _strings(texts), _strings(names)
    _call("nvrtcCreateProgram", ctypes.byref(program), *unit)

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        _call(f"nvrtcGet{what}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        _call(f"nvrtcGet{what}", program, buffer)
        return buffer.raw[: size.value]

    def lowered(name: str) -> str:
        symbol = ctypes.c_char_p()
        _call("nvrtcGetLoweredName", program, name.encode(), ctypes.byref(symbol))
        return (symbol.value or b"").decode()

    try:
        for name in wanted:
            _call("nvrtcAddNameExpression", program, name.encode())
        status = _compile(program, options)
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise _failure(status, log)
        ptx = fetch("PTX").rstrip(b"\0").decode(errors="replace")
        return Output(fetch("CUBIN"), ptx, log, tuple(map(lowered, wanted)))
    finally:
        _api().nvrtcDestroyProgram(ctypes.byref(program))


def _failure(status: int, log: str) -> Exception:
    helps = {  # of the failures that are no fault of the source
        _OUT_OF_MEMORY: "free some memory, or compile fewer kernels at once",
        _BUILTIN_OPERATION_FAILURE: f"its library nvrtc-builtins is damaged: {_reinstall_help(nvrtc_builds.chosen())}",
    }
    if status in helps:
        return SetupError(f"NVRTC {version()} failed with {_status_name(status)}\n{log}".strip(), help=helps[status])
    return Rejected(log or _status_name(status))


def _compile(program: ctypes.c_void_p, options: Sequence[str]) -> int:
    # NVRTC asks a callback thousands of times whether to stop, and one in Python would wait for the GIL each time.
    # `strlen` of a flag gives the 0 or 1 that it wants.
    flag = ctypes.create_string_buffer(2)
    if release() >= _FIRST_THAT_STOPS:
        _call("nvrtcSetFlowCallback", program, ctypes.CDLL("msvcrt" if os.name == "nt" else None).strlen, flag)
    with timeout.stoppable(lambda: ctypes.memset(flag, 1, 1)):
        return int(_api().nvrtcCompileProgram(program, len(options), _strings(list(map(os.fsencode, options)))))
