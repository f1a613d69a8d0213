"""Turn a program's C++ into a cubin or a host library, through the cache."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable, Sequence

from kt import templates
from kt._core.abi import Program
from kt._core.errors import TileUnsupportedFeatureError
from kt._core.target import MAX_THREADS, Target
from kt.runtime import timeout
from kt.runtime.cache import store
from kt.runtime.cuda import nvrtc, nvrtc_builds

_ELF = b"\x7fELF"


def check_resources(program: Program, arch: int, shared_limit_bytes: int | None = None) -> None:
    """Refuse a program that a GPU cannot launch. Without a limit from the GPU, its architecture's is used."""
    threads = program.block[0] * program.block[1] * program.block[2]
    location = program.foreign[0].location if program.symbol else None  # `lines.citing` knows a Python kernel's
    if threads > MAX_THREADS:
        raise TileUnsupportedFeatureError(
            f"`{program.name}` needs {threads} threads a block, but the limit is {MAX_THREADS}", location
        )
    limit = shared_limit_bytes or Target(arch).shared_bytes
    if program.shared_bytes > limit:
        raise TileUnsupportedFeatureError(
            f"`{program.name}` needs {program.shared_bytes} bytes of shared memory, but sm_{arch} has {limit} a block",
            location,
            help="use smaller tiles",
        )


def cubin(program: Program, target: str, opt_level: int = 3, extra_flags: Sequence[str] = ()) -> nvrtc.Output:
    """Return the program compiled for a GPU. Programs with the same text share one entry."""
    output = _cubin(
        program, target, [*nvrtc.flags(target, opt_level), *["--fmad=false"] * (not program.fuses), *extra_flags]
    )
    if output.avoided_fault:
        warnings.warn(
            f"`{program.name}` was built with opt_level=0 and will be slow, since ptxas may have miscompiled "
            f"{output.avoided_fault}. Spelling that in another way usually restores the optimised build.",
            RuntimeWarning,
            stacklevel=2,
        )
    return output


def _cubin(program: Program, target: str, flags: Sequence[str]) -> nvrtc.Output:
    if program.foreign:
        from kt.runtime.build.extern import gpu

        wanted = [program.address] if program.symbol else []
        return gpu.compile_unit(program.source, program.foreign, flags, wanted, program.origins).output
    key = store.digest(program.source, store.sources_digest("kt.templates"), nvrtc.identity(), *flags)

    def make() -> bytes:
        try:
            output = nvrtc.compile_source(
                program.source, f"{program.name}.cu", templates.headers(program.source), flags
            )
        except nvrtc.Rejected as rejection:
            from kt.runtime.build import compile_errors  # which a warm start does not need

            raise compile_errors.by_nvrtc(program, target, key, str(rejection)) from None
        return json.dumps([output.ptx, output.log]).encode() + b"\n" + output.cubin

    with nvrtc_builds.named_in_a_miss():
        return store.get_or_make("cubin", key, lambda: timeout.limited(make, program.name), _decode_cubin)


def _decode_cubin(content: bytes) -> nvrtc.Output:
    texts, _, binary = content.partition(b"\n")
    ptx, log = json.loads(texts)
    if not (binary.startswith(_ELF) and isinstance(ptx, str) and isinstance(log, str)):
        raise ValueError("not a cubin")
    return nvrtc.Output(binary, ptx, log)


def host_library(program: Program) -> bytes:
    """Return the program compiled for the CPU back end."""
    from kt.runtime import cpu

    sources = [store.sources_digest("kt.templates"), store.sources_digest("kt.runtime.cpu")]
    build: Callable[[Program], bytes] = cpu.build
    if program.foreign:
        from kt.runtime.build.extern import host
        from kt.runtime.sources import files

        build = host.build
        sources += (
            store.sources_digest("kt.runtime.build.extern"),
            store.sources_digest("kt.runtime.sources"),
            files.digest(program.foreign, files.reached(program.foreign)),
        )
    return store.get_or_make(
        "host",
        store.digest(repr(program), *sources, cpu.toolchain_id()),
        lambda: timeout.limited(lambda: build(program), program.name),
        _decode_library,
    )


def _decode_library(content: bytes) -> bytes:
    if sys.platform == "linux" and not content.startswith(_ELF):
        raise ValueError("not a shared library")
    return content
