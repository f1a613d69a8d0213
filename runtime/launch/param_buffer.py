"""The bytes of one launch, laid out so that a single `struct.pack_into` fills in all that changes.

| Part | Holds | Written |
|---|---|---|
| `CUlaunchConfig` | grid, block, shared memory, stream, and how many of the attributes to use | at each launch |
| parameters | each of the C++ kernel's, aligned | at each launch |
| `void*` table | the address of each parameter | once |
"""

from __future__ import annotations

import cmath
import ctypes
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kt._core.abi import (
    MAX_PITCH_BYTES,
    MAX_TICKETS,
    VECTOR_BYTES,
    WINDOW_STEPS,
    ArrayParameter,
    ArraySpec,
    GridParameter,
    ListParameter,
    ListSpec,
    MemoryMapParameter,
    PointerParameter,
    Program,
    ReportParameter,
    ScalarParameter,
    Signature,
    TensorMapParameter,
)
from kt._core.dtypes import DType
from kt._core.errors import LaunchError
from kt.runtime.array_view import Geometry
from kt.runtime.cuda.driver import TENSOR_MAP_BYTES, TensorMapGeometry

Grid = tuple[int, int, int]

GRID_LIMITS = (2**31 - 1, 65535, 65535)
DERIVED: Any = object()  # in place of a grid that the arguments are to settle
_PACKING_ERRORS = (struct.error, OverflowError)

# grid[3], {block[3], shared bytes}, stream, address of the attributes, number of attributes
_CONFIG = struct.Struct("<3I16s4xQQI4x")
_BLOCK = struct.Struct("<4I")
_BOUNDS = struct.Struct("<2q")  # a pointer's position and size
_ATTRIBUTE = struct.Struct("<I4x3I52x")  # a CUlaunchAttribute
_COOPERATIVE = 2  # CU_LAUNCH_ATTRIBUTE_COOPERATIVE
_CLUSTER_DIMENSION = 4  # CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
_DEPENDENT_LAUNCH = 6  # CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
_SCALAR_FORMATS = {
    **{"float16": "e", "float32": "f", "tfloat32": "f", "float64": "d"},
    **{
        "int8": "b",
        "int16": "h",
        "int32": "i",
        "int64": "q",
        "uint8": "B",
        "uint16": "H",
        "uint32": "I",
        "uint64": "Q",
    },
}


class GridRule(NamedTuple):
    """The grids that a kernel may be launched on."""

    limits: Grid
    multiple: int  # of x
    exact: Grid | None  # the only one, if its arguments settle it


def normalize_grid(grid: Any) -> Grid:
    """Return an integer or a sequence of up to three as (x, y, z)."""
    try:
        extents = [operator.index(extent) for extent in (grid if isinstance(grid, tuple | list) else (grid,))]
    except TypeError:
        raise LaunchError(
            f"the grid is {grid!r}, but must be an integer or a tuple of them", help="kt.cdiv(n, tile) rounds up"
        ) from None
    if len(extents) > 3:
        raise LaunchError(f"the grid {grid!r} has {len(extents)} axes, but can have 3 at most")
    x, y, z = extents + [1] * (3 - len(extents))
    for axis, (extent, limit) in enumerate(zip((x, y, z), GRID_LIMITS, strict=True)):
        if not 0 <= extent <= limit:
            raise LaunchError(
                f"axis {axis} of the grid is {extent}, but must be from 0 to {limit}",
                help="put the longest extent on axis 0" if axis and extent > 0 else None,
            )
    return x, y, z


