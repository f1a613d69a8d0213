"""Launch one loaded kernel on arrays of known geometry.

A launch is given `values`: for each Python parameter, an array's pointer or a scalar. `Launcher` is the plain way to
do it. `Launcher.quick` writes the same steps out as straight-line Python, for the launches that repeat.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from kt._abi import ArrayParameter, ScalarParameter, Signature
from kt.runtime import frames
from kt.runtime.backends import Loaded
from kt.runtime.frames import Frame, Grid
from kt.runtime.views import Geometry

# (grid, stream or None, *values, *arguments) -> whether it could handle the launch
QuickLaunch = Callable[..., bool]

_MOST_STREAMS = 64  # for which a bound launch keeps a frame


class Assumptions(Protocol):
    """What a program assumed of the world outside its arguments."""

    changed: Callable[[], bool]


class Window(NamedTuple):
    """The byte ranges of two arguments meet when `low < values[first] - values[second] < high`."""

    first: int
    second: int
    low: int
    high: int


class Executable:
    """A loaded kernel, and what all its launches share."""

    def __init__(self, loaded: Loaded, signature: Signature) -> None:
        self.loaded = loaded
        self.program = loaded.program
        self.layout = frames.Layout(loaded.program, signature)
        # The driver reads a frame with the GIL released, so each launch takes one for itself and puts it back.
        self.spare_frames: list[Frame] = []


class Launcher:
    """An executable, and the geometry of its array arguments."""

    def __init__(self, executable: Executable, geometries: Sequence[Geometry | None]) -> None:
        self.executable = executable
        self.program = executable.program
        self._count = len(geometries)
        arrays = {index: geometry for index, geometry in enumerate(geometries) if geometry is not None}

        # For each C++ parameter: the bytes after an array's pointer, a scalar's conversion, or a map's geometry.
        self._fixed: list[Any] = []
        for parameter in self.program.parameters:
            if isinstance(parameter, ArrayParameter):
                self._fixed.append(executable.layout.array_tail(parameter.argument, arrays[parameter.argument]))
            elif isinstance(parameter, ScalarParameter):
                self._fixed.append(frames.scalar_format(parameter.dtype)[1])
            else:
                self._fixed.append(frames.tensor_map_geometry(parameter, arrays[parameter.argument]))

        # PyTorch is the only library that wants to hear of writes.
        self._tracked = tuple(index for index in self.program.written if arrays[index].library.mark_written)
        self._mark_written = arrays[self._tracked[0]].library.mark_written if self._tracked else None
        self._current_stream: Callable[[int], int] = _default_stream
        self._ordinal = 0
        for array in arrays.values():
            if array.device >= 0 and array.library.current_stream:
                self._current_stream, self._ordinal = array.library.current_stream, array.device
                break

    def frame(self, grid: Grid, stream: int, values: Sequence[Any]) -> Frame:
        """Return a new frame that holds one launch."""
        layout, cluster = self.executable.layout, self.program.cluster
        fields: list[object] = []
        for parameter, fixed in zip(self.program.parameters, self._fixed, strict=True):
            value = values[parameter.argument]
            if isinstance(parameter, ArrayParameter):
                fields += value, fixed
            elif isinstance(parameter, ScalarParameter):
                fields.append(fixed(value) if fixed else value)
            else:
                fields.append(self.executable.loaded.encode_tensor_map(value, fixed))
        frame = Frame(layout)
        clustered = cluster > 1 and grid[0] % cluster == 0
        layout.packer.pack_into(frame.data, 0, *grid, layout.block, stream, layout.attributes, clustered, *fields)
        return frame

    def submit(self, frame: Frame) -> None:
        loaded = self.executable.loaded
        if status := loaded.launch(frame.config, loaded.handle, frame.parameters, None):
            loaded.recover(frame, status)

    def mark_written(self, arguments: Sequence[object]) -> None:
        if self._mark_written:
            self._mark_written(tuple(arguments[index] for index in self._tracked))

    def bind(self, grid: Grid, values: Sequence[Any], arguments: Sequence[object], keep: object) -> Callable[[], None]:
        """Return a function that launches on the stream that is current when it is called, and that holds `keep`."""
        loaded, current_stream, ordinal = self.executable.loaded, self._current_stream, self._ordinal
        launch, handle, mark_written = loaded.launch, loaded.handle, self._mark_written
        tracked = tuple(arguments[index] for index in self._tracked)
        by_stream: dict[int, Frame] = {}  # a frame never changes once it is here, so threads can share it

        def bound() -> None:
            stream = current_stream(ordinal)
            frame = by_stream.get(stream)
            if frame is None:
                if len(by_stream) >= _MOST_STREAMS:
                    by_stream.clear()
                frame = by_stream[stream] = self.frame(grid, stream, values)
            if status := launch(frame.config, handle, frame.parameters, None):
                loaded.recover(frame, status)
            if mark_written:
                mark_written(tracked)

        bound.__dict__["_keep_alive"] = keep
        return bound

    def quick(
        self, assumptions: Assumptions, windows: Sequence[Window], meeting: dict[tuple[int | None, ...], QuickLaunch]
    ) -> QuickLaunch:
        """Return the generated launch. Where the arrays of some window meet, it defers to `meeting[distances(...)]`."""
        pairs = tuple((window.first, window.second) for window in windows)
        kinds = tuple(
            (type(parameter).__name__, parameter.argument, fixed is not None)
            for parameter, fixed in zip(self.program.parameters, self._fixed, strict=True)
        )
        make = _generate(self._count, kinds, self.program.cluster, pairs, self._tracked)
        bounds = [bound for window in windows for bound in (window.low, window.high)]
        return make(
            self.executable,
            assumptions,
            meeting,
            self._current_stream,
            self._ordinal,
            self._mark_written,
            *self._fixed,
            *bounds,
        )


def distances(windows: Sequence[Window], values: Sequence[Any]) -> tuple[int | None, ...]:
    """Return for each window how far apart its pointers are, or None if its arrays do not meet."""
    return tuple(gap if low < (gap := values[a] - values[b]) < high else None for a, b, low, high in windows)


def _default_stream(ordinal: int) -> int:
    return 0


_QUICK_LAUNCH = """\
def make(executable, assumptions, meeting, current_stream, ordinal, mark_written, {constants}):
    loaded, layout, spare = executable.loaded, executable.layout, executable.spare_frames
    launch, handle, encode = loaded.launch, loaded.handle, loaded.encode_tensor_map
    pack_into, block, attributes = layout.packer.pack_into, layout.block, layout.attributes

    def run(grid, stream, {inputs}):
        if {any_meet}:
            other = meeting.get(({distances}))
            return other is not None and other(grid, stream, {inputs})
        if assumptions.changed():
            return False
        y = z = 1
        if type(grid) is tuple:
            if len(grid) == 1:
                x, = grid
            elif len(grid) == 2:
                x, y = grid
            elif len(grid) == 3:
                x, y, z = grid
            else:
                return False
        else:
            x = grid
        if stream is None:
            stream = current_stream(ordinal)
        try:
            frame = spare.pop()
        except IndexError:
            frame = Frame(layout)
        try:
            if not (0 < x <= {limits[0]} and 0 < y <= {limits[1]} and 0 < z <= {limits[2]}):
                return False
            pack_into(frame.data, 0, x, y, z, block, stream, attributes, {clustered}, {fields})
        except REFUSALS:
            return False
        status = launch(frame.config, handle, frame.parameters, None)
        if status:
            loaded.recover(frame, status)
        spare.append(frame)
        {mark_written}
        return True

    return run
