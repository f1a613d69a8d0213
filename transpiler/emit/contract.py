"""Writes the launch contract: all that a kernel takes for granted about whoever launches it."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping

from kt._core.abi import (
    VECTOR_BYTES,
    ArraySpec,
    GridParameter,
    ListSpec,
    MemoryMapParameter,
    ScalarSpec,
    TensorMapParameter,
)
from kt._core.launch_sizes import as_python
from kt.transpiler import cpp
from kt.transpiler.analysis.effects import EffectAnalysis
from kt.transpiler.cpp.declarations import dimensions
from kt.transpiler.ir.control import has_recursion
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.kernel import KernelIR

_Row = tuple[str, str]  # a subject, and what must be true of it

_DEFAULT_SHARED_BYTES = 48 * 1024  # a kernel must opt in to more
_MAX_SUBJECT_WIDTH = 32
_GRID = "the extents of the grid that `bid` counts"
_COOPERATIVE = "launched cooperatively, so no more blocks than can be resident at once"
_LAUNCH_SIZED = (
    f"the arrays below, each padded to a multiple of {VECTOR_BYTES} bytes. No extent may be negative, and each step of "
    "one must fit int32"
)
_WORKERS = (
    "the extents of the whole grid, which may be launched as it is. If it has more blocks than the GPU has SMs, and "
    "at most 2^30, it is faster to launch one block for each SM: an even number, along x alone"
)


def launch_contract(
    kernel: KernelIR, names: Mapping[Value, str], block: tuple[int, ...], shared_bytes: int
) -> list[str]:
    """Return comment lines. `names` has the name in C++ of each of the kernel's parameters."""
    # An array has no parameter of its own if the kernel reaches it only through a tensor map.
    arguments, maps, of_memory, grid = dict(enumerate(kernel.names)), {}, {}, ""
    for value, name in names.items():
        if isinstance(parameter := kernel.parameters[value], TensorMapParameter):
            maps[name] = parameter
        elif isinstance(parameter, MemoryMapParameter):
            of_memory[name] = parameter
        elif isinstance(parameter, GridParameter):
            grid = name
        else:
            arguments[parameter.argument] = name
    rows = [
        *_configuration(kernel, block, shared_bytes, grid),
        *_launch_sized(kernel, arguments, shared_bytes),
        *_arrays(kernel, arguments),
        *((name, _tensor_map(kernel, each, arguments[each.argument])) for name, each in maps.items()),
        *((name, _memory_map(each, arguments)) for name, each in of_memory.items()),
    ]
    width = max(len(subject) for subject, _ in rows if len(subject) <= _MAX_SUBJECT_WIDTH)
    lines = []
    for subject, text in rows:
        lines += [f"  {subject}"] * (len(subject) > width)  # a longer one has a line to itself
        start = f"  {subject if len(subject) <= width else '':{width}}  "
        lines.append(textwrap.fill(start + text, cpp.WIDTH - 3, subsequent_indent=" " * (width + 4)))
    return cpp.comment_lines("\n".join(["Launch contract:", *lines]))


def _configuration(kernel: KernelIR, block: tuple[int, ...], shared_bytes: int, grid: str) -> Iterator[_Row]:
    """`grid` names the parameter that holds the grid, if the kernel has one."""
    yield "block", f"{dimensions(block, ' x ')} thread{'s' * (block != (1,))}"
    if kernel.group.ctas > 1:
        yield "cluster", f"{kernel.cluster} CTAs along x, which hold each tile between them"
    elif kernel.cluster > 1:
        whole = f"{grid}.x" if grid else "the grid"
        rule = "which must divide the grid" if kernel.options.block else f"if that divides {whole}, and otherwise none"
        yield "cluster", f"{kernel.cluster} blocks along x, {rule}"
    if kernel.syncs_grid:
        yield "grid", _COOPERATIVE
    if shared_bytes and not kernel.launch_sized:
        opt_in = " (set cudaFuncAttributeMaxDynamicSharedMemorySize)" * (shared_bytes > _DEFAULT_SHARED_BYTES)
        yield "shared memory", f"{shared_bytes:,} bytes, dynamic{opt_in}"
    if has_recursion(kernel.body):
        yield "stack", f"room for {kernel.options.recursion_limit:,} levels of recursion (set cudaLimitStackSize)"
    packed = kernel.mapping.blocks_per_cta
    if kernel.group.ctas > 1:
        yield grid, f"{_GRID}; launch {kernel.group.ctas} times {grid}.x CTAs along x"
    elif kernel.mapping.packs_y:
        width = f"w is the least power of two from {grid}.x on, but at most {packed}"
        yield grid, f"{_GRID}; launch {grid}.x / w by {grid}.y * w / {packed} CTAs, each rounded up, where {width}"
    elif packed > 1:
        yield grid, f"{_GRID}; launch {grid}.x / {packed} CTAs along x, rounded up"
    elif grid:
        yield grid, _WORKERS