def launched_grid(x: int, y: int, z: int, parameter: GridParameter, multiprocessors: int) -> Grid:
    """Return the CTAs that do a grid's work. Persistent workers are an even number, so that they can pair up."""
    if not parameter.is_persistent:
        blocks = parameter.blocks_per_cta
        width = min(blocks, 1 << (x - 1).bit_length()) if parameter.packs_y else blocks
        return -(-x * parameter.ctas_per_block // width), -(-y * width // blocks), z
    workers = multiprocessors // 2 * 2 or 2
    return (workers, 1, 1) if workers < x * y * z <= MAX_TICKETS else (x, y, z)


def scalar_format(dtype: DType) -> tuple[str, Callable[[Any], object] | None]:
    """Return a scalar's `struct` format, and the conversion that comes first if `struct` alone would not do."""
    if dtype.is_bool:
        return "?", _zero_or_one
    if dtype.name in _SCALAR_FORMATS:
        return _SCALAR_FORMATS[dtype.name], None
    scalar_type, is_complex = dtype.to_numpy().type, dtype.to_numpy().kind == "c"

    def convert(value: Any) -> bytes:
        converted = scalar_type(complex(value) if is_complex else float(value))
        if cmath.isfinite(value) and not cmath.isfinite(converted):
            raise OverflowError  # a finite value has become an infinity or a NaN
        return bytes(converted.tobytes())

    return f"{dtype.itemsize}s", convert


def _zero_or_one(value: Any) -> object:
    if value not in (0, 1):
        raise OverflowError
    return value


def fits(value: object, dtype: DType) -> bool:
    """Return whether a number is within the range of a dtype."""
    code, convert = scalar_format(dtype)
    try:
        struct.pack(f"<{code}", convert(value) if convert else value)
    except _PACKING_ERRORS:
        return False
    return True


class ParamBuffer:
    """The memory of one launch. The driver copies it before the launch returns, so it can then be used again."""

    __slots__ = ("call", "data")

    def __init__(self, layout: ParamLayout) -> None:
        table_offset = _round_up(layout.packer.size, 8)
        table = struct.Struct(f"<{len(layout.offsets)}Q")
        memory = ctypes.create_string_buffer(table_offset + table.size + TENSOR_MAP_BYTES)
        skip = -ctypes.addressof(memory) % TENSOR_MAP_BYTES
        base = ctypes.addressof(memory) + skip
        self.data = memoryview(memory).cast("B")[skip:]
        # The arguments of `cuLaunchKernelEx`. ctypes takes this tuple and what `byref` returns as they are, where it
        # would convert a `c_void_p` at each call.
        self.call = ctypes.byref(memory, skip), layout.handle, ctypes.byref(memory, skip + table_offset), None
        table.pack_into(self.data, table_offset, *(base + offset for offset in layout.offsets))


class ParamLayout:
    """Where each part of a program's launch lies in a buffer.

    `packer` takes x, y, z, `block`, the stream, `attributes`, how many of those to use, and then for each parameter:
    an array's pointer and its `array_tail` or `pointer_tail`; a scalar; a tensor map's bytes; a list's table and
    length, for its arrays or its maps; a report's address; or a grid's extents. The cluster is the last attribute, so
    that a count can leave it out.
    """

    def __init__(self, program: Program, signature: Signature, handle: object, *, dependent: bool) -> None:
        self.handle = handle
        self.block = block_field(program, program.shared_bytes)
        # A cooperative grid needs all its blocks resident at once, so it does not start beside the kernel before it.
        flags = [_COOPERATIVE] if program.syncs_grid else [_DEPENDENT_LAUNCH] * dependent
        self.flag_count = len(flags)  # the attributes that every launch has
        attributes = b"".join(_ATTRIBUTE.pack(flag, 1, 0, 0) for flag in flags)
        attributes += _ATTRIBUTE.pack(_CLUSTER_DIMENSION, program.cluster, 1, 1)
        self._attributes = ctypes.create_string_buffer(attributes)
        self.attributes = ctypes.addressof(self._attributes)
        self.offsets: list[int] = []
        self.tails: dict[int, struct.Struct] = {}  # by argument: the format of an array's extents and strides
        formats = _CONFIG.format
        for parameter in () if program.slots else program.parameters:
            if isinstance(parameter, ArrayParameter | ListParameter):
                spec = signature.arguments[parameter.argument]
                array = spec.element if isinstance(spec, ListSpec) else spec
                assert isinstance(array, ArraySpec)
                tail = self.tails[parameter.argument] = _tail_format(array)
                code, alignment = "Qi4x" if isinstance(parameter, ListParameter) else f"Q{tail.size}s", 8
            elif isinstance(parameter, PointerParameter):
                code, alignment = f"Q{_BOUNDS.size * parameter.has_bounds}s", 8
            elif isinstance(parameter, ReportParameter):
                code, alignment = "Q", 8
            elif isinstance(parameter, GridParameter):
                code, alignment = "3I", 8
            elif isinstance(parameter, ScalarParameter):
                code, alignment = scalar_format(parameter.dtype)[0], max(8, parameter.dtype.itemsize)
            elif isinstance(signature.arguments[parameter.argument], ListSpec):
                code, alignment = "Qi52x", 64
            else:
                code, alignment = f"{TENSOR_MAP_BYTES}s", TENSOR_MAP_BYTES
            end = struct.calcsize(formats)
            self.offsets.append(_round_up(end, alignment))
            formats += f"{self.offsets[-1] - end}x{code}"
        members = iter(program.parameters)
        for slot in program.slots:
            self.offsets.append(start := _round_up(struct.calcsize(formats), VECTOR_BYTES))
            for offset in slot.offsets:
                if isinstance(member := next(members), ScalarParameter):
                    code = scalar_format(member.dtype)[0]
                else:
                    pointee = signature.arguments[member.argument]
                    assert isinstance(pointee, ArraySpec)
                    self.tails[member.argument], code = _tail_format(pointee), "Q0s"  # the tail is cut off
                formats += f"{start + offset - struct.calcsize(formats)}x{code}"
            formats += f"{start + slot.size_bytes - struct.calcsize(formats)}x"
        self.packer = struct.Struct(formats)

    def array_tail(self, argument: int, geometry: Geometry) -> bytes:
        """Return what follows the pointer in an array parameter: its extents and strides."""
        return self.tails[argument].pack(*(geometry.shape or (1,)), *(geometry.strides or (1,)))


def pointer_tail(parameter: PointerParameter, signature: Signature, array: Geometry) -> bytes:
    """Return what follows the address in a pointer parameter. The kernel may see another dtype than the array's."""
    spec = signature.arguments[parameter.argument]
    assert isinstance(spec, ArraySpec)
    return _BOUNDS.pack(0, array.span()[1] // spec.dtype.itemsize) if parameter.has_bounds else b""


def block_field(program: Program, shared_bytes: int) -> bytes:
    return _BLOCK.pack(*program.block, shared_bytes)


def _tail_format(spec: ArraySpec) -> struct.Struct:
    rank = max(spec.rank, 1)
    if spec.index64:
        return struct.Struct(f"<{2 * rank}q")
    return struct.Struct(f"<{rank}i{rank % 2 * 4}x{rank}q" if spec.wide else f"<{2 * rank}i")


def tensor_map_geometry(parameter: TensorMapParameter, array: Geometry) -> TensorMapGeometry:
    itemsize = array.dtype.itemsize
    shape = [array.shape[axis] for axis in parameter.axes]
    if parameter.windows:
        pitch = array.strides[parameter.axes[-1]] if shape[-1] > 1 else 0
        return _with_windows(
            parameter, itemsize, [a or b for a, b in zip(parameter.windows, shape, strict=True)], pitch
        )
    strides = []
    reach = shape[0] * itemsize
    for axis in parameter.axes[1:]:
        # The stride of an axis of extent 1 is never used and can be anything, but the driver checks it all the same.
        strides.append(array.strides[axis] * itemsize if array.shape[axis] > 1 else _round_up(reach, VECTOR_BYTES))
        reach = strides[-1] * array.shape[axis]
    options = parameter.swizzle_bytes, parameter.rounds, parameter.adds_as
    return TensorMapGeometry(itemsize, tuple(shape), tuple(strides), parameter.box, *options)


def memory_map_geometry(parameter: MemoryMapParameter, pitch: int) -> TensorMapGeometry:
    return _with_windows(parameter, parameter.itemsize, parameter.windows, pitch)


def _with_windows(
    parameter: TensorMapParameter | MemoryMapParameter, itemsize: int, shape: Sequence[int], pitch: int
) -> TensorMapGeometry:
    pitches = (pitch * itemsize % MAX_PITCH_BYTES,) * (len(shape) - 1)
    extents, strides = (*shape, WINDOW_STEPS, WINDOW_STEPS), (*pitches, VECTOR_BYTES, VECTOR_BYTES * WINDOW_STEPS)
    options = parameter.swizzle_bytes, parameter.rounds, parameter.adds_as
    return TensorMapGeometry(itemsize, extents, strides, (*parameter.box, 1, 1), *options)


def read_config(config: Any) -> tuple[Grid, int, int]:
    """Return the grid of a buffer, the blocks in each of its clusters, and the shared memory of each block."""
    x, y, z, block, _, address, count = _CONFIG.unpack(ctypes.string_at(config, _CONFIG.size))
    attributes = _ATTRIBUTE.iter_unpack(ctypes.string_at(address, count * _ATTRIBUTE.size))
    cluster = next((blocks for kind, blocks, _, _ in attributes if kind == _CLUSTER_DIMENSION), 1)
    return (x, y, z), cluster, _BLOCK.unpack(block)[-1]


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
