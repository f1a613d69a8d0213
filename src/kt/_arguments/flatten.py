"""Flatten a call's tuples, dataclasses, lists and partitions into the arrays, scalars and constants inside them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from kt._arguments.annotations import ConstantAnnotation, DeclaredArray, DeclaredTuple, ListAnnotation, Specialized
from kt._arguments.parameters import Parameter, Parameters, fields_of, is_frozen_dataclass
from kt._arguments.partitions import Partitioned
from kt._core import triton_values
from kt._core.abi import Group, Node, extra_attributes
from kt._core.errors import LaunchError
from kt._core.triton_values import HostDescriptor

_DEEPEST = 32


class Leaves(Parameters):
    """A parameter for each leaf of one call. After the leaves of the signature come the arrays of its lists."""

    tree: tuple[Node, ...]
    members: dict[int, range]  # for each list, the leaves that are its arrays
    paths: list[str]  # how to reach each leaf of the signature from `argument0`, `argument1` and so on
    containers: list[tuple[str, type]]  # the path and the type of all that holds leaves, outermost first

    @property
    def in_signature(self) -> int:
        """The number of leaves that the compiler sees."""
        return len(self) - sum(map(len, self.members.values()))

    def items_of(self, index: int) -> DeclaredArray | None:
        """Return the annotation of a list's arrays, or None if the leaf is not a list."""
        declared = self[self.members[index][0]].annotation if index in self.members else None
        return declared if isinstance(declared, DeclaredArray) else None


def flatten(parameters: Parameters, arguments: Sequence[Any]) -> tuple[Leaves, list[Any]]:
    """Return a call's leaves, and the value of each."""
    walk = _Walk(parameters.kernel_name)
    pairs = enumerate(zip(parameters, arguments, strict=True))
    tree = tuple(walk.visit(parameter, argument, f"argument{index}", 0) for index, (parameter, argument) in pairs)
    members = {index: walk.add_members(index) for index in walk.lists}
    leaves = Leaves(walk.found)
    leaves.kernel_name, leaves.tree, leaves.members = parameters.kernel_name, tree, members
    leaves.paths, leaves.containers = walk.paths, walk.containers
    return leaves, walk.values


def is_compound(value: object) -> bool:
    """Return whether a value that is passed at run time is more than its own leaf."""
    return isinstance(value, tuple | list | Partitioned) or _is_record(value)


def _is_record(value: object) -> bool:
    return is_frozen_dataclass(value) and not any(hasattr(value, n) for n in ("__dlpack__", "__cuda_array_interface__"))


@functools.lru_cache(maxsize=64)
def _members(name: str, element: DeclaredArray, count: int) -> tuple[Parameter, ...]:
    return tuple(Parameter(f"{name}[{position}]", annotation=element) for position in range(count))


