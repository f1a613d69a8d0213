"""Launch one loaded kernel on arrays of known geometry.

A launch is given `values`: for each leaf, an array's pointer or a scalar. `Launcher` is the plain way to do it;
`kt._launch.fast_path_body` writes the same steps out for the launches that repeat.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from kt._core import launch_sizes
from kt._core.abi import (
    ArgumentSize,
    ArrayParameter,
    GridParameter,
    MemoryMapParameter,
    PointerParameter,
    ReportParameter,
    ScalarParameter,
    Signature,
    TensorMapParameter,
)
from kt._core.errors import NoRoomError
from kt.runtime import check_reports
from kt.runtime.array_view import Geometry
from kt.runtime.arrays import tensors
from kt.runtime.cuda.driver import TensorMapGeometry
from kt.runtime.launch import param_buffer
from kt.runtime.launch.backends import Loaded
from kt.runtime.launch.list_table import ADDRESS, ListGeometry, TableFormat
from kt.runtime.launch.observers import Observers
from kt.runtime.launch.param_buffer import Grid, GridRule, ParamBuffer

_MAX_KEPT_BUFFERS = _MAX_KEPT_SIZES = 256


class Executable:
    """A loaded kernel, and what all its launches share."""

    def __init__(self, loaded: Loaded, signature: Signature, *, dependent: bool) -> None:
        self.loaded, self.signature = loaded, signature
        self.program = loaded.program
        self.layout = param_buffer.ParamLayout(loaded.program, signature, loaded.handle, dependent=dependent)
        # The driver reads a buffer with the GIL released, so each launch takes one for itself and puts it back.
        self.spare_buffers: list[ParamBuffer] = []
        self.kept_buffers: dict[object, ParamBuffer] = {}  # these never change, so threads share them
        # By the address of the last tensor, which is the likeliest to be new, and then by the rest of the launch.
        self.repeats: dict[int, dict[object, object]] = {}

    def keep(self, key: object, buffer: ParamBuffer) -> None:
        if len(self.kept_buffers) >= _MAX_KEPT_BUFFERS:
            self.kept_buffers.clear()
            self.repeats.clear()
        self.kept_buffers[key] = buffer


class MemoryMaps:
    """`geometry` gives that of a parameter, for the values of the arguments that `scalars` lists."""

    def __init__(self, parameter: MemoryMapParameter) -> None:
        self.scalars = launch_sizes.scalars_of([parameter.pitch])

        @functools.lru_cache(_MAX_KEPT_SIZES)
        def geometry(*values: int) -> TensorMapGeometry:
            pitch = launch_sizes.exactly(parameter.pitch, dict(zip(self.scalars, values, strict=True)))
            return param_buffer.memory_map_geometry(parameter, pitch)

        self.geometry = geometry


class Launcher:
    """An executable, and the geometry of its array arguments. `members` gives the leaves that each list holds."""

    def __init__(
        self,
        kernel_name: str,
        executable: Executable,
        geometries: Sequence[Geometry | None],
        members: Mapping[int, range],
        grid_rule: GridRule,
    ) -> None:
        self.executable, self.program, self.grid_rule = executable, executable.program, grid_rule
        self.written = with_members(self.program.written, members)
        arrays = {index: geometry for index, geometry in enumerate(geometries) if geometry is not None}
        self.arrays, self.members = arrays, members
        self.table_format = TableFormat(executable.loaded, executable.layout, arrays, members)
        self._lists = [ListGeometry([arrays[leaf] for leaf in own]) for own in members.values()]
        tail = executable.layout.array_tail

        # For each C++ parameter: the bytes after an array's pointer, a scalar's conversion, a map's geometry, or a
        # list's length.
        self.fixed: list[Any] = []
        for parameter in self.program.parameters:
            index = parameter.argument
            if index in members:
                self.fixed.append(len(members[index]))
            elif isinstance(parameter, ArrayParameter):
                self.fixed.append(tail(index, arrays[index]))
            elif isinstance(parameter, PointerParameter):
                self.fixed.append(param_buffer.pointer_tail(parameter, executable.signature, arrays[index]))
            elif isinstance(parameter, ScalarParameter):
                self.fixed.append(param_buffer.scalar_format(parameter.dtype)[1])
            elif isinstance(parameter, TensorMapParameter):
                self.fixed.append(param_buffer.tensor_map_geometry(parameter, arrays[index]))
            elif isinstance(parameter, MemoryMapParameter):
                self.fixed.append(MemoryMaps(parameter))
            else:
                self.fixed.append(None)

        # The scalar arguments on which the size of the shared memory depends, and that size for their values.
        sizes = [size for array in self.program.launch_sized for size in array.shape]
        self.sizing = launch_sizes.scalars_of(sizes)
        self.shared_bytes: Callable[..., int] = lambda: executable.program.shared_bytes
        if sizes:
            find = functools.partial(_shared_bytes, executable.loaded, arrays, self.sizing)
            self.shared_bytes = functools.lru_cache(_MAX_KEPT_SIZES)(find)

        # PyTorch is the only library that wants to hear of launches.
        self.tensors = [index for index, array in arrays.items() if array.library.name == tensors.NAME]
        unread, written = set(with_members(self.program.unread, members)), set(self.written)
        # As in Triton, autograd hears nothing of what a kernel does through pointers.
        watched = [] if executable.signature.has_pointers else self.tensors
        read = [index for index in watched if index not in unread]
        changed = [index for index in watched if index in written]
        self.observers = Observers(kernel_name, self.tensors, read, changed) if self.tensors else None
        self.current_stream: Callable[[int], int] = _default_stream
        self.ordinal = 0
        for array in arrays.values():
            if array.device >= 0 and array.library.current_stream:
                self.current_stream, self.ordinal = array.library.current_stream, array.device
                break

    def _shared_bytes_for(self, values: Sequence[Any]) -> int:
        return self.shared_bytes(*(values[index] for index in self.sizing))

    def resident_blocks(self, values: Sequence[Any]) -> int:
        """Return the most blocks of the kernel's own grid that can run at once."""
        ctas = self.executable.loaded.resident_blocks(self._shared_bytes_for(values))
        mapping = self.program.grid_parameter
        return ctas // mapping.ctas_per_block * mapping.blocks_per_cta

    def check_resources(self, grid: Grid, values: Sequence[Any]) -> None:
        """Raise the error that refuses a launch for which the GPU has no room."""
        if 0 in grid:
            return
        self._shared_bytes_for(values)
        if self.program.syncs_grid and (blocks := math.prod(grid)) > (most := self.resident_blocks(values)):
            name = self.program.name
            raise NoRoomError(
                f"`{name}` synchronises its grid, so all its blocks must be resident at once. "
                f"The grid has {blocks} blocks, but at most {most} fit",
                help=f"launch no more than `{name}.max_resident_blocks(...)`, "
                "and let each thread take several elements in a loop",
            )

    def run(self, grid: Grid, stream: int, values: Sequence[Any]) -> None:
        """Launch. A checked kernel is waited for, and its fault raised, unless a graph is being captured."""
        scratch, table = self.executable.loaded.scratch, self.table(values)
        if ReportParameter() not in self.program.parameters or scratch.is_capturing(stream):
            self.submit(self.pack(grid, stream, values), table, stream)
            return
        with scratch.lend(check_reports.BLANK, stream) as report:
            self.submit(self.pack(grid, stream, values, report), table, stream)
            record = scratch.read(report, len(check_reports.BLANK), stream)
        check_reports.raise_fault(self.program, record)

    def table(self, values: Sequence[Any]) -> bytes:
        """Return what describes the arrays of the lists, which is nothing if there are none."""
        return self.table_format.contents(self._lists, [values[index] for index in self.arrays])

    def pack(self, grid: Grid, stream: int, values: Sequence[Any], report: int = 0) -> ParamBuffer:
        """Return a new buffer that holds one launch."""
        buffer, fields = ParamBuffer(self.executable.layout), self.fields(grid, stream, values, report=report)
        self.executable.layout.packer.pack_into(buffer.data, 0, *fields)
        return buffer

    def fields(
        self,
        grid: Grid,
        stream: object,
        values: Sequence[Any],
        encode: Callable[..., object] | None = None,
        report: int = 0,
    ) -> list[object]:
        """Return what the layout's packer takes. With its own `encode` of tensor maps, a pointer may be any object."""
        encode = encode or self.executable.loaded.encode_tensor_map
        layout, cluster, launched = self.executable.layout, self.program.cluster, grid
        fields: list[object] = []
        for parameter, fixed in zip(self.program.parameters, self.fixed, strict=True):
            value = values[parameter.argument] if parameter.argument >= 0 else report
            if isinstance(parameter, GridParameter):
                fields += grid
                launched = param_buffer.launched_grid(*grid, parameter, self.executable.loaded.multiprocessors)
            elif isinstance(parameter, ArrayParameter | PointerParameter):
                fields += value, fixed
            elif parameter.argument in self.members:
                fields += 0, fixed  # `submit` finds out where the table lies
            elif isinstance(parameter, TensorMapParameter):
                fields.append(encode(value, fixed))
            elif isinstance(parameter, MemoryMapParameter):
                geometry = fixed.geometry(*(values[index] for index in fixed.scalars))
                fields.append(encode(value or self.executable.loaded.tables.blank, geometry))  # an empty array has none
            else:
                fields.append(fixed(value) if fixed else value)
        count = layout.flag_count + (cluster > 1 and grid[0] % self.program.cluster_blocks == 0)
        block = param_buffer.block_field(self.program, self._shared_bytes_for(values))
        return [*launched, block, stream, layout.attributes, count, *fields]

    def submit(self, buffer: ParamBuffer, table: bytes, stream: int) -> None:
        """Launch a buffer that was packed for this stream. If there is a table, no other thread may use the buffer."""
        if table:
            self.executable.loaded.tables.use(table, stream, self._submit_at, buffer)
        else:
            self._submit_at(buffer, 0)

    def _submit_at(self, buffer: ParamBuffer, table_address: int) -> None:
        loaded = self.executable.loaded
        for in_buffer, in_table in self.table_format.offsets:
            ADDRESS.pack_into(buffer.data, in_buffer, table_address + in_table)
        if status := loaded.launch(*buffer.call):
            loaded.recover(buffer, status)
        loaded.note(loaded.label)

    def names_to_submit(self) -> dict[str, object]:
        """Return what generated code needs to choose the stream, and to do what `submit` does."""
        loaded = self.executable.loaded
        names = {"submit": loaded.launch, "recover": loaded.recover, "note": loaded.note, "label": loaded.label}
        names |= {"use_table": loaded.tables.use, "submit_at": self._submit_at}
        return names | {"current_stream": self.current_stream, "ordinal": self.ordinal}

    def spell(self, arrays: Collection[int], of_argument: Callable[[int], str], of_list: str) -> str:
        """Return the items of a tuple in generated code, with one for each of these arrays in the order of the leaves.

        A list's come all together, from the attribute `of_list` of its `value<index>`.
        """
        first_member = min((leaves[0] for leaves in self.members.values()), default=math.inf)
        items = [of_argument(index) for index in arrays if index < first_member]
        items += [f"*value{index}.{of_list}" for index, leaves in self.members.items() if leaves[0] in arrays]
        return "".join(f"{item}, " for item in items)

    def announce(self, arguments: Sequence[object]) -> None:
        """Tell PyTorch of a launch on these leaves, or raise the error with which it refuses one."""
        if self.observers:
            self.observers.admit(*(arguments[index] for index in self.tensors))


def with_members(arguments: Sequence[int], members: Mapping[int, range]) -> tuple[int, ...]:
    """Return these leaves, with each list replaced by all the arrays that it holds."""
    return tuple(leaf for index in arguments for leaf in members.get(index, (index,)))


def _shared_bytes(loaded: Loaded, arrays: Mapping[int, Geometry], sizing: Sequence[int], *scalars: Any) -> int:
    def lookup(size: ArgumentSize) -> int:
        if size.axis is None:
            return operator.index(scalars[sizing.index(size.argument)])
        return arrays[size.argument].shape[size.axis]

    return launch_sizes.shared_bytes(loaded.program, lookup, loaded.shared_limit_bytes)


def _default_stream(ordinal: int) -> int:
    return 0
