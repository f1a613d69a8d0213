"""Check a call's arguments against the annotations, and reduce them to the facts that a variant is compiled for."""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
import numbers
import struct
from collections.abc import Collection, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar

from kt._arguments.annotations import Access, DeclaredArray, DeclaredScalar, DeclaredTuple, ListAnnotation, Specialized
from kt._arguments.flatten import Leaves, flatten
from kt._arguments.parameters import MISSING, Parameters, is_frozen_dataclass
from kt._arguments.partitions import Partitioned
from kt._core import triton_values
from kt._core.abi import (
    ArgumentSpec,
    ArraySpec,
    ConstantSpec,
    ListSpec,
    ScalarSpec,
    Signature,
    extra_attributes,
)
from kt._core.contents import is_tensor
from kt._core.dtypes import DType, Kind, StructDType, as_dtype, bool_, float32, int32, int64, tfloat32, uint64
from kt._core.errors import LaunchError
from kt.runtime.array_view import ANY_GPU, HOST, INT32_MAX, ArrayView, BadArray, Geometry
from kt.runtime.arrays import recognize
from kt.runtime.launch import param_buffer

MAX_FACTOR = 16

_UNDECLARED = DeclaredArray()
_EXAMPLE_EXTENT = 1024  # any multiple of 16 gives the same variant
_KINDS: dict[type, str] = {DeclaredScalar: "a scalar", DeclaredTuple: "a tuple", ListAnnotation: "a list"}
_ARRAY_HELP = "pass a NumPy, PyTorch, CuPy or JAX array, or any object with DLPack or __cuda_array_interface__"


def constant_key(value: Any) -> object:
    """Return a key that tells apart 1, 1.0 and True, and 0.0 and -0.0, but not one NaN from itself."""
    kind = type(value)
    if kind is int or kind is str:
        return value
    if _numpy_scalar_dtype(value):
        return constant_key(value.item())
    if isinstance(value, float | complex):
        return kind, struct.pack("2d", value.real, value.imag)
    if isinstance(value, tuple):
        return kind, *map(constant_key, value)
    if kind is bool or value is None:
        return kind, value
    if is_frozen_dataclass(value):
        extras = ((name, _extra_key(extra)) for name, extra in extra_attributes(value).items())
        return kind, *(constant_key(getattr(value, field.name)) for field in dataclasses.fields(value)), *extras
    return constant_key(triton_values.unwrapped(value)) if triton_values.is_constant(value) else (kind, value)


def _extra_key(value: Any) -> object:
    """An object is known by its address, which the variant's signature keeps from being used again."""
    if isinstance(value, tuple):
        return type(value), *map(_extra_key, value)
    is_plain = isinstance(value, int | float | complex | str) or _numpy_scalar_dtype(value)
    return constant_key(value) if is_plain else (id, id(value))


def signature_key(signature: Signature) -> object:
    specs = (constant_key(spec.value) if isinstance(spec, ConstantSpec) else spec for spec in signature.arguments)
    return signature.disjoint, signature.tree, *specs


def _numpy_scalar_dtype(value: object) -> DType | None:
    return as_dtype(type(value)) if hasattr(value, "dtype") else None


def _constant(value: Any) -> Any:
    """Return a constant in the form that the front end takes. Raises TypeError with the part that cannot be one."""
    value = triton_values.unwrapped(value)
    if _numpy_scalar_dtype(value):
        return value.item()
    if value is None or isinstance(
        value, bool | int | float | complex | str | enum.Enum | FunctionType | BuiltinFunctionType
    ):
        return value
    if isinstance(value, tuple):
        items = map(_constant, value)
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if is_frozen_dataclass(value):
        for field in dataclasses.fields(value):
            _constant(getattr(value, field.name))
        return value
    if dtype := triton_values.dtype_of(value):
        return dtype
    raise TypeError(type(value).__name__)


def integer_dtype(value: int) -> DType:
    """Return the dtype that Triton gives an integer argument."""
    return int32 if -(2**31) <= value < 2**31 else int64 if value < 2**63 else uint64


