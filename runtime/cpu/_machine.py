"""The model of the GPU, `templates/host/machine`: built once into the cache, and loaded once into a process."""

from __future__ import annotations

import ctypes
import tempfile

from kt import templates
from kt._core import forks
from kt._core.errors import SetupError
from kt.runtime import settings, temporary
from kt.runtime.cache import store
from kt.runtime.cpu._toolchain import build_library, toolchain_id

_HOST = templates.ROOT / "host"
_FLAGS = ("-O2", "-ftree-vectorize", "-fno-semantic-interposition", "-lm", "-pthread")

# The machine runs one launch at a time, and a child must not inherit one that is half done.
_lock = forks.postponing_lock()
_library: ctypes.CDLL | None = None


def run(request: ctypes.Structure) -> str | None:
    """Run a launch to its end. Return what went wrong, if anything did."""
    machine = _machine()
    with _lock:
        fault: bytes | None = machine.kt_launch(ctypes.byref(request))
    return None if fault is None else fault.decode(errors="replace")


def load_kernel(binary: bytes) -> ctypes.CDLL:
    """Load a shared library whose undefined symbols are the machine's."""
    _machine()
    with forks.brief:
        return _load_bytes(binary, ctypes.RTLD_LOCAL)


def _machine() -> ctypes.CDLL:
    global _library
    if _library is None:
        key = store.digest(store.sources_digest("kt.templates"), store.sources_digest("kt.runtime.cpu"), toolchain_id())
        binary: bytes = store.get_or_make("machine", key, _build_machine)
        with forks.brief:
            if _library is None:
                library = _load_bytes(binary, ctypes.RTLD_GLOBAL)
                library.kt_launch.restype = ctypes.c_char_p
                _library = library
    return _library


def _build_machine() -> bytes:
    names = sorted(path.name for path in _HOST.glob("machine/*.cpp"))
    source = "".join(f'#include "machine/{name}"\n' for name in names)
    return build_library(source, [f"-I{_HOST}", *_FLAGS], what="kt's model of the GPU")


def _load_bytes(binary: bytes, mode: int) -> ctypes.CDLL:
    """Load a library from a file that lasts only for the call. Some systems forbid running code from /tmp."""
    problems = []
    for folder in (None, settings.cache_dir()):
        try:
            with tempfile.NamedTemporaryFile(prefix="kt-", suffix=".so", dir=folder) as file:
                file.write(binary)
                file.flush()
                return ctypes.CDLL(file.name, mode)
        except OSError as error:
            problems.append(error)
    raise SetupError(
        f"cannot load a library built for the CPU from {temporary.described()}: {problems[0].strerror or problems[0]}",
        help="set TMPDIR to a writable folder that has room, and from which programs may run",
    )
