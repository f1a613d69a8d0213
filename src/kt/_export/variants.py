"""Which variants of a kernel an export holds, best first.

| Variant | Arrays | GPUs |
|---|---|---|
| `fast_sm90a` and so on | like the examples | that architecture alone, for `wgmma` or a producer |
| `fast_sm80` and so on | the same | those that have the instructions and the shared memory of that target's code |
| `fast` | the same | the rest, from the oldest that has its instructions |
| `general` | strided, unaligned, wide, overlapping | the same |

A Triton kernel's fast variants are also for integers like the examples. Its pointers may overlap in every variant.

A GPU takes the first that it can run. Newer instructions come first, and then the larger use of shared memory. Code
stays right on later GPUs: sm_89, whose fp8 instruction truncates its accumulator, is the first to have that
instruction, so no code that trusts it is built for there. Targets that get the same C++ share one variant,
unless it runs on one architecture alone.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kt._cache import programs
from kt._core.abi import ArgumentSpec, ArraySpec, ListSpec, Program, Signature, SourceParts, Width
from kt._core.errors import CompileError, TileInternalError
from kt._core.target import OLDEST_ARCH, Target
from kt._kernel import Kernel

_AMPERE, _ADA, _HOPPER = 80, 89, 90
_FALLBACKS = (86, 80)  # sm_86 has the least shared memory of the later GPUs, so what fits it fits them all


@dataclass(frozen=True)
class Variant:
    signature: Signature
    program: Program
    oldest_arch: int
    is_general: bool
    passed_over_on: tuple[int, ...] = ()  # architectures that could run it, but have their own further on

    @property
    def parts(self) -> SourceParts:
        assert self.program.parts, "a hand-written kernel is never exported"
        return self.program.parts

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
    def gpus(self) -> str:
        if self.is_specific:
            return self.program.target
        fits_all = self.program.shared_bytes <= Target(_FALLBACKS[0]).shared_bytes
        memory = "" if fits_all else f" with {-(-self.program.shared_bytes // 1024)} KiB of shared memory for a block"
        return f"sm_{self.oldest_arch} and later{memory}"

    def runs_on(self, arch: int) -> bool:
        has_instructions = arch == self.oldest_arch if self.is_specific else arch >= self.oldest_arch
        return has_instructions and self.program.shared_bytes <= Target(arch).shared_bytes


def choose(kernel: Kernel, signature: Signature, passed: Signature, archs: Iterable[int]) -> list[Variant]:
    """`signature` is that of the examples, and `passed` is the same with any values of their scalars."""
    wanted = sorted(set(archs))
    if signature.has_pointers:  # a launcher cannot tell how far they reach
        signature = dataclasses.replace(signature, disjoint=False)
    signature = _changed(signature, lambda spec: dataclasses.replace(spec, tensor_map=False), in_lists_only=True)
    fast = _fast(kernel, signature, wanted)
    # The launcher tests the arrays once for all of them.
    widths = zip(*(each.program.widths for each in fast), strict=True)
    signature = signature.for_widths([max(each) for each in widths])
    fast = [dataclasses.replace(each, signature=signature) for each in fast]
    disjoint = signature.disjoint and not fast[0].program.written
    strided = _generalise(passed, disjoint, keeps_unit_axis=False)
    contiguous = _generalise(signature.with_any_integers(), disjoint, keeps_unit_axis=True)
    if strided == signature:
        return fast
    # A kernel that hands bare pointers to C++, or whose descriptors need the constant 1 as a stride, has no variant
    # for every stride. Its launcher refuses those.
    general = _general(kernel, strided, wanted) or _general(kernel, contiguous, wanted)
    return fast + (general or [_compile(kernel, contiguous, wanted[-1], is_general=True)])


def _fast(kernel: Kernel, signature: Signature, wanted: Sequence[int]) -> list[Variant]:
    """Give each wanted architecture the code that Python would, and every GPU from sm_80 up some of its kind."""
    own = {arch: _compile(kernel, signature, arch, is_general=False) for arch in wanted}
    found = list(own.values())
    if any(each.is_specific and each.oldest_arch > _HOPPER for each in found):  # for a build without the suffix
        found += filter(None, [_attempt(kernel, signature, _ADA)])
    for arch in _FALLBACKS:
        if any(each.oldest_arch == _AMPERE and each.runs_on(arch) for each in found):
            break
        if fallback := _attempt(kernel, signature, arch):
            found.append(fallback)
            break
    ranked = _ranked(found)
    identities = [_identity(each) for each in ranked]
    places = {arch: identities.index(_identity(each)) for arch, each in own.items()}
    return [
        dataclasses.replace(each, passed_over_on=tuple(a for a in wanted if places[a] > place and each.runs_on(a)))
        for place, each in enumerate(ranked)
    ]


def _general(kernel: Kernel, signature: Signature, wanted: Sequence[int]) -> list[Variant]:
    """Return as few as serve the GPUs: usually one, and a second for sm_75, whose code is slower on later ones."""
    found: list[Variant] = []
    for arch in (*_FALLBACKS, *wanted):
        if not any(each.runs_on(arch) for each in found):
            found += filter(None, [_attempt(kernel, signature, arch, is_general=True)])
    return _ranked(found)


def _ranked(variants: Iterable[Variant]) -> list[Variant]:
    def rank(variant: Variant) -> tuple[bool, int, int]:
        return variant.is_specific, variant.oldest_arch, variant.program.shared_bytes

    # Of targets with the same text, the oldest speaks for all.
    distinct = {_identity(each): each for each in sorted(variants, key=rank, reverse=True)}
    return sorted(distinct.values(), key=rank, reverse=True)


def _identity(variant: Variant) -> object:
    """The code and its contract. The banner names the target, so it always differs."""
    return dataclasses.replace(variant.parts, banner=(), includes=()), variant.is_specific and variant.oldest_arch


def _generalise(signature: Signature, disjoint: bool, *, keeps_unit_axis: bool) -> Signature:
    def loosened(spec: ArraySpec) -> ArraySpec:
        if spec.is_pointer:
            return spec.for_width(Width.ELEMENTS)
        axis = spec.unit_axis if keeps_unit_axis else None
        return dataclasses.replace(
            spec, unit_axis=axis, aligned=False, often_aligned=False, whole_vectors=False, wide=True, tensor_map=False
        )

    return dataclasses.replace(_changed(signature, loosened, in_lists_only=False), disjoint=disjoint)


def _changed(signature: Signature, change: Callable[[ArraySpec], ArraySpec], *, in_lists_only: bool) -> Signature:
    def each(spec: ArgumentSpec) -> ArgumentSpec:
        if isinstance(spec, ListSpec):
            return ListSpec(change(spec.element))
        return change(spec) if isinstance(spec, ArraySpec) and not in_lists_only else spec

    return dataclasses.replace(signature, arguments=tuple(map(each, signature.arguments)))


def _translate(kernel: Kernel, signature: Signature, arch: int, is_general: bool) -> Variant:
    program, _ = programs.obtain(kernel._pyfunc, signature, kernel._hints.options(arch, checked=False))
    programs.exportable(program)
    return Variant(signature, program, _AMPERE if _AMPERE <= arch < _ADA else arch, is_general)


def _compile(kernel: Kernel, signature: Signature, arch: int, *, is_general: bool) -> Variant:
    """Return the variant for one target, marked as running on every GPU if the oldest would get the same text."""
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
