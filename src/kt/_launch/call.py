"""One call of a kernel, resolved: its arrays read, and its back end and stream chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kt._arguments.flatten import flatten
from kt._arguments.parameters import Parameters
from kt._arguments.specialize import geometries_of, view_of, with_flat_lists
from kt._launch.guards import Guards
from kt._launch.pointers import widened
from kt.runtime import settings
from kt.runtime.array_view import HOST
from kt.runtime.arrays import recognize
from kt.runtime.launch import backends, staging, streams
from kt.runtime.launch.backends import Gpu
from kt.runtime.launch.launcher import Launcher
from kt.runtime.launch.param_buffer import Grid


class Call:
    """`parameters` and `arguments` are the leaves, and `given` has an argument for each Python parameter."""

    def __init__(
        self, declared: Parameters, given: Sequence[Any], stream: int | None, *, any_shapes: bool = False
    ) -> None:
        """With `any_shapes`, the guards also pass lists and pointers of other shapes that get the same variant."""
        self.given = given
        self.checked = settings.checked()
        parameters, arguments = flatten(declared, given)
        self.parameters, self.arguments = parameters, arguments
        # These come first, so that they see any change from here on.
        self.guards = Guards(parameters, arguments, given, exact=None if any_shapes else parameters.members)
        # A DLPack producer must be told the stream, which the other arrays decide.
        exported = {index for index, argument in enumerate(arguments) if recognize.uses_dlpack(argument)}
        found = {i: view_of(parameters, i, argument) for i, argument in enumerate(arguments) if i not in exported}
        self.stream, self.other_streams = streams.choose(filter(None, found.values()), stream)
        found.update({index: view_of(parameters, index, arguments[index], self.stream) for index in exported})

        self.views = with_flat_lists(parameters, found)
        self.geometries = geometries_of(self.views, len(arguments))
        self.values = [self.views[i].pointer if i in self.views else value for i, value in enumerate(arguments)]
        self.backend = backends.choose(self._ordinal())
        on_gpu = isinstance(self.backend, Gpu)
        self.staged = {index: view for index, view in self.views.items() if on_gpu and view.geometry.device == HOST}
        # With no array and no stream the caller has nothing to wait on, and the kernel's prints would never show.
        self.must_wait = on_gpu and not self.views and stream is None

    def _ordinal(self) -> int | None:
        """Return the GPU that the arrays are on, or None if they name none. Refuse arrays that are apart."""
        error, names = self.parameters.error, self.parameters.names
        on_gpus = {index: view.geometry.device for index, view in self.views.items() if view.geometry.device >= 0}
        first = next(iter(on_gpus), None)
        for index, view in self.views.items():
            device = view.geometry.device
            if isinstance(self.arguments[index], recognize.ArrayLike):
                help = "it serves only `emit`, `compile` and `max_resident_blocks`"
                raise error(index, "is an ArrayLike, which has no memory", help)
            if first is None or view.geometry.library is recognize.NUMPY:
                continue
            if device == HOST or 0 <= device != on_gpus[first]:
                place = "the host" if device == HOST else f"GPU {device}"
                problem = f"is on {place}, but `{names[first]}` is on GPU {on_gpus[first]}"
                raise error(index, problem, "move the arrays to one device")
        if first is None:
            return None
        if settings.backend() == "cpu":
            raise error(first, "is on a GPU, but KT_BACKEND is cpu", "pass host arrays, or unset KT_BACKEND")
        return on_gpus[first]

    @property
    def key(self) -> object:
        """Equal for calls with the same arguments. The geometries add the arrays that guards cannot describe."""
        return self.backend, self.guards.key_without_settings, *self.geometries

    @property
    def pointers(self) -> tuple[int, ...]:
        return tuple(view.pointer for view in self.views.values())

    @property
    def is_plain(self) -> bool:
        """Whether launching takes nothing but the launch, on the current stream of one library at most."""
        if self.checked or self.must_wait:
            return False
        # An array that comes through a protocol is exported for each launch, which is also what orders the streams.
        if self.staged or not self.guards.describe(self.views):
            return False
        return len({view.geometry.library for view in self.views.values() if view.geometry.device != HOST}) <= 1

    def run(self, launcher: Launcher, grid: Grid) -> None:
        if 0 in grid:
            return
        launcher.announce(self.arguments)  # first, since a checked kernel that faults has written too
        if isinstance(self.backend, Gpu) and (self.staged or self.other_streams or self.must_wait):
            with self.ordered(self.backend):
                self._run_staged(self.backend, launcher, grid)
        else:
            launcher.run(grid, self.stream, self.values)

    @contextmanager
    def ordered(self, gpu: Gpu) -> Iterator[None]:
        """Make the GPU current, and put work after what the arrays' other streams hold and before what they get."""
        with gpu.driver.using(gpu.device):
            # A graph cannot depend on work outside it, and asking it to would spoil the capture.
            others = () if self.other_streams and gpu.driver.is_capturing(self.stream) else self.other_streams
            for other in others:
                gpu.driver.order(first=other, then=self.stream)
            yield
            for other in others:
                gpu.driver.order(first=self.stream, then=other)

    def _run_staged(self, gpu: Gpu, launcher: Launcher, grid: Grid) -> None:
        if not self.staged:
            launcher.run(grid, self.stream, self.values)
            if self.must_wait and not gpu.driver.is_capturing(self.stream):
                gpu.driver.synchronize(self.stream)
            return
        if gpu.driver.is_capturing(self.stream):
            problem = "is on the host, and cannot be copied while a CUDA graph is being captured"
            raise self.parameters.error(next(iter(self.staged)), problem, "pass an array that is on the GPU")
        views = self.staged
        if launcher.executable.signature.has_pointers:
            views = {index: widened(self.arguments[index], view) for index, view in views.items()}
        with staging.staged(gpu.driver, views, launcher.written, self.stream) as copies:
            values = [
                copies[index] + value - views[index].pointer if index in copies else value
                for index, value in enumerate(self.values)
            ]
            launcher.run(grid, self.stream, values)
