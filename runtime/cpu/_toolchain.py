"""Finds the host's C++ compiler, and builds shared libraries with it."""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib.util
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kt._core import forks
from kt._core.abi import Origins
from kt._core.errors import SetupError, TileCompilerExecutionError
from kt.runtime import cpu_support, line_map, temporary, timeout
from kt.runtime.cache import store

_FLAGS = (
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-w",
    "-g0",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-rtti",
    "-fno-threadsafe-statics",
    "-fno-strict-aliasing",
    "-fno-stack-protector",
    "-fno-sanitize=undefined",  # ziglang turns it on by itself
    "-fno-math-errno",
    "-ffp-contract=off",  # results must not depend on whether this processor has FMA
    "-U_FORTIFY_SOURCE",  # its longjmp refuses to leave a fiber's stack
)
_UNIT = "unit.cpp"
_MAX_LOG_LINES = 30


def toolchain_id() -> str:
    """Return a string that changes whenever the compiler does. Starts no process."""
    program, *arguments = _compiler()
    status = os.stat(program)
    return shlex.join([platform.machine(), Path(program).name, *arguments, f"{status.st_size}:{status.st_mtime_ns}"])


def build_library(source: str, flags: Sequence[str], *, what: str, origins: Origins = ()) -> bytes:
    """Compile one translation unit into a shared library. `what` names it in an error."""
    command = _compiler()
    with temporary.folder_with({_UNIT: source}) as folder:
        library = Path(folder, "unit.so")
        try:
            status, complaints = _run([*command, *_FLAGS, _UNIT, "-o", library.name, *flags], folder)
        except OSError as error:
            raise SetupError(f"cannot run the C++ compiler {command[0]}: {error.strerror}") from None
        if status == 0 and library.exists():
            return library.read_bytes()
    for reason in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)):
        if reason in complaints:
            raise temporary.unusable(reason)
    saved = store.save_for_reading(store.digest(source), ".cpp", source)
    log = complaints.replace(_UNIT, str(saved or _UNIT)).splitlines()
    places = (line_map.origin_of(origins, int(number)) for number in re.findall(rf"{_UNIT}:(\d+):\d+:", complaints))
    raise TileCompilerExecutionError(
        "\n".join([f"{Path(command[0]).name} could not build {what} for the CPU:", *log[:_MAX_LOG_LINES]]),
        next(filter(None, places), None),
        help=f"the source is saved as {saved}; " * bool(saved) + "if the compiler handles C++17, this is a bug in kt",
    )


def _run(command: Sequence[str], folder: str) -> tuple[int, str]:
    """Return a compiler's status and messages. It gets a process group, since it does its work in child processes."""
    with forks.brief:  # a child that was forked now would keep the pipes open, and they are read to their end
        process = subprocess.Popen(
            command,
            cwd=folder,
            # Its own files go there too, and kt reads its messages.
            env=os.environ | {"TMPDIR": folder, "LANGUAGE": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    with process:

        def kill() -> None:
            if process.returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGTERM)

        try:
            with timeout.stoppable(kill):
                complaints = process.communicate()[1]
        finally:
            kill()
    return process.returncode, complaints.decode(errors="replace")


def _compiler() -> tuple[str, ...]:
    cpu_support.require()
    return _find_compiler(os.environ.get("CXX", "").strip(), os.environ.get("PATH"))


@functools.cache
def _find_compiler(chosen: str, search_path: str | None) -> tuple[str, ...]:
    if chosen:
        name, *arguments = shlex.split(chosen)
        if program := shutil.which(name, path=search_path):
            return (os.path.abspath(program), *arguments)
        raise SetupError(f"CXX names {name}, which is not a program", help="set CXX to a C++ compiler, or unset it")
    for name in ("g++", "clang++"):
        if program := shutil.which(name, path=search_path):
            return (os.path.abspath(program),)
    wheel = importlib.util.find_spec("ziglang")
    if wheel and wheel.origin:
        return (str(Path(wheel.origin).with_name("zig")), "cc")
    raise SetupError(
        "running kernels on the CPU needs a C++ compiler, and there is none",
        help="install g++ or clang++, or get one by pip: pip install 'kernel-transpiler[cpu]'",
    )