"""


@functools.lru_cache(maxsize=1024)
def _generate(
    count: int,
    kinds: tuple[tuple[str, int, bool], ...],
    cluster: int,
    pairs: tuple[tuple[int, int], ...],
    tracked: tuple[int, ...],
) -> Callable[..., QuickLaunch]:
    """Compile the maker of quick launches for one shape of call. Anything unusual makes a quick launch return False."""
    fields = []
    for position, (kind, argument, has_fixed) in enumerate(kinds):
        if kind == ArrayParameter.__name__:
            fields.append(f"value{argument}, fixed{position}")
        elif kind == ScalarParameter.__name__:
            fields.append(f"fixed{position}(value{argument})" if has_fixed else f"value{argument}")
        else:
            fields.append(f"encode(value{argument}, fixed{position})")
    gaps = [f"value{first} - value{second}" for first, second in pairs]
    meets = [f"low{position} < {gap} < high{position}" for position, gap in enumerate(gaps)]
    source = _QUICK_LAUNCH.format(
        constants=", ".join([f"fixed{i}" for i in range(len(kinds))] + [f"low{i}, high{i}" for i in range(len(pairs))]),
        inputs=", ".join([f"value{i}" for i in range(count)] + [f"argument{i}" for i in range(count)]),
        any_meet=" or ".join(meets) or "False",
        distances="".join(f"{gap} if {meet} else None, " for gap, meet in zip(gaps, meets, strict=True)),
        limits=frames.GRID_LIMITS,
        clustered=f"x % {cluster} == 0" if cluster > 1 else "0",
        fields=", ".join(fields),
        mark_written=f"mark_written(({''.join(f'argument{i}, ' for i in tracked)}))" if tracked else "",
    )
    namespace: dict[str, Any] = {"Frame": Frame, "REFUSALS": (*frames.PACKING_ERRORS, TypeError, ValueError)}
    exec(compile(source, "<kt launch>", "exec"), namespace)
    make: Callable[..., QuickLaunch] = namespace["make"]
    return make
