"""What an exported kernel may assume of each argument."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kt._arguments.parameters import is_frozen_dataclass
from kt._arguments.specialize import constant_key
from kt._core.dtypes import DType, as_dtype, int32, int64
from kt._core.errors import HintError, TileUnsupportedFeatureError

ConstantValue = bool | int | float | str | None | enum.Enum | DType


def _dtype(value: object) -> DType:
    if (dtype := as_dtype(value)) is None:
        raise HintError(f"a constraint needs a dtype, but got {value!r}")
    return dtype


def _groups(names: Sequence[str]) -> tuple[str, ...]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise HintError(f"alias_groups must be a sequence of strings, but is {names!r}")
    return tuple(sorted(set(names)))


@dataclass(frozen=True)
class ScalarConstraint:
    """A run-time scalar."""

    dtype: DType

    def __post_init__(self) -> None:
        vars(self).update(dtype=_dtype(self.dtype))


@dataclass(frozen=True, init=False)
class ArrayConstraint:
    """An array. Strides are in elements, and `base_addr_divisible_by` is in bytes.

    Two arguments may overlap only if they share one of `alias_groups`. One number stands for the same on every axis.
    """

    dtype: DType
    ndim: int
    index_dtype: DType
    stride_lower_bound_incl: tuple[int | None, ...]
    alias_groups: tuple[str, ...]
    may_alias_internally: bool
    stride_constant: tuple[int | None, ...]
    shape_constant: tuple[int | None, ...]
    stride_divisible_by: tuple[int, ...]
    shape_divisible_by: tuple[int, ...]
    base_addr_divisible_by: int

    def __init__(
        self,
        dtype: Any,
        ndim: int,
        *,
        index_dtype: Any,
        stride_lower_bound_incl: Sequence[int | None] | int | None,
        alias_groups: Sequence[str],
        may_alias_internally: bool,
        stride_constant: Sequence[int | None] | None = None,
        shape_constant: Sequence[int | None] | None = None,
        stride_divisible_by: Sequence[int] | int = 1,
        shape_divisible_by: Sequence[int] | int = 1,
        base_addr_divisible_by: int = 1,
    ) -> None:
        if type(ndim) is not int or ndim < 0:
            raise HintError(f"ndim must be a non-negative integer, but is {ndim!r}")
        if _dtype(index_dtype) not in (int32, int64):
            raise HintError(f"index_dtype must be int32 or int64, but is {index_dtype!r}")

        def per_axis(name: str, given: Any) -> list[Any]:
            values = list(given) if isinstance(given, Sequence) else [given] * ndim
            if len(values) != ndim or not all(value is None or type(value) is int for value in values):
                raise HintError(f"{name} must have an integer for each of {ndim} axes, but is {given!r}")
            return values

        strides, shape = per_axis("stride_constant", stride_constant), per_axis("shape_constant", shape_constant)
        bounds = per_axis("stride_lower_bound_incl", stride_lower_bound_incl)
        stride_factors = per_axis("stride_divisible_by", stride_divisible_by)
        shape_factors = per_axis("shape_divisible_by", shape_divisible_by)
        if not all(type(n) is int and n > 0 for n in (*stride_factors, *shape_factors, base_addr_divisible_by)):
            raise HintError("whatever an array is said to be divisible by must be a positive integer")
        # A constant says all that a bound or a factor could, so those are checked and dropped.
        for axis in range(ndim):
            for what, constants, factors in (("stride", strides, stride_factors), ("extent", shape, shape_factors)):
                if constants[axis] is not None:
                    if constants[axis] % factors[axis]:
                        raise HintError(
                            f"the {what} of axis {axis} is {constants[axis]}, not a multiple of {factors[axis]}"
                        )
                    factors[axis] = 1
            if strides[axis] is not None:
                if bounds[axis] is not None and strides[axis] < bounds[axis]:
                    raise HintError(f"the stride of axis {axis} is {strides[axis]}, below its bound of {bounds[axis]}")
                bounds[axis] = None
        vars(self).update(
            dtype=_dtype(dtype),
            ndim=ndim,
            index_dtype=_dtype(index_dtype),
            stride_lower_bound_incl=tuple(bounds),
            alias_groups=_groups(alias_groups),
            may_alias_internally=bool(may_alias_internally),
            stride_constant=tuple(strides),
            shape_constant=tuple(shape),
            stride_divisible_by=tuple(stride_factors),
            shape_divisible_by=tuple(shape_factors),
            base_addr_divisible_by=base_addr_divisible_by,
        )


class MulticastArrayConstraint:
    """An array that several GPUs share. Out of kt's scope: making one raises an error."""

    def __init__(self, array: ArrayConstraint) -> None:
        raise TileUnsupportedFeatureError(
            "`MulticastArrayConstraint` needs multicast memory, which is out of kt's scope"
        )


