"""Get a kernel's C++: from the cache if all that it was made from is unchanged, and from the transpiler if not.

Two kinds of entry lead to a program. Under a key for the kernel, its options and its signature without alignment lie
the lists of reads that earlier compilations made, each with the widths of its accesses. Repeating the reads, and adding
the alignment that those widths can use, gives the key of the program itself.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from kt._cache.dependencies import Manifest, Read
from kt._core import abi
from kt._core.abi import Options, Program, Signature
from kt._core.dtypes import BY_NAME
from kt._core.errors import CallError, HintError, Location, TileInternalError
from kt.runtime import line_map, settings
from kt.runtime.cache import store

_MAX_READ_LISTS = 32


class _Compilation(NamedTuple):
    reads: tuple[Read, ...]
    widths: tuple[int, ...]


_ReadList = _Compilation | None  # None stands for a compilation that its reads do not settle


def _pipeline() -> ModuleType:
    """Import the transpiler, and with it the language and libcst."""
    from kt.transpiler import deep_stack

    with deep_stack.raised_limits():
        from kt.transpiler import pipeline
    return pipeline


def transpile(function: FunctionType, signature: Signature, options: Options) -> tuple[Program, Manifest]:
    """Run the transpiler."""
    if hand_written := getattr(function, "__kt_program__", None):  # from `kt.load_cuda`
        return hand_written(signature, options), Manifest(function, signature)
    manifest = Manifest(function, signature.without_alignment())
    program: Program = _pipeline().transpile(function, signature, options, manifest)
    if options.block not in (None, program.block) or options.cluster not in (None, program.cluster):
        raise TileInternalError(
            f"`{program.name}` was compiled for blocks of {program.block} in clusters of {program.cluster}, "
            "which is not what it declares"
        )
    syncs_grid = program.syncs_grid or options.cooperative
    return dataclasses.replace(program, fuses=options.fuses, syncs_grid=syncs_grid), manifest


def dump_ir(function: FunctionType, signature: Signature, options: Options) -> str:
    if hasattr(function, "__kt_program__"):
        raise HintError(f"`{function.__name__}` is written in C++, so it has no IR", help="ask for the stage ptx")
    return str(_pipeline().dump_ir(function, signature, options, Manifest(function, signature)))


def obtain(function: FunctionType, signature: Signature, options: Options) -> tuple[Program, Manifest]:
    """Return a variant's program, and the manifest that tells when it goes out of date."""
    if hasattr(function, "__kt_program__"):
        program, manifest = transpile(function, signature, options)
        return dataclasses.replace(program, line_info=settings.line_info()), manifest
    program, manifest = _through_cache(function, signature, options)
    return line_map.with_python_lines(program, manifest.source_files()) if settings.line_info() else program, manifest


def _through_cache(function: FunctionType, signature: Signature, options: Options) -> tuple[Program, Manifest]:
    blank = Manifest(function, signature.without_alignment())
    key = store.digest(blank.root, repr(options), compiler_digest())
    known = _read_lists(key)
    if found := _look_up(key, known, blank, signature):
        return found
    if None in known:  # nobody can save anyone else this work, so there is nothing to wait for, or to forbid
        return _make(key, function, signature, options)
    # An array with other contents often gives the same C++, and then the binary is there.
    if not any(kind == "contents" for each in known if each for kind, _, _ in each.reads):
        store.refuse_if_cache_only(f"this variant of `{function.__name__}` for sm_{options.arch}")
    with store.lock("reads", key):
        return _look_up(key, _read_lists(key), blank, signature) or _make(key, function, signature, options)


def _make(key: str, function: FunctionType, signature: Signature, options: Options) -> tuple[Program, Manifest]:
    store.announce(f"compiling `{function.__name__}` for sm_{options.arch}")
    program, manifest = transpile(function, signature, options)
    reads = _Compilation(manifest.reads, program.widths) if manifest.repeatable else None
    if manifest.repeatable:
        store.put("program", _program_key(key, manifest, signature, program.widths), _encode(program))
    known = _read_lists(key)
    if manifest.repeatable or None not in known:
        newest_first = [reads, *(other for other in known if other != reads)]
        store.put("reads", key, json.dumps(newest_first[:_MAX_READ_LISTS]).encode())
    return program, manifest


def _program_key(key: str, manifest: Manifest, signature: Signature, widths: tuple[int, ...]) -> str:
    return store.digest(key, manifest.digest(), repr(widths), repr(signature.for_widths(widths).alignment))


def compiler_digest() -> str:
    """Return a digest of everything that turns Python into C++."""
    return store.digest(
        sys.implementation.cache_tag or sys.version,
        store.sources_digest("kt", but=("runtime", "templates", "transpiler")),
        store.sources_digest("kt.transpiler"),
        store.sources_digest("kt.templates"),
    )


def _read_lists(key: str) -> list[_ReadList]:
    def decode(content: bytes) -> list[_ReadList]:
        lists = _decode(json.loads(content), {})
        return [each and _Compilation(tuple((kind, n, key) for kind, n, key in each[0]), each[1]) for each in lists]

    return store.get("reads", key, decode) or []


def _look_up(
    key: str, known: list[_ReadList], blank: Manifest, signature: Signature
) -> tuple[Program, Manifest] | None:
    for reads, widths in filter(None, known):
        if manifest := blank.repeat(reads):
            decode = functools.partial(_decode_program, manifest.source_files())
            if program := store.get("program", _program_key(key, manifest, signature, widths), decode):
                return program, manifest
    return None


def _decode_program(files: Mapping[str, str], content: bytes) -> Program | None:
    program = _decode(json.loads(content), files)
    return program if isinstance(program, Program) else None


_RECORDS: dict[str, Any] = {name: kind for name, kind in vars(abi).items() if dataclasses.is_dataclass(kind)}


def _encode(program: Program) -> bytes:
    def plain(value: Any) -> dict[str, Any]:
        if not dataclasses.is_dataclass(value):
            return {"dtype": value.name}
        return {type(value).__name__: [getattr(value, field.name) for field in dataclasses.fields(value)]}

    return json.dumps(program, default=plain).encode()


def _decode(value: Any, files: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, files) for item in value)
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    record = BY_NAME[content] if kind == "dtype" else _RECORDS[kind](*_decode(content, files))
    if isinstance(record, Location):  # the entry may have been made from a copy of the sources in another directory
        return dataclasses.replace(record, filename=files.get(os.path.basename(record.filename), record.filename))
    return record


def exportable(program: Program) -> Program:
    """Return a program, unless it is right only in this process."""
    if program.captured:
        raise CallError(
            f"this cannot be exported, since it reads the DeviceArray `{program.captured[0][0]}` at its address",
            help="pass the array as an argument, or make it a NumPy array, which is compiled in as a constant table",
        )
    return program
