"""The model of the GPU, `templates/host/machine`: built once into the cache, and loaded once into a process."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import tempfile
import threading
from pathlib import Path

from kt import templates
from kt._errors import SetupError
from kt.runtime.cpu._toolchain import build_library, toolchain_id

_HOST = templates.ROOT / "host"
_FLAGS = ("-O2", "-ftree-vectorize", "-lm", "-pthread")

_lock = threading.Lock()  # the machine runs one launch at a time
_library: ctypes.CDLL | None = None


def run(request: ctypes.Structure) -> str | None:
    """Run a launch to its end. Return what went wrong, if anything did."""
    with _lock:
        fault: bytes | None = _machine().kt_launch(ctypes.byref(request))
    return None if fault is None else fault.decode(errors="replace")


def load_kernel(binary: bytes) -> ctypes.CDLL:
    """Load a shared library whose undefined symbols are the machine's."""
    with _lock:
        _machine()
    return _load_bytes(binary, ctypes.RTLD_LOCAL)


def _machine() -> ctypes.CDLL:
    global _library
    if _library is None:
        _library = _load_machine()
        _library.kt_launch.restype = ctypes.c_char_p
    return _library


def _load_machine() -> ctypes.CDLL:
    files = sorted([*_HOST.glob("machine/*"), *_HOST.glob("kt/host/*")])
    digest = hashlib.sha256(b"\0".join([repr((toolchain_id(), _FLAGS)).encode(), *map(Path.read_bytes, files)]))
    stored = _folder() / f"machine-{digest.hexdigest()[:32]}.bin"
    with contextlib.suppress(OSError):
        content = stored.read_bytes()
        checksum, binary = content[:32], content[32:]
        if hashlib.sha256(binary).digest() == checksum:
            return _load_bytes(binary, ctypes.RTLD_GLOBAL)

    source = "".join(f'#include "machine/{path.name}"\n' for path in files if path.suffix == ".cpp")
    binary = build_library(source, [f"-I{_HOST}", *_FLAGS], what="kt's model of the GPU")
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        stored.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=stored.parent, delete=False) as partial:
            partial.write(hashlib.sha256(binary).digest() + binary)
        os.replace(partial.name, stored)
    return _load_bytes(binary, ctypes.RTLD_GLOBAL)


def _load_bytes(binary: bytes, mode: int) -> ctypes.CDLL:
    """Load a library from a file that lasts only for the call. Some systems forbid running code from /tmp."""
    problems = []
    for folder in (None, _folder()):
        try:
            with tempfile.NamedTemporaryFile(prefix="kt-", suffix=".so", dir=folder) as file:
                file.write(binary)
                file.flush()
                return ctypes.CDLL(file.name, mode)
        except OSError as error:
            problems.append(error)
    raise SetupError(
        f"cannot load a library built for the CPU: {problems[0]}",
        help="TMPDIR or KT_CACHE_DIR must name a folder from which programs may run",
    )


def _folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kt")
    return Path(os.environ.get("KT_CACHE_DIR") or default, "cpu")


# A child must not inherit a launch that is half done, nor a lock that no thread of its own will release.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
