"""The compiled variants of one kernel, and the choice among them for arrays that may overlap."""

from __future__ import annotations

import functools
import itertools
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType

from kt._arguments.annotations import DeclaredArray
from kt._arguments.options import Hints
from kt._arguments.specialize import check_scalars, constant_key, signature_key, signature_of
from kt._cache import programs
from kt._cache.dependencies import Manifest
from kt._core.abi import ConstantSpec, Options, Pointee, Program, ScalarParameter, ScalarSpec, Signature
from kt._core.dtypes import DType
from kt._core.errors import LaunchError
from kt._core.target import Target
from kt._launch import grids, pointers
from kt._launch.call import Call
from kt._launch.guards import Form
from kt._launch.lists import ListLayout
from kt.runtime.array_view import HOST, Geometry
from kt.runtime.arrays import overlap
from kt.runtime.arrays.overlap import Window
from kt.runtime.launch.backends import Backend, Gpu
from kt.runtime.launch.codegen import GuardBuilder
from kt.runtime.launch.launcher import Executable, Launcher, with_members

_MAX_VARIANTS = 1024
_MAX_PLACEMENTS = 64
_MAX_INTERLEAVED_PAIRS = 64
_MAX_TABLES = 8  # of one alias variant; an allocator hands out the same few sets of pointers in turn
_SUSPICIOUS_VALUE_COUNT = 64  # more values of one constant than tuning would try


@dataclass(frozen=True)
class Variant:
    signature: Signature
    executable: Executable
    manifest: Manifest
    scalar_dtypes: dict[int, DType]

    def serves(self, signature: Signature) -> bool:
        """Whether a call that may differ from its own in alignment would be compiled to the same program."""
        needed = signature.for_widths(self.executable.program.widths)
        return needed.alignment == self.signature.alignment and self.manifest.still_holds()


@dataclass(frozen=True)
class AliasVariant:
    """A launcher for arrays that lie in one way: for each window, at this distance or else clear of each other."""

    variant: Variant
    launcher: Launcher
    windows: Sequence[Window]
    distances: tuple[int | None, ...]
    # A call with lists has no windows. From its arrays' pointers and each list's layout, this gives the table, or None
    # if they lie otherwise.
    table_of: Callable[..., bytes | None] | None = None

    @property
    def placement(self) -> object:
        return self.distances, self.variant.signature.disjoint

    def require_placement(self, builder: GuardBuilder, form: Form) -> None:
        """Add the tests that pointers still lie so. Those of a call with lists leave its table in `table`."""
        name = builder.name
        if self.variant.signature.has_pointers:
            test = pointers.disjoint_test(builder, self.windows, form.paths, are_tensors=form.omits_shapes)
            builder.array_tests.append(test if self.variant.signature.disjoint else f"not {test}")
            return
        for (first, second, low, high), distance in zip(self.windows, self.distances, strict=True):
            if distance is None:
                builder.pointer_tests.append(f"not {name(low)} < value{first} - value{second} < {name(high)}")
            else:
                builder.pointer_tests.append(f"value{first} - value{second} == {name(distance)}")
        if self.table_of:
            addresses = self.launcher.spell(self.launcher.arrays, "value{}".format, "pointers")
            layouts = ", ".join(f"value{index}.layout" for index in self.launcher.members)
            builder.pointer_tests.append(f"(table := {name(self.table_of)}(({addresses}), {layouts})) is not None")

    def require(self, builder: GuardBuilder, form: Form) -> None:
        """Add those tests, and the test that the program is not out of date."""
        self.require_placement(builder, form)
        self.variant.manifest.require_unchanged(builder)


