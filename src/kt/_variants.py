"""The compiled variants of one kernel, and the choice among them for arrays that may overlap."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from kt import _programs
from kt._abi import ConstantSpec, Options, ScalarParameter, ScalarSpec, Signature
from kt._annotations import Access, ArrayAnnotation
from kt._calls import Call
from kt._dtypes import DType
from kt._hints import Hints
from kt._manifest import Manifest
from kt._parameters import Parameters
from kt._signatures import check_scalars, constant_key, signature_key, signature_of
from kt.runtime import launcher, overlap
from kt.runtime.backends import Backend
from kt.runtime.launcher import Executable, Launcher, QuickLaunch, Window

_MOST_VARIANTS = 1024
_MOST_PLACEMENTS = 64
_SUSPICIOUS_VALUE_COUNT = 64  # more values of one constant than tuning would try


@dataclass(frozen=True)
class Variant:
    signature: Signature
    executable: Executable
    manifest: Manifest
    scalar_dtypes: dict[int, DType]


class Variants:
    def __init__(self, function: FunctionType, parameters: Parameters, hints: Hints) -> None:
        self._function, self._parameters, self._hints = function, parameters, hints
        self._known: dict[object, Variant] = {}
        self._locks: dict[object, threading.Lock] = {}
        self._constants_seen: dict[int, set[object]] = {}

    def get(self, signature: Signature, backend: Backend, arch: int) -> Variant:
        """Return an up-to-date variant. Of the threads that want a new one together, one compiles it."""
        key = signature_key(signature), backend, arch
        variant = self._known.get(key)
        if variant is not None and variant.manifest.still_holds():
            return variant
        if len(self._locks) >= _MOST_VARIANTS:
            self._known.clear()
            self._locks.clear()
        with self._locks.setdefault((key, os.getpid()), threading.Lock()):  # a forked child may inherit a held lock
            variant = self._known.get(key)
            if variant is None or not variant.manifest.still_holds():
                variant = self._known[key] = self._build(signature, backend, self._hints.options(arch))
                self._watch_constants(signature)
            return variant

    def _build(self, signature: Signature, backend: Backend, options: Options) -> Variant:
        program, manifest = _programs.obtain(self._function, signature, options)
        executable = Executable(backend.load(program, options.arch, options.opt_level), signature)
        dtypes = {i: spec.dtype for i, spec in enumerate(signature.arguments) if isinstance(spec, ScalarSpec)}
        passed = [parameter for parameter in program.parameters if isinstance(parameter, ScalarParameter)]
        dtypes.update({p.argument: p.dtype for p in sorted(passed, key=lambda p: -p.dtype.bitwidth)})
        return Variant(signature, executable, manifest, dtypes)

    def _watch_constants(self, signature: Signature) -> None:
        for index, spec in enumerate(signature.arguments):
            seen = self._constants_seen.setdefault(index, set())
            if isinstance(spec, ConstantSpec) and len(seen) < _SUSPICIOUS_VALUE_COUNT:
                seen.add(constant_key(spec.value))
                if len(seen) == _SUSPICIOUS_VALUE_COUNT:
                    warnings.warn(
                        f"`{self._parameters.kernel_name}` has been compiled for {len(seen)} values of the Constant "
                        f"`{self._parameters[index].name}`. Pass it as a run-time scalar, or round it to a few values.",
                        RuntimeWarning,
                        stacklevel=2,
                    )


class Plan:
    """How to launch on arguments of one geometry. All that is left open is where the arrays lie."""

    def __init__(self, variants: Variants, call: Call, arch: int) -> None:
        self._variants, self._parameters, self._backend, self._arch = variants, call.parameters, call.backend, arch
        self._geometries = call.geometries
        self._arrays = {index: view.geometry for index, view in call.views.items()}
        self._exclusive = {
            index
            for index in self._arrays
            if isinstance(annotation := call.parameters[index].annotation, ArrayAnnotation)
            and annotation.access is Access.EXCLUSIVE
        }
        # Only a compiled program can tell which arrays are written, and so whether they are disjoint.
        self._disjoint = variants.get(
            signature_of(call.parameters, call.arguments, call.geometries), call.backend, arch
        )
        self._written = self._disjoint.executable.program.written
        for index in self._written:
            if self._arrays[index].read_only:
                raise call.parameters.error(index, "is read-only, but the kernel writes it", "pass a writable array")

        guarded = sorted({*self._written, *self._exclusive})
        self._folded = [index for index in guarded if overlap.overlaps_itself(self._arrays[index])]
        self._windows = [
            Window(first, second, *overlap.window(self._arrays[first], self._arrays[second]))
            for first in guarded
            for second in self._arrays
            if second not in guarded or second > first
        ]
        self._apart: tuple[int | None, ...] = (None,) * len(self._windows)
        self._placed: dict[tuple[int | None, ...], tuple[Variant, Launcher]] = {}
        self._meeting: dict[tuple[int | None, ...], QuickLaunch] = {}

    def is_current(self) -> bool:
        variants = [self._disjoint, *(variant for variant, _ in list(self._placed.values()))]
        return all(variant.manifest.still_holds() for variant in variants)

    def launcher(self, values: Sequence[Any]) -> Launcher:
        """Return the launcher for these pointers and scalars, or raise the error that refuses them."""
        variant, found = self._place(launcher.distances(self._windows, values))
        check_scalars(self._parameters, variant.scalar_dtypes, values)
        return found

    def quick(self, values: Sequence[Any]) -> QuickLaunch:
        """Return a generated launch for arrays that are apart, or that lie as these or earlier ones did."""
        distances = launcher.distances(self._windows, values)
        if distances != self._apart:
            variant, found = self._place(distances)
            self._meeting[distances] = found.quick(variant.manifest, (), {})
        variant, found = self._place(self._apart)
        return found.quick(variant.manifest, self._windows, self._meeting)

    def _place(self, distances: tuple[int | None, ...]) -> tuple[Variant, Launcher]:
        if (placed := self._placed.get(distances)) is None:
            variant = self._disjoint
            if not self._is_disjoint(distances):
                variant = self._variants.get(replace(variant.signature, disjoint=False), self._backend, self._arch)
            if len(self._placed) >= _MOST_PLACEMENTS:
                self._placed.clear()
                self._meeting.clear()
            placed = self._placed[distances] = variant, Launcher(variant.executable, self._geometries)
        return placed

    def _is_disjoint(self, distances: tuple[int | None, ...]) -> bool:
        clashes = [(index, index) for index in self._folded]
        for (first, second, _, _), distance in zip(self._windows, distances, strict=True):
            if distance is not None and overlap.overlaps(self._arrays[first], self._arrays[second], distance):
                clashes += (first, second), (second, first)
        for index, other in clashes:
            if index in self._exclusive:
                array = self._arrays[index]
                what = f"`{self._parameters[other].name}`"
                if other == index:
                    what = f"itself (shape {array.shape}, strides {array.strides})"
                help = "pass memory of its own, or annotate it as kt.Array, which may overlap"
                raise self._parameters.error(index, f"is an Out, but overlaps {what}", help)
        return not clashes