class _Walk:
    def __init__(self, kernel_name: str) -> None:
        self._kernel_name = kernel_name
        self.found: list[Parameter] = []
        self.values: list[Any] = []
        self.paths: list[str] = []
        self.containers: list[tuple[str, type]] = []
        self.lists: list[int] = []

    def visit(self, parameter: Parameter, value: Any, path: str, depth: int) -> Node:
        annotation = parameter.annotation
        if depth > _DEEPEST + 1:
            raise self._error(parameter, f"is nested more than {_DEEPEST} deep")
        if isinstance(annotation, Specialized):
            return self._of_triton(parameter, annotation, value, path, depth)
        if parameter.is_constant or not is_compound(value):
            return self._leaf(parameter, value, path)
        self.containers.append((path, type(value)))
        if isinstance(value, Partitioned):
            return self._leaf(dataclasses.replace(parameter, partition=value.tile_shape), value.array, f"{path}.array")
        if isinstance(value, list) and isinstance(annotation, ListAnnotation | None):
            if not value:
                raise self._error(parameter, "is an empty list, which has no dtype or rank", "pass one array at least")
            self.lists.append(len(self.found))
            return self._leaf(parameter, value, path)
        if isinstance(value, tuple) and isinstance(annotation, DeclaredTuple | None):
            return self._tuple(parameter, value, path, depth)
        if annotation is not None:
            return self._leaf(parameter, value, path)  # its annotation refuses it
        kind: type = type(value)
        declared = fields_of(kind)
        items = [
            self.visit(
                dataclasses.replace(field, name=f"{parameter.name}.{name}"),
                getattr(value, name),
                f"{path}.{name}",
                depth + 1,
            )
            for name, field in declared.items()
        ]
        return Group(kind, tuple(items), tuple(declared), tuple(extra_attributes(value)))

    def _of_triton(self, parameter: Parameter, annotation: Specialized, value: Any, path: str, depth: int) -> Node:
        if triton_values.is_constant(value):
            return self._leaf(dataclasses.replace(parameter, annotation=ConstantAnnotation()), value, path)
        if isinstance(value, tuple | list):
            self.containers.append((path, type(value)))
            return self._tuple(parameter, value, path, depth)
        if triton_values.is_reinterpreted(value):
            self.containers.append((path, type(value)))
            if (pointee := triton_values.dtype_of(value.dtype)) is None:
                raise self._error(parameter, f"is reinterpreted as {value.dtype}, which kt lacks")
            retyped = dataclasses.replace(annotation, pointee=pointee)
            return self._leaf(dataclasses.replace(parameter, annotation=retyped), value.base, f"{path}.base")
        if not triton_values.is_descriptor(value):
            return self._leaf(parameter, value, path)
        self.containers.append((path, type(value)))
        items = []
        for name in HostDescriptor._fields:
            item, place = getattr(value, name), f"{path}.{name}"
            if name == "block_shape":  # a list, which a config's hook may change
                item, place = tuple(item), f"tuple({place})"
            declared = ConstantAnnotation() if name in ("block_shape", "padding") else Specialized()
            items.append(self.visit(Parameter(f"{parameter.name}.{name}", annotation=declared), item, place, depth + 1))
        return Group(HostDescriptor, tuple(items), HostDescriptor._fields)

    def _tuple(self, parameter: Parameter, value: Sequence[Any], path: str, depth: int) -> Group:
        kind: type = type(value)
        named = fields_of(kind) if hasattr(value, "_fields") else {}
        declared: Sequence[Parameter] = list(named.values()) or [Parameter("")] * len(value)
        if isinstance(annotation := parameter.annotation, Specialized):
            declared = [parameter] * len(value)
        elif isinstance(annotation, DeclaredTuple):
            declared = annotation.items * len(value) if annotation.repeats else annotation.items
            if len(declared) != len(value):
                raise self._error(parameter, f"has {len(value)} items, but its annotation says {len(declared)}")
        suffixes = [f".{name}" for name in named] or [f"[{position}]" for position in range(len(value))]
        items = [
            self.visit(dataclasses.replace(item, name=parameter.name + suffix), value[i], f"{path}[{i}]", depth + 1)
            for i, (item, suffix) in enumerate(zip(declared, suffixes, strict=True))
        ]
        return Group(kind if named else tuple, tuple(items), tuple(named))

    def add_members(self, index: int) -> range:
        parameter, start = self.found[index], len(self.found)
        element = parameter.annotation.element if isinstance(parameter.annotation, ListAnnotation) else None
        arrays = tuple(self.values[index])
        self.found += _members(parameter.name, element or DeclaredArray(), len(arrays))
        self.values += arrays
        return range(start, len(self.found))

    def _leaf(self, parameter: Parameter, value: object, path: str) -> int:
        self.found.append(parameter)
        self.values.append(value)
        self.paths.append(path)
        return len(self.found) - 1

    def _error(self, parameter: Parameter, problem: str, help: str | None = None) -> LaunchError:
        return LaunchError(f"argument `{parameter.name}` of `{self._kernel_name}` {problem}", help=help)