class Variants:
    def __init__(self, function: FunctionType, kernel_name: str, hints: Hints) -> None:
        self._function, self._kernel_name, self.hints = function, kernel_name, hints
        self._known: dict[object, Variant] = {}
        self._by_alignment: dict[object, dict[object, Variant]] = {}  # under all else that they are compiled for
        self._locks: dict[object, threading.Lock] = {}
        self._constants_seen: dict[str, set[object]] = {}
        self.newest: Program | None = None

    def get(self, signature: Signature, backend: Backend, options: Options) -> Variant:
        """Return an up-to-date variant. Of the threads that want a new one together, one compiles it."""
        key = signature_key(signature), backend, options
        variant = self._known.get(key)
        if variant is not None and variant.manifest.still_holds():
            return variant
        if max(len(self._known), len(self._locks)) >= _MAX_VARIANTS:
            self._known.clear()
            self._by_alignment.clear()
            self._locks.clear()
        rest = signature_key(signature.without_alignment()), backend, options
        with self._locks.setdefault((rest, os.getpid()), threading.Lock()):  # a forked child may inherit a held lock
            built = self._by_alignment.setdefault(rest, {})
            if (variant := next((each for each in built.values() if each.serves(signature)), None)) is None:
                variant = self._build(signature, backend, options)
                built[variant.signature.alignment], self.newest = variant, variant.executable.program
                self._watch_constants(signature)
            self._known[key] = variant
            return variant

    def _build(self, signature: Signature, backend: Backend, options: Options) -> Variant:
        program, manifest = programs.obtain(self._function, signature, options)
        _check_captured(program, backend, self._kernel_name)
        signature = signature.for_widths(program.widths)
        dependent = self.hints.dependent and isinstance(backend, Gpu) and Target(options.arch).has_dependent_launch
        executable = Executable(backend.load(program, options.arch, options.opt_level), signature, dependent=dependent)
        dtypes = {i: spec.dtype for i, spec in enumerate(signature.arguments) if isinstance(spec, ScalarSpec)}
        passed = [parameter for parameter in program.parameters if isinstance(parameter, ScalarParameter)]
        dtypes.update({p.argument: p.dtype for p in sorted(passed, key=lambda p: -p.dtype.bitwidth)})
        return Variant(signature, executable, manifest, dtypes)

    def _watch_constants(self, signature: Signature) -> None:
        for name, spec in zip(signature.names, signature.arguments, strict=True):
            seen = self._constants_seen.setdefault(name, set())
            if isinstance(spec, ConstantSpec) and len(seen) < _SUSPICIOUS_VALUE_COUNT:
                seen.add(constant_key(spec.value))
                if len(seen) == _SUSPICIOUS_VALUE_COUNT:
                    warnings.warn(
                        f"`{self._kernel_name}` has been compiled for {len(seen)} values of the Constant "
                        f"`{name}`. Pass it as a run-time scalar, or round it to a few values.",
                        RuntimeWarning,
                        stacklevel=2,
                    )


def _check_captured(program: Program, backend: Backend, kernel_name: str) -> None:
    here = backend.device.ordinal if isinstance(backend, Gpu) else HOST
    for name, device in program.captured:
        if device != here:
            there, place = ("the CPU" if each == HOST else f"GPU {each}" for each in (device, here))
            raise LaunchError(
                f"`{kernel_name}` reads the DeviceArray `{name}`, which is on {there}, but this launch is on {place}",
                help="pass a copy that is on that device as an argument",
            )


def _check_pointee(call: Call, pointee: Pointee) -> None:
    parameters, array = call.parameters, call.views[pointee.argument].geometry
    count, takes = math.prod(array.shape), f"the kernel takes a pointer to items of {pointee.size_bytes} bytes"
    if count * array.dtype.itemsize % pointee.size_bytes:
        help = f"pad it to a multiple of {pointee.size_bytes // array.dtype.itemsize} elements"
        raise parameters.error(pointee.argument, f"has {count} elements of {array.dtype}, but {takes}", help)
    if count and array.misalignment % pointee.alignment:
        problem = f"is not aligned to {pointee.alignment} bytes, as what the kernel's pointer points to must be"
        raise parameters.error(pointee.argument, problem, "pass a copy, or a slice that starts at a whole item")