def _launch_sized(kernel: KernelIR, names: Mapping[int, str], shared_bytes: int) -> Iterator[_Row]:
    if not kernel.launch_sized:
        return
    fixed = f"{shared_bytes:,} bytes and then " * bool(shared_bytes)
    yield "shared memory", f"dynamic: {fixed}{_LAUNCH_SIZED}"
    for array in kernel.launch_sized:
        shape = ", ".join(as_python(size, names.__getitem__) for size in array.shape)
        yield array.name, f"[{shape}] elements of {array.itemsize} byte{'s' * (array.itemsize > 1)}"


def _arrays(kernel: KernelIR, names: Mapping[int, str]) -> Iterator[_Row]:
    """Arrays of which the same must be true share a row."""
    specs = {}
    for index, spec in enumerate(kernel.signature.arguments):
        if isinstance(spec, ArraySpec | ListSpec):
            specs[index] = spec.element if isinstance(spec, ListSpec) else spec
    subjects = defaultdict(list)
    for describe in (_layout, _shape):
        for index, spec in specs.items():
            if text := "; ".join(describe(spec)):
                subjects[text].append(names[index])
    for index, scalar in enumerate(kernel.signature.arguments):
        if isinstance(scalar, ScalarSpec) and scalar.factor > 1:
            subjects[f"a multiple of {scalar.factor}"].append(names[index])
    for same in dict.fromkeys(kernel.same_extents):
        text = f"shape[{same.axis}] equals {names[same.partition]}.shape[{same.partition_axis}]"
        subjects[text].append(names[same.argument])
    for claim, _ in kernel.ownership.values():
        if others := [name for axis, name in enumerate("xyz") if axis not in claim.axes]:
            text = f"indexed by thread, so the launch has only one thread along {' and '.join(others)}"
            subjects[text].append(names[claim.argument])
    overlap = "must not overlap itself or another array" if kernel.signature.disjoint else "compiled to allow overlap"
    for index in sorted(EffectAnalysis(kernel).written):
        subjects[f"written; {overlap}"].append(names[index])
    return ((", ".join(arrays), text) for text, arrays in subjects.items())


def _layout(spec: ArraySpec) -> Iterator[str]:
    if spec.is_pointer:
        yield from [f"address a multiple of {VECTOR_BYTES} bytes"] * spec.aligned
        return
    if spec.unit_axis is not None:
        yield f"axis {spec.unit_axis} contiguous"
    if spec.aligned:
        *others, last = [
            "address",
            *["other strides"] * (spec.rank > 1),
            *[f"shape[{spec.unit_axis}]"] * spec.whole_vectors,
        ]
        yield f"{', '.join(others)}{' and ' * bool(others)}{last} in multiples of {VECTOR_BYTES} bytes"
    if spec.rank and not spec.wide:
        yield "offsets fit int32"


def _shape(spec: ArraySpec) -> Iterator[str]:
    """A name among the extents stands for the same number in every array."""
    for what, values in (("shape", spec.extents), ("strides", spec.strides)):
        if any(value is not None for value in values):
            yield f"{what} [{', '.join('any' if value is None else str(value) for value in values)}]"
    if spec.partition:
        yield f"the grid has one block for each piece of {list(spec.partition)}"


def _boxes(parameter: TensorMapParameter | MemoryMapParameter) -> str:
    swizzle = f"{parameter.swizzle_bytes}-byte swizzle" if parameter.swizzle_bytes else "no swizzle"
    facts = [f"box {list(parameter.box)}", swizzle, "zero fill"]
    facts += [f"windows {list(parameter.windows)}"] * bool(parameter.windows)
    facts += [f"data type {parameter.adds_as}"] * bool(parameter.adds_as)
    return ", ".join(facts + ["as tfloat32"] * parameter.rounds)


def _tensor_map(kernel: KernelIR, parameter: TensorMapParameter, array: str) -> str:
    if isinstance(kernel.signature.arguments[parameter.argument], ListSpec):
        array = f"each array of {array} in global memory, and one more of spare memory"
    return f"tensor map of {array}: axes {list(parameter.axes)}, {_boxes(parameter)}"


def _memory_map(parameter: MemoryMapParameter, arguments: Mapping[int, str]) -> str:
    pitch = as_python(parameter.pitch, arguments.__getitem__)
    return f"kt::MemoryMap from {arguments[parameter.argument]}: pitch {pitch}, {_boxes(parameter)}"
