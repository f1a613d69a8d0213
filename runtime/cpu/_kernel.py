"""Builds a program for the CPU, loads it, and launches it."""

from __future__ import annotations

import ctypes
import functools
import signal
import sys
import threading
from collections.abc import Sequence

from kt import templates
from kt._core.abi import Program
from kt.runtime import constant_memory
from kt.runtime.cpu import _faults, _machine, _static_shared
from kt.runtime.cpu._toolchain import build_library

# The machine and the C library are already in the process, so a kernel is linked against nothing.
_LINK_FLAGS = ("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ("-nostdlib", "-fno-plt")
_FLAGS = ("-O1", "-pipe", "-nostdinc", *_LINK_FLAGS)

_ENTRY = """
extern "C" __attribute__((visibility("default"))) void kt_run_thread(void** kt_parameters) {
  kt::host::call_kernel(%s, kt_parameters);
}
"""

_libraries: dict[object, ctypes.CDLL] = {}  # none is ever unloaded, so kernels with the same code share one


class _Launch(ctypes.Structure):
    """`Launch` of templates/host/machine/machine.h."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("parameters", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("cluster", ctypes.c_uint),
        ("shared_bytes", ctypes.c_uint),
        ("has_waits", ctypes.c_uint),
        ("syncs_grid", ctypes.c_uint),
        ("interruptible", ctypes.c_uint),
        ("checked", ctypes.c_uint),
    )


class CpuKernel:
    """A loaded kernel."""

    def __init__(self, program: Program, library: ctypes.CDLL) -> None:
        self._program, self._least_shared_bytes = program, _static_shared.with_room(program).shared_bytes
        self._entry = ctypes.cast(library.kt_run_thread, ctypes.c_void_p)
        self._checked = _faults.is_checked(program)
        # A thread may wait for another through atomics, which no compiler can tell.
        may_wait = bool(program.foreign) or "kt/ptx/atomic.cuh" in templates.headers(program.source)
        self._has_waits = program.has_waits or program.syncs_grid or may_wait

    def launch(self, grid: tuple[int, int, int], cluster: int, params: int, shared_bytes: int = 0) -> None:
        """Run the kernel to its end. `params` is the address of the `void**` that cuLaunchKernel would take.

        `shared_bytes` matters only if the launch asks for more than the program's own.
        """
        program, shared_bytes = self._program, max(shared_bytes, self._least_shared_bytes)
        request = _Launch(self._entry, params, tuple(grid), program.block, cluster, shared_bytes, self._has_waits)
        request.checked, request.syncs_grid = self._checked, program.syncs_grid
        if threading.current_thread() is threading.main_thread():
            request.interruptible = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if fault := _machine.run(request):
            _faults.raise_recorded(program, params)
            raise _faults.error_for(program, fault, params)


def build(program: Program, extra_flags: Sequence[str] = ()) -> bytes:
    """Compile a program into a shared library for this machine."""
    name = f"{program.parts.namespace}::{program.name}" if program.parts and program.foreign else program.name
    source = f'#include "kt/host/entry.h"\n{program.source.rstrip()}\n{_ENTRY % (program.address or f"::{name}")}'
    debug_flags = ("-g", "-O0") if program.line_info else ()
    flags = [f"-D__CUDA_ARCH__={program.arch * 10}", *_FLAGS, *debug_flags, *extra_flags]
    unit = templates.standalone(source, host=True)
    above = 1 + unit.rstrip().count("\n") - source.rstrip().count("\n")  # the lines that the headers have added
    return build_library(unit, flags, what=f"kernel `{program.name}`", origins=(None,) * above + program.origins)


def load(program: Program, binary: bytes) -> CpuKernel:
    """Load what `build` made of `program`."""
    key = binary, constant_memory.scopes(program)
    if key not in _libraries:
        library = _machine.load_kernel(binary)
        constant_memory.attach(program, functools.partial(_write_variable, library))
        _libraries[key] = library
    return CpuKernel(program, _libraries[key])


def _write_variable(library: ctypes.CDLL, symbol: str, content: bytes) -> None:
    finder = getattr(library, f"kt_find_{symbol}", None)
    found = finder and ctypes.cast(finder, ctypes.CFUNCTYPE(ctypes.c_void_p))()
    if variable := found or getattr(library, symbol, None):
        ctypes.memmove(variable, content, len(content))