class LaunchPlan:
    """How to launch on arguments of one geometry. Left open are where the arrays lie, and the shapes in the lists."""

    def __init__(self, variants: Variants, call: Call, arch: int) -> None:
        self._variants, self._parameters, self._backend = variants, call.parameters, call.backend
        self._options = variants.hints.options(arch, checked=call.checked)
        self._geometries = call.geometries
        self._arrays = {index: view.geometry for index, view in call.views.items()}
        self._exclusive = {
            index: annotation.access.value
            for index in self._arrays
            if isinstance(annotation := call.parameters[index].annotation, DeclaredArray)
            and annotation.access.is_exclusive
        }
        self._exclusive.update({index: "Partition" for index in self._arrays if call.parameters[index].partition})
        self._signature = signature_of(call.parameters, call.arguments, call.geometries)
        self._derived = grids.derive(call.parameters, call.geometries)
        # Only a compiled program can tell which arrays are written, and so whether they are disjoint.
        self._first = variants.get(self._signature, call.backend, self._options)
        for index, array in self._arrays.items() if self._first.executable.program.symbol else ():
            if not array.is_c_ordered:
                problem = f"has shape {array.shape} and strides {array.strides}, but the kernel takes a bare pointer"
                raise call.parameters.error(index, problem, "pass a contiguous copy")
        for pointee in self._first.executable.program.pointees:
            _check_pointee(call, pointee)
        for same in self._first.executable.program.same_extents:
            shape, wanted = self._arrays[same.argument].shape, self._arrays[same.partition].shape
            if shape[same.axis] != wanted[same.partition_axis]:
                name = call.parameters[same.partition].name
                problem = f"has shape {shape}, but `load_like` reads it like `{name}`, which has shape {wanted}"
                help = "to broadcast it, leave out its leading axes of extent 1, or declare them as in kt.In[T, 1, int]"
                raise call.parameters.error(same.argument, problem, help)
        self._written = with_members(self._first.executable.program.written, call.parameters.members)
        for index in self._written:
            if self._arrays[index].read_only:
                raise call.parameters.error(index, "is read-only, but the kernel writes it", "pass a writable array")

        guarded = {*self._written, *self._exclusive}
        self._folded = [index for index in sorted(guarded) if overlap.overlaps_itself(self._arrays[index])]
        self._sweep = overlap.Sweep(list(self._arrays), guarded) if call.parameters.members else None
        self._windows = [
            Window(first, second, *overlap.window(self._arrays[first], self._arrays[second]))
            for first in (() if self._sweep else sorted(guarded))
            for second in self._arrays
            if second not in guarded or second > first
        ]
        self._alias_variants: dict[object, AliasVariant] = {}

    def is_current(self) -> bool:
        variants = [self._first, *(alias_variant.variant for alias_variant in list(self._alias_variants.values()))]
        return all(variant.manifest.still_holds() for variant in variants)

    def place(self, call: Call) -> AliasVariant:
        """Return how to launch on a call's pointers and scalars, or raise the error that refuses them."""
        values = call.values
        distances = () if self._signature.has_pointers else overlap.distances(self._windows, values)
        key: object = distances  # or else whether the arrays are disjoint
        if self._signature.has_pointers:
            key = pointers.are_disjoint(self._windows, call.arguments, call.views)
        elif self._sweep:
            meetings = self._sweep.meetings([values[index] for index in self._arrays], *_spans(self._arrays.values()))
            key = self._is_disjoint(self._arrays, meetings)
        if (alias_variant := self._alias_variants.get(key)) is None:
            meetings = ((a, b, gap) for (a, b, _, _), gap in zip(self._windows, distances) if gap is not None)
            variant = self._first
            if not (key if isinstance(key, bool) else self._is_disjoint(self._arrays, meetings)):
                variant = self._variants.get(replace(self._signature, disjoint=False), self._backend, self._options)
            rule = grids.rule_of(variant.executable.program, self._variants.hints, self._derived)
            launcher = Launcher(
                self._parameters.kernel_name, variant.executable, self._geometries, self._parameters.members, rule
            )
            if len(self._alias_variants) >= _MAX_PLACEMENTS:
                self._alias_variants.clear()
            table_of = self._tabulator(self._sweep, launcher, variant.signature.disjoint) if self._sweep else None
            alias_variant = AliasVariant(variant, launcher, self._windows, distances, table_of)
            self._alias_variants[key] = alias_variant
        check_scalars(self._parameters, alias_variant.variant.scalar_dtypes, values)
        return alias_variant

    def _tabulator(self, sweep: overlap.Sweep, launcher: Launcher, disjoint: bool) -> Callable[..., bytes | None]:
        count = self._parameters.in_signature
        unlisted = [array for index, array in self._arrays.items() if index < count]
        unlisted_spans = _spans(unlisted)

        @functools.lru_cache(_MAX_TABLES)
        def table_of(pointers: tuple[int, ...], *layouts: ListLayout) -> bytes | None:
            lows, highs = unlisted_spans
            for layout in layouts:
                lows, highs = lows + layout.lows, highs + layout.highs
            if sweep.is_clear(pointers, lows, highs):
                is_disjoint = not self._folded  # which the lists' kinds decide
            else:
                geometries = itertools.chain(unlisted, *(layout.arrays for layout in layouts))
                arrays = dict(zip(self._arrays, geometries, strict=True))
                is_disjoint = self._is_disjoint(arrays, sweep.meetings(pointers, lows, highs))
            return launcher.table_format.contents(layouts, pointers) if is_disjoint == disjoint else None

        return table_of

    def _is_disjoint(self, arrays: Mapping[int, Geometry], meetings: Iterable[tuple[int, int, int]]) -> bool:
        """Lists can interleave in very many pairs. Past a limit those count as overlapping, unless that is refused."""
        for index in self._folded:
            self._refuse_if_exclusive(index, index)
        is_disjoint = not self._folded
        for count, (first, second, distance) in enumerate(meetings):
            is_exclusive = first in self._exclusive or second in self._exclusive
            if not is_exclusive and (not is_disjoint or (self._sweep and count >= _MAX_INTERLEAVED_PAIRS)):
                is_disjoint = False
                if not self._exclusive:
                    break
            elif overlap.overlaps(arrays[first], arrays[second], distance):
                self._refuse_if_exclusive(first, second)
                self._refuse_if_exclusive(second, first)
                is_disjoint = False
        return is_disjoint

    def _refuse_if_exclusive(self, index: int, other: int) -> None:
        if index in self._exclusive:
            array = self._arrays[index]
            what = f"`{self._parameters[other].name}`"
            if other == index:
                what = f"itself (shape {array.shape}, strides {array.strides})"
            help = "pass memory of its own, or annotate it as kt.Array, which may overlap"
            kind = "an Out" if self._exclusive[index] == "Out" else f"a {self._exclusive[index]}"
            raise self._parameters.error(index, f"is {kind}, but overlaps {what}", help)


def _spans(arrays: Iterable[Geometry]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    spans = [array.span() for array in arrays]
    return tuple(low for low, _ in spans), tuple(high for _, high in spans)
