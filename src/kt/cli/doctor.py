"""Check the driver, the GPU, the compilers, the cache and the frameworks, run a kernel, and say how to mend faults."""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import os
import platform
import re
import shlex
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import kt
from kt._core.errors import Error, SetupError
from kt._core.target import OLDEST_ARCH
from kt.cli.cache import describe
from kt.runtime import settings, temporary
from kt.runtime.cache import store
from kt.runtime.cuda import driver, nvrtc, nvrtc_builds
from kt.runtime.launch import backends

SUMMARY = "check this machine's set-up"

_DRIVER_HELP = f"install NVIDIA's driver {driver.OLDEST_RELEASE} or later; in a container, also pass --gpus all"
_OLDEST = {"torch": (2, 7), "jax": (0, 7)}


@dataclass(frozen=True)
class Finding:
    verdict: str  # "ok"; "note" for what limits kt but leaves it usable; or "FAULT"
    text: str
    fix: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def _runs_on_gpu() -> bool:
    return settings.backend() != "cpu" and not isinstance(driver.find(), str)


def _settings() -> Iterator[Finding]:
    for read in (settings.backend, settings.arch, settings.checked, settings.line_info, settings.cache_only):
        read()
    chosen = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith("KT_")]
    yield Finding("ok", ", ".join([f"Python {platform.python_version()} on {platform.system()}", *chosen]))


def _driver() -> Iterator[Finding]:
    if isinstance(cuda := driver.find(), str):
        fix = f"to use a GPU, {_DRIVER_HELP}"
        if "cuda-bindings" in cuda:
            fix = 'to use a GPU, on Linux or Windows: pip install "cuda-bindings>=12.9.4,<14"'
        elif "CUDA_VISIBLE_DEVICES" in os.environ and "installed" not in cuda:
            fix = "check that CUDA_VISIBLE_DEVICES lists a GPU"
        yield Finding("FAULT" if settings.backend() == "cuda" else "note", cuda, fix)
    else:
        yield Finding("ok", f"supports CUDA {cuda.version_text}")


def _cards() -> Iterator[Finding]:
    if isinstance(cuda := driver.find(), str):
        return
    for ordinal in range(cuda.device_count):
        text = f"{ordinal}: {cuda.name(ordinal)}, sm_{cuda.arch(ordinal)}"
        if cuda.arch(ordinal) < OLDEST_ARCH:
            fix = "hide it with CUDA_VISIBLE_DEVICES, or set KT_BACKEND=cpu"
            yield Finding("FAULT", f"{text}, but kt needs sm_{OLDEST_ARCH} or later", fix)
        else:
            yield Finding("ok", text)


def _needed(needed: bool, loss: str, check: Callable[[], str]) -> Iterator[Finding]:
    try:
        yield Finding("ok", check())
    except SetupError as error:
        yield Finding("FAULT" if needed else "note", f"{error.message}; {loss}", error.help)


def _nvrtc() -> Iterator[Finding]:
    def check() -> str:
        target = f"sm_{backends.default_arch()}"
        if _runs_on_gpu():
            nvrtc_builds.require_loadable(driver.require())
        nvrtc.require_target(target)
        build, reason = nvrtc_builds.choice()
        return f"{build.version} ({build.library}) compiles for {target}; kt uses it, as {reason}"

    return _needed(_runs_on_gpu(), "nothing can be compiled for a GPU, though `kt emit` works", check)


def _host_compiler() -> Iterator[Finding]:
    from kt.runtime import cpu

    return _needed(not _runs_on_gpu(), "kernels cannot run on the CPU", lambda: shlex.split(cpu.toolchain_id())[1])


def _cache() -> Iterator[Finding]:
    usage, fix = store.usage(), "set KT_CACHE_DIR to a private, writable directory"
    if not store.is_usable():
        yield Finding("FAULT", f"{usage.directory} cannot be created, or other users can write it", fix)
        return
    try:
        if not settings.cache_only():
            tempfile.TemporaryFile(dir=usage.directory).close()
    except OSError as error:
        yield Finding("note", f"{usage.directory} cannot be written ({error.strerror}), so new kernels are lost", fix)
    else:
        yield Finding("ok", f"{usage.directory}, {describe(usage)}")


def _temporary_folder() -> Iterator[Finding]:
    def check() -> str:
        with temporary.folder_with({"test": "test"}) as folder:
            return os.path.dirname(folder)

    return _needed(not _runs_on_gpu(), "kernels can neither run on the CPU nor call C++", check)


