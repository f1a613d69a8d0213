"""What a launcher tests: the contracts that refuse a launch, and the facts that a variant was compiled for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kt._core.abi import VECTOR_BYTES, ConstantSpec, ListSpec, Program, ScalarSpec, TensorMapParameter
from kt._export.arguments import Argument
from kt._export.variants import Variant
from kt.transpiler.cpp.names import Names

_AXES = "xyz"


class Refusal(NamedTuple):
    condition: str
    reason: str


def array_refusals(arguments: Sequence[Argument]) -> Iterator[Refusal]:
    """Yield the tests of what the annotations declare."""
    first_with: dict[str, str] = {}
    for argument in arguments:
        name, spec = argument.name, argument.array
        if spec is None:
            continue
        if spec.is_pointer:
            yield Refusal(f"!kt::is_multiple({name}, {spec.dtype.itemsize})", f"{name} is not aligned to its elements")
            continue
        if argument.is_list:
            yield Refusal(f"{name}.empty()", f"{name} must hold an array at least")
        longest = ", INT64_MAX" * spec.index64
        yield Refusal(f"!kt::is_valid({name}{longest})", f"{name} has a null or misaligned pointer, or a bad shape")
        for axis, declared in enumerate(spec.extents):
            extent = f"{name}{'[0]' * argument.is_list}.shape[{axis}]"
            expected = first_with.setdefault(declared, extent) if isinstance(declared, str) else declared
            if expected is not None and (expected != extent or argument.is_list):
                yield _unless_equal(argument, f"shape[{axis}]", expected)
        for axis, stride in enumerate(spec.strides):
            if stride is not None:
                yield _unless_equal(argument, f"strides[{axis}]", stride)
    for first, second in _pairs(arguments):
        if first.is_exclusive or second.is_exclusive:
            other = "itself" if first is second else second.name
            yield Refusal(_overlap(first, second), f"{first.name} must not overlap {other}")


def _unless_equal(argument: Argument, member: str, expected: object) -> Refusal:
    name = argument.name
    if not argument.is_list:
        return Refusal(f"{name}.{member} != {expected}", f"{name}.{member} must equal {expected}")
    item = Names([name, *re.findall(r"\w+", str(expected))]).local("item")
    test = f"kt::any_of({name}, [&](const auto& {item}) {{ return {item}.{member} != {expected}; }})"
    return Refusal(test, f"{member} of each array of {name} must equal {expected}")


def extent_refusals(program: Program, arguments: Sequence[Argument]) -> Iterator[Refusal]:
    """Yield the tests of the arrays that `load_like` reads."""
    names = {argument.index: argument.name for argument in arguments}
    for same in program.same_extents:
        extent = f"{names[same.argument]}.shape[{same.axis}]"
        wanted = f"{names[same.partition]}.shape[{same.partition_axis}]"
        yield Refusal(f"{extent} != {wanted}", f"{extent} must equal {wanted}")


def thread_refusals(grid: str, program: Program, cluster: int, arguments: Sequence[Argument]) -> Iterator[Refusal]:
    """Yield the tests of a thread kernel's contracts. Along y and z, no grid can have too many threads."""
    if (threads := program.block[0]) > 1:
        yield Refusal(f"{grid}.x * {threads} > kt::kInt32Max", "the index of a thread would wrap round int32")
    if cluster > 1:
        yield Refusal(f"{grid}.x % {cluster} != 0", f"the grid's x must be a multiple of the cluster's {cluster}")
    for name in (_AXES[axis] for axis in program.unread_axes):
        reason = f"the kernel never tells apart the blocks along {name}; it takes blocks, not threads"
        yield Refusal(f"{grid}.{name} > 1", reason)
    names = {argument.index: argument.name for argument in arguments}
    for owned in program.ownership:
        name = names[owned.argument]
        for axis, threads in enumerate(program.block):
            count = f"{grid}.{_AXES[axis]}" + f" * {threads}" * (threads > 1)
            if axis not in owned.axes:
                yield Refusal(f"{count} > 1", f"threads along {_AXES[axis]} would share an index of {name}")


def assumptions(variant: Variant, arguments: Sequence[Argument]) -> list[list[str]]:
    """Return what a variant takes for granted beyond the contracts, in groups that each concern one thing."""
    groups = []
    for argument in arguments:
        given = variant.signature.arguments[argument.index]
        spec, name = given.element if isinstance(given, ListSpec) else given, argument.name
        if isinstance(spec, ConstantSpec):
            groups.append([f"{name} == {spec.value}"])
        elif isinstance(spec, ScalarSpec):
            groups.append(
                [f"{name} % {spec.factor} == 0"] * (spec.factor > 1) + [f"kt::is_size({name})"] * spec.is_size
            )
        elif spec.is_pointer:
            groups.append([f"kt::is_multiple({name}, {VECTOR_BYTES})"] * spec.aligned)
        else:
            tests = [] if spec.wide else [f"kt::has_int_offsets({name})"]
            if spec.aligned or spec.unit_axis is not None:
                test = "has_whole_vectors" if spec.whole_vectors else "is_aligned" if spec.aligned else "is_contiguous"
                tests.insert(0, f"kt::{test}({name}, {-1 if spec.unit_axis is None else spec.unit_axis})")
            groups.append(tests)
    for first, second in _pairs(arguments) if variant.signature.disjoint else ():
        if (first.is_written or second.is_written) and not (first.is_exclusive or second.is_exclusive):
            groups.append([f"!{_overlap(first, second)}"])
    return [group for group in groups if group]


def negated(assumption: str) -> str:
    return assumption.replace("==", "!=") if "==" in assumption else f"!{assumption}".removeprefix("!!")


def tensor_map_assumptions(program: Program, arguments: Sequence[Argument]) -> list[str]:
    mapped = {each.argument for each in program.parameters if isinstance(each, TensorMapParameter)}
    return [f"kt::fits_tensor_map({argument.name})" for argument in arguments if argument.index in mapped]


def _pairs(arguments: Sequence[Argument]) -> list[tuple[Argument, Argument]]:
    """Each pair of arrays once, an array with itself included. One that is exclusive or written comes first."""
    arrays = sorted((a for a in arguments if a.array), key=lambda a: (not a.is_exclusive, not a.is_written))
    return [(first, second) for place, first in enumerate(arrays) for second in arrays[place:]]


def _overlap(first: Argument, second: Argument) -> str:
    return f"kt::overlaps_itself({first.name})" if first is second else f"kt::overlap({first.name}, {second.name})"
