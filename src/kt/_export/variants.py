"""Which variants of a kernel an export holds, best first.

| Variant | Arrays | Cards |
|---|---|---|
| `fast_sm90a` | like the examples | Hopper, where the kernel uses `wgmma` |
| `fast` | like the examples | the rest, from the oldest that has its instructions |
| `general` | strided, unaligned, wide, overlapping | the same |

Targets that get the same C++ share one variant.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass

from kt import _programs
from kt._abi import ArraySpec, Program, Signature
from kt._errors import CompileError, TileInternalError
from kt._kernel import Kernel
from kt._target import OLDEST_ARCH

_AMPERE, _ADA, _HOPPER = 80, 89, 90
_FALLBACKS = (86, 80)  # sm_86 has the least shared memory of the later cards, so what fits it fits them all


@dataclass(frozen=True)
class Pieces:
    """A program's text, taken apart."""

    includes: list[str]  # kt's headers
    code: str  # all that stands after them, outside any namespace and without C linkage
    head: str  # the kernel's name and parameters

    @classmethod
    def of(cls, program: Program) -> Pieces:
        text = program.own_source
        includes = re.findall(r'^#include "(kt/.*)"$', text, re.MULTILINE)
        text = re.sub(r"\A(//.*\n)*(#include .*\n)*", "", text)
        text = re.sub(r"^(inline namespace \w+ \{|\}  // namespace \w+)\n\n", "", text, flags=re.MULTILINE)
        head = re.search(r'^extern "C" __global__ .*\n((?s:.*?)) \{$', text, re.MULTILINE)
        if head is None:
            raise TileInternalError(f"the kernel cannot be found in the C++ of `{program.name}`")
        return cls(includes, text.replace('extern "C" __global__', "__global__").strip("\n"), head[1])


@dataclass(frozen=True)
class Variant:
    signature: Signature
    program: Program
    oldest_arch: int
    is_general: bool

    @property
    def is_specific(self) -> bool:
        """Whether it runs on its own architecture alone."""
        return self.program.target.endswith("a")

    @property
    def guard(self) -> str:
        """The preprocessor's test that the target has its instructions; empty if every one has."""
        if self.is_specific:
            return f"defined(__CUDA_ARCH_FEAT_SM{self.oldest_arch}_ALL)"
        return f"__CUDA_ARCH__ >= {self.oldest_arch * 10}" if self.oldest_arch > OLDEST_ARCH else ""

    @property
    def cards(self) -> str:
        return self.program.target if self.is_specific else f"sm_{self.oldest_arch} and later"


def choose(kernel: Kernel, signature: Signature, archs: Iterable[int]) -> list[Variant]:
    wanted = sorted(set(archs), reverse=True)
    fast = [_compile(kernel, signature, arch, is_general=False) for arch in wanted]
    if wanted[-1] >= _HOPPER:
        for arch in _FALLBACKS:
            if fallback := _attempt(kernel, signature, arch):
                fast.append(fallback)
                wanted.append(arch)
                break
    # Of targets with the same text, the oldest speaks for all.
    distinct = {_identity(each): each for each in fast}
    chosen = list(distinct.values())
    disjoint = signature.disjoint and not fast[0].program.written
    strided, contiguous = (_generalise(signature, disjoint, keeps_unit_axis=keeps) for keeps in (False, True))
    if strided == signature:
        return chosen
    # A kernel that hands bare pointers to C++ has no variant for every stride. Its launcher refuses those.
    attempts = ((general, arch) for general in (strided, contiguous) for arch in reversed(wanted))
    last = next(filter(None, (_attempt(kernel, *each, is_general=True) for each in attempts)), None)
    return [*chosen, last or _compile(kernel, contiguous, wanted[0], is_general=True)]


def _identity(variant: Variant) -> object:
    return Pieces.of(variant.program).code, variant.program.cluster, variant.is_specific


def _generalise(signature: Signature, disjoint: bool, *, keeps_unit_axis: bool) -> Signature:
    def loosened(spec: ArraySpec) -> ArraySpec:
        axis = spec.unit_axis if keeps_unit_axis else None
        return dataclasses.replace(
            spec, unit_axis=axis, aligned=False, whole_vectors=False, wide=True, tensor_map=False
        )

    arguments = tuple(loosened(spec) if isinstance(spec, ArraySpec) else spec for spec in signature.arguments)
    return dataclasses.replace(signature, arguments=arguments, disjoint=disjoint)


def _translate(kernel: Kernel, signature: Signature, arch: int, is_general: bool) -> Variant:
    program, _ = _programs.obtain(kernel._pyfunc, signature, kernel._hints.options(arch, checked=False))
    return Variant(signature, program, _AMPERE if _AMPERE <= arch < _ADA else arch, is_general)


def _compile(kernel: Kernel, signature: Signature, arch: int, *, is_general: bool) -> Variant:
    """Return the variant for one target, marked as running on every card if the oldest would get the same text."""
    variant = _translate(kernel, signature, arch, is_general)
    if variant.program.products or arch == OLDEST_ARCH:
        return variant
    oldest = _attempt(kernel, signature, OLDEST_ARCH, is_general=is_general)
    return oldest if oldest and _identity(oldest) == _identity(variant) else variant


def _attempt(kernel: Kernel, signature: Signature, arch: int, *, is_general: bool = False) -> Variant | None:
    """Return the variant for a target that nobody asked for, or None if the kernel needs more than that has."""
    try:
        return _compile(kernel, signature, arch, is_general=is_general)
    except TileInternalError:
        raise
    except CompileError:
        return None