def _frameworks() -> Iterator[Finding]:
    versions = {
        (each.name or "").lower().replace("_", "-"): each.version for each in importlib.metadata.distributions()
    }
    cupy = [name for name in versions if re.fullmatch(r"cupy(-cuda\w+)?", name)]
    found = [name for name in ("torch", "jax", *cupy) if name in versions]
    failures = {name: _import_failure(name.partition("-")[0]) for name in found}
    major = driver.cuda_major()
    fixes = {"torch": f"install a build of PyTorch for CUDA {major}", "jax": f'pip install "jax[cuda{major}]"'}
    for name in found:
        text, builds = f"{name} {versions[name]}", [] if failures[name] else _cuda_builds(name, versions)
        if failures[name]:
            yield Finding("note", f"{text} cannot be imported: {failures[name]}", "install it again")
        elif tuple(map(int, re.findall(r"\d+", versions[name])[:2])) < _OLDEST.get(name, ()):
            yield Finding("note", f"{text} is too old for kt.{name}", f"pip install --upgrade {name}")
        elif _runs_on_gpu() and name in fixes and not builds:
            yield Finding("note", f"{text} has no GPU support, so its arrays are copied at each launch", fixes[name])
        elif major and builds and min(builds) > major:
            fix = fixes.get(name, f"install cupy-cuda{major}x in its place")
            yield Finding("note", f"{text} is built for CUDA {min(builds)}, which the driver cannot run", fix)
        elif name == "torch" and builds == [13] and nvrtc_builds.PACKAGES[12] in versions:
            problem = "is built for CUDA 13, but loads the NVRTC 12 beside it, so its own run-time compiling may fail"
            yield Finding("note", f"{text} {problem}", f"pip uninstall {nvrtc_builds.PACKAGES[12]}")
        elif name in cupy and len(cupy) > 1:
            yield Finding("note", f"{text} conflicts with another CuPy", "uninstall them all, and install one")
        else:
            yield Finding("ok", f"{text}, imported")
    if not found:
        yield Finding("ok", "none of PyTorch, JAX and CuPy is installed, and kt needs none")


def _import_failure(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except Exception as error:  # a broken installation may raise anything
        return " ".join(f"{type(error).__name__}: {error}".split())
    return None


def _cuda_builds(name: str, installed: Collection[str]) -> list[int]:
    """Return the major versions of CUDA that a framework is known to be built for."""
    if name == "torch":
        built_for = importlib.import_module("torch").version.cuda
        return [int(built_for.partition(".")[0])] if built_for else []
    pattern, names = (r"jax-cuda(\d+)-plugin", installed) if name == "jax" else (r"cupy-cuda(\d+)x", [name])
    return [int(match[1]) for each in names if (match := re.fullmatch(pattern, each))]


def _row_sums(x: Any, out: Any) -> None:
    kt.store(out, (kt.bid(0),), kt.sum(kt.load(x, (kt.bid(0), 0), (1, 256)), axis=1))


def _kernel() -> Iterator[Finding]:
    import numpy

    if settings.cache_only():
        yield Finding("note", "none was run, as KT_CACHE_ONLY forbids compiling one", "unset it for this check")
        return
    x, out = numpy.arange(1024, dtype=numpy.float32).reshape(4, 256), numpy.zeros(4, numpy.float32)
    kt.transpile(_row_sums)[4](x, out)
    device = backends.choose(None).name
    if (out == x.sum(axis=1)).all():
        yield Finding("ok", f"ran on the {device}, and matches NumPy")
    else:
        yield Finding("FAULT", f"gave a wrong result on the {device}", "run `kt cache clear`; if that fails, report it")


_CHECKS: dict[str, Callable[[], Iterator[Finding]]] = {
    "settings": _settings,
    "frameworks": _frameworks,  # imports them, so that the other checks meet the libraries that they load
    "driver": _driver,
    "GPU": _cards,
    "NVRTC": _nvrtc,
    "C++ compiler": _host_compiler,
    "cache": _cache,
    "temporary": _temporary_folder,
    "kernel": _kernel,
}


def run(options: argparse.Namespace) -> None:
    faults: set[str] = set()
    for subject, check in _CHECKS.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)  # the cache's, which its check reports
                findings = list(check())
        except Error as error:
            if error.message in faults:
                continue  # a bad setting fails every check that reads it
            findings = [Finding("FAULT", error.message, error.help)]
        except OSError as error:
            findings = [Finding("FAULT", f"could not be checked: {error}")]
        for finding in findings:
            print(f"{finding.verdict:<6} {subject:<13} {finding.text}", flush=True)
            if finding.fix:
                print(f"{'':20} fix: {finding.fix}", flush=True)
            if finding.verdict == "FAULT":
                faults.add(finding.text)
    if faults:
        raise SetupError(f"found {len(faults)} fault{'s' * (len(faults) > 1)}")