def factor_of(value: int) -> int:
    """Return the factor that a variant knows a `Specialized` integer to have. Eight 16-bit elements make a vector."""
    return next(factor for factor in (MAX_FACTOR, MAX_FACTOR // 2, 1) if value % factor == 0)


def view_of(parameters: Parameters, index: int, argument: Any, stream: int = 0) -> ArrayView | None:
    """Read an argument if it is an array that is passed at run time."""
    if parameters[index].is_constant:
        return None
    try:
        view = recognize.view(argument, stream)
    except BadArray as error:
        raise parameters.error(index, str(error), error.help) from error.__cause__
    if view and view.geometry.device == HOST and parameters[index].takes_pointers and is_tensor(argument):
        if view.geometry.is_empty or argument.is_pinned():  # as in Triton, any GPU may be given its address
            return view._replace(geometry=view.geometry._replace(device=ANY_GPU))
    return view


def is_seen_flat(declared: DeclaredArray, ranks: Collection[int]) -> bool:
    """A list's arrays are flat to the kernel if their ranks differ, or are declared to be 1."""
    return len(ranks) > 1 if declared.extents is None else len(declared.extents) == 1


def is_mostly(aligned_size: int, size: int) -> bool:
    """A layout for vectors is slow where it must fall back on single elements, so it pays only if most have them."""
    return 2 * aligned_size >= size


def item_traits(array: Geometry, declared: DeclaredArray) -> object:
    """Return all that a list's variant and its refusals take from one array, beyond its `spec` and `is_mostly`."""
    shape, indexing = array.shape, declared.indexing
    return (
        tuple([extent for extent, named in zip(shape, declared.extents or (), strict=False) if named is not None]),
        tuple([shape[axis] for axis in indexing.static_shape_dims if -len(shape) <= axis < len(shape)]),
        tuple([array.strides[axis] for axis in indexing.static_stride_dims if -len(shape) <= axis < len(shape)]),
        max(shape, default=0) > INT32_MAX,
        array.is_empty,
        array.device,
        array.read_only,
        array.library,
    )


def with_flat_lists(leaves: Leaves, views: Mapping[int, ArrayView | None]) -> dict[int, ArrayView]:
    """Return the arrays as the kernel sees them."""
    found = {index: view for index, view in sorted(views.items()) if view is not None}
    for index, members in leaves.members.items():
        ranks = {len(found[member].geometry.shape) for member in members if member in found}
        declared = leaves.items_of(index) or _UNDECLARED
        if not is_seen_flat(declared, ranks):
            continue
        reason = "its list is declared to have rank 1" if declared.extents else "its list has several ranks"
        for member in filter(found.__contains__, members):
            array = found[member].geometry
            if len(array.shape) == 1:
                continue
            if (flat := array.flattened()) is None:
                problem = (
                    f"must be seen as flat, since {reason}, but has shape {array.shape} and strides {array.strides}"
                )
                raise leaves.error(
                    member, problem, "pass a contiguous copy, or permute its axes into their order in memory"
                )
            found[member] = found[member]._replace(geometry=flat)
    return found


def views_of(leaves: Leaves, arguments: Sequence[Any]) -> dict[int, ArrayView]:
    """Read the arrays of a call that is not to be launched."""
    return with_flat_lists(leaves, {index: view_of(leaves, index, value) for index, value in enumerate(arguments)})


def geometries_of(views: Mapping[int, ArrayView], count: int) -> list[Geometry | None]:
    return [views[index].geometry if index in views else None for index in range(count)]


def inspect_call(parameters: Parameters, given: Sequence[Any]) -> tuple[Signature, list[Geometry]]:
    """Return the signature and the arrays of a call that is not to be launched."""
    leaves, arguments = flatten(parameters, given)
    geometries = geometries_of(views_of(leaves, arguments), len(arguments))
    return signature_of(leaves, arguments, geometries), [array for array in geometries if array]


def signature_of(leaves: Leaves, arguments: Sequence[Any], geometries: Sequence[Geometry | None]) -> Signature:
    """Return the variant for a call whose arrays are apart, or raise the error that names the argument at fault."""
    checker, count = _Checker(leaves), leaves.in_signature
    # Arrays come first, as they settle the variables that a scalar's annotation may use.
    found = {index: checker.array(index, array) for index, array in enumerate(geometries) if array is not None}
    specs: dict[int, ArgumentSpec] = dict(found)
    for index, value in enumerate(arguments):
        if index not in found and index not in leaves.members:
            specs[index] = checker.other(index, value)
    for index, members in leaves.members.items():
        sizes = {member: math.prod(array.shape) for member in members if (array := geometries[member])}
        specs[index] = checker.list_of({member: found[member] for member in members}, sizes)
    return Signature(tuple(specs[index] for index in range(count)), True, leaves.tree, tuple(leaves.names[:count]))


def check_scalars(parameters: Parameters, dtypes: Mapping[int, DType], arguments: Sequence[Any]) -> None:
    """Refuse a number that is out of the range of the dtype that it is passed as."""
    for index, dtype in dtypes.items():
        if not param_buffer.fits(arguments[index], dtype):
            wider = f"{'tl' if parameters[index].takes_pointers else 'kt'}.{'float64' if dtype.is_float else 'int64'}"
            help = f"annotate the parameter as {wider}" if dtype.bitwidth < 64 else None
            raise parameters.error(index, f"is {arguments[index]}, which overflows {dtype}", help)


@functools.lru_cache(maxsize=4096)  # a list that has one new shape has many old ones
def _declared_spec(
    array: Geometry,
    access: Access,
    extents: tuple[int | str | None, ...],
    strides: tuple[int | None, ...],
    index64: bool,
    partition: tuple[int, ...] | None,
) -> ArraySpec:
    spec = array.spec()
    return dataclasses.replace(
        spec,
        wide=spec.wide or index64,
        read_only=access is Access.READ,
        extents=extents,
        strides=strides,
        index64=index64,
        partition=partition,
        per_thread=access is Access.PER_THREAD,
    )


class _Checker:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._settled: dict[TypeVar, tuple[DType | int, str]] = {}  # each variable's value, and where it came from
        self._names: dict[TypeVar, str] = {}

    def _name(self, variable: TypeVar) -> str:
        """The compiler knows a variable by its name, so two that modules of their own have named alike must differ."""
        if variable not in self._names:
            name = variable.__name__
            while name in self._names.values():
                name += "_2"
            self._names[variable] = name
        return self._names[variable]

    def _agree(self, index: int, expected: DType | int | TypeVar | None, given: DType | int, what: str) -> None:
        reason = "its annotation says"
        if isinstance(expected, TypeVar):
            variable = expected
            expected, source = self._settled.setdefault(variable, (given, self._parameters[index].name))
            reason = f"`{source}` has set {variable.__name__} to"
        if expected is not None and expected != given:
            raise self._parameters.error(index, f"has {what}, but {reason} {expected}")

    def array(self, index: int, array: Geometry) -> ArraySpec:
        annotation = self._parameters[index].annotation or _UNDECLARED
        if isinstance(annotation, Specialized):
            if not annotation.dtype:
                aligned = annotation.on_alignment and not array.misalignment
                return ArraySpec(annotation.pointee or array.dtype, 1, 0, aligned, aligned, is_pointer=True)
            annotation = DeclaredScalar(annotation.dtype)
        if not isinstance(annotation, DeclaredArray):
            help = "pass a number, such as its .item()" if isinstance(annotation, DeclaredScalar) else None
            problem = f"is an array, but its annotation says that it is {_KINDS[type(annotation)]}"
            raise self._parameters.error(index, problem, help)
        if annotation.dtype is tfloat32 and array.dtype is float32:
            array = array._replace(dtype=tfloat32)  # no library has a dtype of its own for it
        if isinstance(annotation.dtype, StructDType) and annotation.dtype.anonymous is array.dtype:
            array = array._replace(dtype=annotation.dtype)
        self._agree(index, annotation.dtype, array.dtype, f"dtype {array.dtype}")
        extents = annotation.extents or (None,) * len(array.shape)
        self._agree(index, len(extents), len(array.shape), f"shape {array.shape} and so rank {len(array.shape)}")
        for axis, (expected, extent) in enumerate(zip(extents, array.shape, strict=True)):
            if expected is not None:
                self._agree(index, expected, extent, f"extent {extent} on axis {axis}")
        indexing = annotation.indexing
        index64 = indexing.index_dtype is int64
        if not index64 and max(array.shape, default=0) > INT32_MAX:
            problem = f"has shape {array.shape}, but an extent can be {INT32_MAX} at most"
            help = "annotate it as kt.IndexedWithInt64, or reshape it so that every axis is shorter"
            raise self._parameters.error(index, problem, help)
        names = [self._name(extent) if isinstance(extent, TypeVar) else extent for extent in extents]
        for axis in self._axes(index, indexing.static_shape_dims, array):
            names[axis] = array.shape[axis]
        static = self._axes(index, indexing.static_stride_dims, array)
        strides = tuple(step if axis in static else None for axis, step in enumerate(array.strides) if static)
        partition = self._partition(index, annotation.access, array)
        return _declared_spec(array, annotation.access, tuple(names), strides, index64, partition)

    def _axes(self, index: int, listed: Sequence[int], array: Geometry) -> set[int]:
        rank = len(array.shape)
        for axis in listed:
            if not -rank <= axis < rank:
                raise self._parameters.error(index, f"has rank {rank}, but its annotation makes axis {axis} static")
        return {axis % rank for axis in listed}

    def _partition(self, index: int, access: Access, array: Geometry) -> tuple[int, ...] | None:
        leaf, error = self._parameters[index], self._parameters.error
        if leaf.partition is None:
            if access is Access.PER_BLOCK:
                raise error(index, "is a Partition, but got a whole array", "pass kt.partition(array, tile_shape)")
        elif leaf.annotation is not None and access is not Access.PER_BLOCK:
            problem = f"came through kt.partition, but its annotation says kt.{access.value}"
            raise error(index, problem, "annotate it as kt.Partition")
        elif len(leaf.partition) != len(array.shape):
            problem = f"has shape {array.shape}, but is cut into pieces of shape {leaf.partition}"
            raise error(index, problem, "give an extent for each axis")
        return leaf.partition

    def list_of(self, members: Mapping[int, ArraySpec], sizes: Mapping[int, int]) -> ListSpec:
        """Return what is true of every array of a list. Nothing touches the empty ones, so any layout suits them."""
        lead, first = next(iter(members.items()))
        specs = [spec for index, spec in members.items() if sizes[index]] or [first]
        for index, spec in members.items():
            for what in ("dtype", "rank", "extents", "strides"):
                if (own := getattr(spec, what)) != (expected := getattr(first, what)):
                    problem = f"has {what} {own}, but `{self._parameters[lead].name}` has {expected}"
                    raise self._parameters.error(index, problem, "arrays that differ can be passed as a tuple")
        alike = all(spec.unit_axis == specs[0].unit_axis for spec in specs)
        aligned = alike and all(spec.aligned for spec in specs)
        axis = specs[0].unit_axis if alike else None
        aligned_size = sum(sizes[index] for index, spec in members.items() if spec.aligned)
        element = dataclasses.replace(
            first,
            unit_axis=axis,
            aligned=aligned,
            often_aligned=axis is not None and is_mostly(aligned_size, sum(sizes.values())) and not aligned,
            whole_vectors=alike and all(spec.whole_vectors for spec in specs),
            wide=any(spec.wide for spec in members.values()),
            tensor_map=alike and all(spec.tensor_map for spec in specs),
        )
        return ListSpec(element)

    def other(self, index: int, value: Any) -> ArgumentSpec:
        parameter, error = self._parameters[index], self._parameters.error
        annotation = parameter.annotation
        if parameter.is_constant:
            try:
                return ConstantSpec(_constant(value))
            except TypeError as part:
                help = "pass a number, string, None, enum, dtype or function, or a tuple or frozen dataclass of them"
                raise error(index, f"is a Constant, which cannot hold a value of type {part}", help) from None
        if isinstance(annotation, Specialized):
            return self._specialized(index, annotation, value)
        if value is None and not parameter.partition:
            if annotation is None or parameter.optional:
                return ConstantSpec(None)
            raise error(index, "is None, but is not optional", "add `| None` to its annotation")
        if isinstance(annotation, DeclaredArray) or parameter.partition:
            raise error(index, f"must be an array, but has type {type(value).__name__}", _ARRAY_HELP)
        if isinstance(annotation, DeclaredTuple | ListAnnotation):
            raise error(index, f"must be {_KINDS[type(annotation)]}, but has type {type(value).__name__}")

        own = _numpy_scalar_dtype(value)
        given = own or next((as_dtype(kind) for kind in (bool, int, float, complex) if isinstance(value, kind)), None)
        if given is None:
            if dataclasses.is_dataclass(value) and not is_frozen_dataclass(value):
                raise error(index, "is a dataclass that is not frozen", "declare it with @dataclass(frozen=True)")
            help = f"{_ARRAY_HELP}; or annotate the parameter as kt.Constant to compile the value in"
            raise error(index, f"has type {type(value).__name__}, which is neither an array nor a number", help)
        if isinstance(annotation, DeclaredScalar):
            declared = annotation.dtype
            dtype = self._settled.get(declared, (None,))[0] if isinstance(declared, TypeVar) else declared
            if isinstance(dtype, DType):
                # NumPy's bool is not an integer, as Python's is.
                is_flag = dtype.is_bool and given.is_integer and value in (0, 1)
                if (given.kind > dtype.kind and not is_flag) or (own is bool_ and dtype.is_integer):
                    raise error(
                        index, f"is {value!r}, but its annotation says {dtype}", "convert it, or the annotation"
                    )
                return ScalarSpec(dtype, annotation.is_unsized)
        return ScalarSpec(given, is_unsized=own is None and not given.is_complex)

    def _specialized(self, index: int, annotation: Specialized, value: Any) -> ArgumentSpec:
        error, dtype = self._parameters.error, annotation.dtype
        if value is None:
            return ConstantSpec(None)
        if annotation.pointee or not isinstance(value, numbers.Real):
            wanted = "a tensor" if annotation.pointee else "a tensor, a number, None or a tuple of them"
            help = "to compile the value in, annotate the parameter as tl.constexpr"
            raise error(index, f"has type {type(value).__name__}, but must be {wanted}", help)
        if not isinstance(value, numbers.Integral):
            if dtype and not dtype.is_float:
                raise error(index, f"is {value!r}, but its annotation says {dtype}", "convert it, or the annotation")
            return ScalarSpec(dtype or float32)
        if isinstance(value, bool) or (dtype and not dtype.is_integer):
            return ScalarSpec(dtype or bool_)
        dtype = dtype or _numpy_scalar_dtype(value)
        if value == 1 and annotation.on_value and not dtype:
            return ConstantSpec(1)
        number = int(value)
        factor = factor_of(number) if annotation.on_alignment else 1
        is_size = annotation.on_value and 0 <= number <= INT32_MAX
        return ScalarSpec(dtype or integer_dtype(number), factor=factor, is_size=is_size)


def example_arguments(parameters: Parameters, given: Mapping[str, object]) -> dict[str, object]:
    """Complete a set of arguments for `emit` from the annotations and the defaults."""
    for name in given:
        if name not in parameters.names:
            parameters.refuse((), (), {name: None})
    settled: dict[object, Any] = {}
    for index, parameter in enumerate(parameters):
        example = given.get(parameter.name)
        view = view_of(parameters, index, example.array if isinstance(example, Partitioned) else example)
        if view and isinstance(parameter.annotation, DeclaredArray):
            declared = (parameter.annotation.dtype, *(parameter.annotation.extents or ()))
            for variable, value in zip(declared, (view.geometry.dtype, *view.geometry.shape), strict=False):
                if isinstance(variable, TypeVar):
                    settled.setdefault(variable, value)

    examples, wanted = {}, []
    for parameter in parameters:
        annotation = parameter.annotation
        value = given.get(parameter.name, parameter.default)
        dtype = getattr(annotation, "dtype", None)
        dtype = settled.get(dtype, dtype)
        if value is not MISSING:
            examples[parameter.name] = value
        elif isinstance(annotation, DeclaredArray) and annotation.access is Access.PER_BLOCK:
            wanted.append((parameter.name, _example_array(annotation, dtype, partitioned=True)))
        elif isinstance(annotation, DeclaredArray) and isinstance(dtype, DType) and annotation.extents is not None:
            shape = [n if isinstance(n, int) else settled.get(n, _EXAMPLE_EXTENT) for n in annotation.extents]
            examples[parameter.name] = recognize.ArrayLike(dtype, shape)
        elif isinstance(annotation, Specialized) and annotation.pointee:
            examples[parameter.name] = recognize.ArrayLike(annotation.pointee, _EXAMPLE_EXTENT)
        elif isinstance(annotation, DeclaredScalar) or (parameter.takes_pointers and dtype):
            kind = dtype.kind if isinstance(dtype, DType) else Kind.INTEGER
            examples[parameter.name] = {Kind.BOOL: True, Kind.INTEGER: 1}.get(kind, 1.0)
        else:
            array = _example_array(annotation, dtype, partitioned=False)
            wanted.append((parameter.name, "128" if parameter.is_constant else array))
    if wanted:
        help = "give examples, as in " + " ".join(f"--arg '{name}={example}'" for name, example in wanted)
        if any(parameter.takes_pointers for parameter in parameters):  # of which any could be a pointer or a number
            help = "give an example of each: a pointer as in --arg 'x=float32[1024]', and a number as in --arg n=1024"
        names = ", ".join(f"`{name}`" for name, _ in wanted)
        raise LaunchError(f"the annotations of `{parameters.kernel_name}` do not settle {names}", help=help)
    return examples


def _example_array(annotation: object, dtype: object, *, partitioned: bool) -> str:
    rank = len(getattr(annotation, "extents", None) or (None,))
    array = f"{dtype if isinstance(dtype, DType) else 'float32'}[{','.join([str(_EXAMPLE_EXTENT)] * rank)}]"
    return f"{array}/[{','.join(['64'] * rank)}]" if partitioned else array
