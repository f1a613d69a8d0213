"""Find the builds of NVRTC on this machine, and choose one. None is loaded for that, so a warm start loads none.

A driver runs the cubins of every NVRTC up to its own major version of CUDA. The newest of those knows every GPU that an
older one does. Within a major version the Python environment's build goes before a toolkit's: the loader hands the
first `libnvrtc.so.12` of a process to all who ask for that name later, and PyTorch must get the one that it pins.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kt._core.errors import SetupError
from kt.runtime import settings
from kt.runtime.cuda import driver

OLDEST = (12, 4)
PACKAGES = {13: "nvidia-cuda-nvrtc", 12: "nvidia-cuda-nvrtc-cu12"}  # by major version, newest first


class Layout(NamedTuple):
    """Where a system keeps NVRTC, and under which names."""

    library: str  # of a major version
    builtins: str  # a pattern, whose groups are the major and the minor version
    in_site_packages: tuple[str, ...]
    in_prefix: tuple[str, ...]  # of a conda environment or a toolkit
    search_variable: str
    system: tuple[str, ...]


LINUX = Layout(
    "libnvrtc.so.{}",
    r"libnvrtc-builtins\.so\.(\d+)\.(\d+)",
    ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"),
    ("lib", "lib64"),
    "LD_LIBRARY_PATH",
    (
        "/usr/local/cuda/lib64",
        "/opt/cuda/lib64",
        "/usr/lib/x86_64-linux-gnu",
        "/usr/lib/aarch64-linux-gnu",
        "/usr/lib64",
    ),
)
WINDOWS = Layout(
    "nvrtc64_{}0_0.dll",
    r"nvrtc-builtins64_(\d\d)(\d+)\.dll",
    ("nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin", "torch/lib"),
    ("Library/bin/x64", "Library/bin", "bin/x64", "bin"),
    "PATH",
    (),
)
_LAYOUT = WINDOWS if os.name == "nt" else LINUX


class Build(NamedTuple):
    release: tuple[int, int]
    library: str
    builtins: str  # the path of nvrtc-builtins, which NVRTC itself looks for by name alone
    size_bytes: int  # of the library

    @property
    def version(self) -> str:
        return "{}.{}".format(*self.release)

    def __str__(self) -> str:
        return f"NVRTC {self.version} in {os.path.dirname(self.library)}"


class Choice(NamedTuple):
    build: Build
    reason: str  # completes "kt uses it, as ..."


def choice() -> Choice:
    """Return the build that compiles. If the driver can load the code of none, that is the newest."""
    return _choose(settings.nvrtc(), driver.cuda_major())


def chosen() -> Build:
    return choice().build


@functools.cache
def _choose(wanted: tuple[int, ...] | str, driver_major: int | None) -> Choice:
    if isinstance(wanted, str):
        return Choice(_at(wanted), "KT_NVRTC names its path")
    builds = installed()
    usable = [build for build in builds if build.release >= OLDEST]
    if wanted:
        version = ".".join(map(str, wanted))
        for build in usable:
            if build.release[: len(wanted)] == wanted:
                return Choice(build, f"KT_NVRTC is {version}")
        help = "unset KT_NVRTC"
        if package := PACKAGES.get(wanted[0]):
            help += f', or run: pip install --target FOLDER "{package}=={version}.*", and set KT_NVRTC=FOLDER'
        raise SetupError(f"KT_NVRTC is {version}, but kt has no such NVRTC to use; {_listed(builds)}", help=help)
    if not usable:
        raise SetupError(f"kt has no NVRTC to compile with; {_listed(builds)}", help=install_help(driver_major))
    if driver_major is None:
        return Choice(usable[0], "it is the newest, and no driver limits the choice")
    for build in usable:
        if build.release[0] <= driver_major:
            return Choice(build, f"it is the newest whose code a driver for CUDA {driver_major} can load")
    return Choice(usable[0], f"none is installed whose code a driver for CUDA {driver_major} can load")


def installed() -> list[Build]:
    """Return the builds of the major versions that kt knows, the preferred first."""
    builds: dict[str, Build] = {}
    for folder in _folders():
        for build in _in(folder):
            builds.setdefault(os.path.realpath(build.library), build)
    return sorted(builds.values(), key=lambda build: -build.release[0])


def _folders() -> list[str]:
    """Return the folders of the environment's wheels, then of conda's packages, then of toolkits."""
    prefixes = [sys.prefix, *(os.environ.get(name, "") for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"))]
    folders = [
        *(os.path.join(entry, part) for entry in sys.path for part in _LAYOUT.in_site_packages),
        *(os.path.join(prefix, part) for prefix in prefixes if prefix for part in _LAYOUT.in_prefix),
        *filter(None, os.environ.get(_LAYOUT.search_variable, "").split(os.pathsep)),
        *_LAYOUT.system,
    ]
    return list(dict.fromkeys(map(os.path.abspath, folders)))


def _in(folder: str) -> Iterator[Build]:
    """Yield the builds in a folder, the newest first. Only the name of nvrtc-builtins gives the minor version."""
    majors = [major for major in PACKAGES if os.path.isfile(os.path.join(folder, _LAYOUT.library.format(major)))]
    try:
        names = os.listdir(folder) if majors else []
    except OSError:
        return
    matches = filter(None, (re.fullmatch(_LAYOUT.builtins, name) for name in names))
    builtins = {(int(match[1]), int(match[2])): os.path.join(folder, match[0]) for match in matches}
    for major in majors:
        if release := max((release for release in builtins if release[0] == major), default=None):
            library = os.path.join(folder, _LAYOUT.library.format(major))
            yield Build(release, library, builtins[release], os.path.getsize(library))


def _at(path: str) -> Build:
    """Return the build that KT_NVRTC names: by its library, its folder, its toolkit or its `pip install --target`."""
    if os.path.isfile(path):
        builds = [
            build for build in _in(os.path.dirname(os.path.realpath(path))) if os.path.samefile(build.library, path)
        ]
    else:
        parts = ("", *_LAYOUT.in_prefix, *_LAYOUT.in_site_packages)
        builds = [build for part in parts for build in _in(os.path.abspath(os.path.join(path, part)))]
    if not builds:
        raise SetupError(
            f"KT_NVRTC names {path}, which holds no NVRTC 12 or 13 with its library nvrtc-builtins beside it",
            help=f"set it to a version such as 12, or to the path of {_LAYOUT.library.format(12)} or of its folder",
        )
    if builds[0].release < OLDEST:
        raise SetupError(f"KT_NVRTC names a build that kt cannot use; {_listed(builds)}", help="unset KT_NVRTC")
    return builds[0]


def _listed(builds: Sequence[Build]) -> str:
    too_old = " (too old: kt needs {}.{})".format(*OLDEST)
    return "it found " + (", ".join(f"{build}{too_old * (build.release < OLDEST)}" for build in builds) or "none")


def install_help(major: int | None) -> str:
    """Say how to get the NVRTC that suits a driver."""
    if major == 12:
        return (
            f"run: pip install --upgrade {PACKAGES[12]}. If PyTorch pins an older one, or is built for CUDA 13, add "
            "--target FOLDER and set KT_NVRTC=FOLDER"
        )
    return f"run: pip install --upgrade {PACKAGES[13]}"


def require_loadable(cuda: driver.Driver) -> None:
    """Refuse to go on if the driver cannot load what the chosen build compiles."""
    major, build = cuda.version // 1000, chosen()
    if build.release[0] <= major:
        return
    if settings.nvrtc():
        raise SetupError(
            f"KT_NVRTC chooses {build}, whose code a driver for CUDA {cuda.version_text} cannot load",
            help=f"unset KT_NVRTC, or set it to {major}",
        )
    raise SetupError(
        f"the driver supports CUDA {cuda.version_text}, so kt needs an NVRTC {major}; {_listed(installed())}",
        help=install_help(major),
    )


@contextlib.contextmanager
def named_in_a_miss() -> Iterator[None]:
    """Add the chosen build to KT_CACHE_ONLY's refusal: a machine with another driver may have filled the cache."""
    try:
        yield
    except SetupError as error:
        if settings.cache_only():
            build, reason = choice()
            error.help = (
                f"{error.help}. This machine uses {build}, as {reason}; so install the same build where the cache is "
                f"filled, and set KT_NVRTC={build.version} there"
            )
        raise
