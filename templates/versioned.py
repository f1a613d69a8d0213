"""The copies of kt's headers that lie beside an export, under a version that keeps them clear of any other's.

| | In kt | Beside an export |
|---|---|---|
| Path | `kt/tile.cuh` | `kt/v1234abcd/tile.cuh` |
| Namespace | `kt` | `kt_v1234abcd::kt` |
| Guard | `#pragma once` | `KT_V1234ABCD_TILE_CUH_` |

The version is a digest of all that the copies are made from, so it changes whenever a header does. An export still
writes `kt::Tile`, below a namespace alias. An inline namespace would not do: it would make `kt::Tile` ambiguous in
exports that have no version, whose headers declare it in `::kt` itself.

All versions share two things, which must therefore never change. One is `kt/array.h`, so that every launcher takes the
same `kt::Array`. The other is the meaning of each macro that outlives its header, such as `KT_DEVICE`.
"""

from __future__ import annotations

import functools
import hashlib
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from kt import templates

_SHARED = "kt/array.h"
_VERSION_MARK = re.compile(r"\bkt_v[0-9a-f]{8}::|(?<=\bKT_)V[0-9A-F]{8}_")


def inputs() -> list[Path]:
    """Return the files that the copies are made from."""
    patterns = "include/**/*.h", "include/**/*.cuh", "wgmma*.j2", "*.py"
    return [found for pattern in patterns for found in sorted(templates.ROOT.glob(pattern), key=Path.as_posix)]


@functools.cache
def version() -> str:
    """It is the same on every system, whatever the line ends of the files there."""
    texts = [(each.relative_to(templates.ROOT).as_posix(), each.read_text(encoding="utf-8")) for each in inputs()]
    return f"v{hashlib.sha256(ascii(texts).encode()).hexdigest()[:8]}"


def namespace() -> str:
    """Return what stands for `kt` in the copies."""
    return f"kt_{version()}::kt"


def path(name: str) -> str:
    """Return where the copy of a header lies in an export's folder."""
    return name if name == _SHARED else f"kt/{version()}/{name.removeprefix('kt/')}"


def copies(names: Iterable[str]) -> dict[str, str]:
    """Return these headers and all that they need, by path. They include each other by relative paths."""
    originals = templates.headers("".join(f'#include "{name}"\n' for name in names))

    def copy(name: str, text: str) -> str:
        folder = posixpath.dirname(path(name))
        for other in originals:
            text = text.replace(f'#include "{other}"', f'#include "{posixpath.relpath(path(other), folder)}"')
        return templates.guarded(path(name), text.replace("namespace kt", f"namespace {namespace()}"))

    return {path(name): text if name == _SHARED else copy(name, text) for name, text in originals.items()}


def without_versions(text: str) -> str:
    """Return exported C++ with the namespace and the guards that kt's own headers have."""
    return _VERSION_MARK.sub("", text)