@dataclass(frozen=True, init=False)
class ListConstraint:
    """A list of arrays. `alias_groups` is about the list's own table, and the element's is about its arrays."""

    element: ArrayConstraint
    alias_groups: tuple[str, ...]
    elements_may_alias: bool

    def __init__(self, element: ArrayConstraint, *, alias_groups: Sequence[str], elements_may_alias: bool) -> None:
        if not isinstance(element, ArrayConstraint):
            raise HintError(f"a list holds arrays, but its element is {element!r}")
        vars(self).update(element=element, alias_groups=_groups(alias_groups), elements_may_alias=elements_may_alias)


@dataclass(frozen=True, init=False)
class TupleConstraint:
    """A tuple, with a constraint for each item."""

    items: tuple[ParameterConstraint, ...]

    def __init__(self, items: Sequence[Any]) -> None:
        vars(self).update(items=tuple(map(as_constraint, items)))


@dataclass(frozen=True, init=False)
class DataclassConstraint:
    """A frozen dataclass, with a constraint for each field in order."""

    cls: type
    fields: tuple[ParameterConstraint, ...]

    def __init__(self, cls: type, fields: Sequence[Any]) -> None:
        if len(fields) != len(names := _field_names(cls)):
            raise HintError(f"`{cls.__name__}` has {len(names)} fields, but got {len(fields)} constraints")
        vars(self).update(cls=cls, fields=tuple(map(as_constraint, fields)))

    @staticmethod
    def create(cls: type, /, **fields: Any) -> DataclassConstraint:
        """Give the constraints by their fields' names."""
        if sorted(fields) != sorted(names := _field_names(cls)):
            raise HintError(f"the fields of `{cls.__name__}` are {', '.join(names)}, but got {', '.join(fields)}")
        return DataclassConstraint(cls, [fields[name] for name in names])


def _field_names(kind: type) -> list[str]:
    if not getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        raise HintError(f"{kind!r} is not a frozen dataclass")
    return [field.name for field in dataclasses.fields(kind)]


@dataclass(frozen=True, eq=False)
class ConstantConstraint:
    """A value that is compiled in, whether or not the parameter is annotated as a `Constant`."""

    value: ConstantValue

    def __post_init__(self) -> None:
        if not isinstance(self.value, ConstantValue):
            raise HintError(f"{self.value!r} is neither a constraint nor a number, string, None, enum or dtype")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstantConstraint) and constant_key(self.value) == constant_key(other.value)

    def __hash__(self) -> int:
        return hash(constant_key(self.value))


ParameterConstraint = (
    ScalarConstraint
    | ArrayConstraint
    | MulticastArrayConstraint
    | ListConstraint
    | TupleConstraint
    | DataclassConstraint
    | ConstantConstraint
)


def as_constraint(value: Any) -> ParameterConstraint:
    """Expand the shorthands: a tuple, a frozen dataclass or a constant stands for the constraint on one."""
    if isinstance(value, ParameterConstraint):
        return value
    if isinstance(value, tuple):
        return TupleConstraint(value)
    if is_frozen_dataclass(value):
        return DataclassConstraint(type(value), [getattr(value, name) for name in _field_names(type(value))])
    return ConstantConstraint(value)


def walk(constraints: Sequence[ParameterConstraint]) -> Iterator[ParameterConstraint]:
    """Yield each constraint, and after it those inside it."""
    for constraint in constraints:
        yield constraint
        if isinstance(constraint, TupleConstraint):
            yield from walk(constraint.items)
        elif isinstance(constraint, DataclassConstraint):
            yield from walk(constraint.fields)
        elif isinstance(constraint, ListConstraint):
            yield constraint.element
