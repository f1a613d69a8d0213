"""From a kernel's arguments to a launch.

Launches that repeat run generated code (`kt._launch.fast_path`). Whatever is new or unusual goes to
`Dispatcher._launch_slowly`, which checks everything, raises every error, and leaves generated code for the next call.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from kt._arguments.flatten import flatten
from kt._arguments.options import Hints
from kt._arguments.parameters import Parameters
from kt._arguments.specialize import geometries_of, inspect_call, views_of
from kt._core import forks
from kt._core.abi import Program
from kt._core.errors import LaunchError
from kt._launch import bound, fast_path, grids, replay
from kt._launch.call import Call
from kt._launch.fast_path import Entries
from kt._launch.guards import Guards
from kt._launch.variants import AliasVariant, LaunchPlan, Variant, Variants
from kt.runtime import line_map, settings
from kt.runtime.arrays.recognize import ArrayLike
from kt.runtime.launch import backends, observers
from kt.runtime.launch.codegen import hide_from_dynamo
from kt.runtime.launch.launcher import Launcher
from kt.runtime.launch.param_buffer import DERIVED, Grid

_MAX_GEOMETRIES = 1024  # remembered for each kernel, so that ever new shapes take no more memory
_MAX_ARRAYS = 65536  # in all of them, which only lists come near
# One in this many of the launches that miss the fused entry takes the slow path, which fuses an entry for it.
_RESPECIALIZE_EVERY = 1024

_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Dispatcher:
    def __init__(
        self,
        function: FunctionType,
        parameters: Parameters,
        hints: Hints,
        install: Callable[[Entries], None],
        trace: Callable[[Any, Sequence[Any]], bool],
        result_of: Callable[[Variant], object],
    ) -> None:
        """`install` is given the entries that launches should use from then on. `trace` may take a launch over.

        `result_of` gives what the launches of a variant return.
        """
        self._result_of = result_of
        self._parameters, self._hints, self._install, self._trace = parameters, hints, install, trace
        self._variants = Variants(function, parameters.kernel_name, hints)
        self._plans: dict[object, LaunchPlan] = {}
        self._held_arrays = 0
        countdown = itertools.cycle(range(_RESPECIALIZE_EVERY - 1, -1, -1))
        self._quick = fast_path.LaunchTable(parameters, hints.block, self._launch_slowly, countdown)
        self.general = self._quick.general
        _dispatchers.add(self)

    @property
    def newest_program(self) -> Program | None:
        return self._variants.newest

    def prepare(self, grid: Any, call: Call) -> tuple[AliasVariant, Grid]:
        """Return how to launch a call on an evaluated grid, compiling the kernel if need be."""
        if grid is DERIVED and not any(leaf.partition for leaf in call.parameters):
            raise grids.missing(self._parameters.kernel_name)
        alias_variant = self._place(call)
        launcher = alias_variant.launcher
        extents = grids.settle(grid, launcher.grid_rule, launcher.program, call.parameters, self._hints)
        launcher.check_resources(extents, call.values)
        return alias_variant, extents

    def resident_blocks(self, arguments: Sequence[Any]) -> int:
        """With an `ArrayLike` among them, the arguments are examples, and their arrays are taken to lie apart."""
        leaves, values = flatten(self._parameters, arguments)
        if not any(isinstance(value, ArrayLike) for value in values):
            call = Call(self._parameters, arguments, None)
            return self._place(call).launcher.resident_blocks(call.values)
        executable = self.variant_for(arguments).executable
        rule = grids.rule_of(executable.program, self._hints, None)
        geometries = geometries_of(views_of(leaves, values), len(values))
        return Launcher(leaves.kernel_name, executable, geometries, leaves.members, rule).resident_blocks(values)

    def variant_for(self, examples: Sequence[Any]) -> Variant:
        """Return the variant for example arguments, whose arrays are taken to lie apart."""
        signature, geometries = inspect_call(self._parameters, examples)
        backend = backends.choose(next((array.device for array in geometries if array.device >= 0), None))
        options = self._hints.options(backend.arch(), checked=settings.checked())
        with line_map.citing(self._hints.location):
            return self._variants.get(signature, backend, options)

    def bind(self, given_grid: Any, arguments: Sequence[Any]) -> Callable[[], None]:
        grid = grids.evaluate(given_grid, self._parameters, arguments, self._hints)
        any_shapes = not callable(given_grid)  # which is called again only on the slow path
        call = Call(self._parameters, arguments, None, any_shapes=any_shapes)
        alias_variant, extents = self.prepare(grid, call)
        name = self._parameters.kernel_name

        def launch(is_original: object) -> None:
            if not is_original:
                problem = f"this is a copy of a bound launch of `{name}`, which would use the original's arrays"
                raise LaunchError(problem, help="bind the kernel again, to the copy's arrays")
            if self._trace(given_grid, arguments):
                return
            again = Call(self._parameters, arguments, None, any_shapes=any_shapes)
            is_same = again.key == call.key
            if is_same and again.pointers == call.pointers:
                again.run(alias_variant.launcher, extents)
            elif not alias_variant.variant.manifest.still_holds():
                problem = f"since `{name}` was bound, an array has changed, and so has something that it compiled in"
                raise LaunchError(problem, help="bind it again")
            else:
                new_grid = grid if is_same else grids.evaluate(given_grid, self._parameters, arguments, self._hints)
                moved, new_extents = self.prepare(new_grid, again)
                again.run(moved.launcher, new_extents)

        hide_from_dynamo(launch)
        is_quick = call.is_plain and 0 not in extents
        function = bound.generate(call, alias_variant, extents, otherwise=launch) if is_quick else launch
        return bound.BoundLaunch(name, function).launch

    def forget(self) -> None:
        """Send the next launch down the slow path."""
        self._quick.clear()
        self._install(self.general)

    def _place(self, call: Call) -> AliasVariant:
        with line_map.citing(self._hints.location):
            return self._plan(call).place(call)

    def _plan(self, call: Call) -> LaunchPlan:
        arch = call.backend.arch()
        key = call.key, arch, call.checked
        try:
            plan = self._plans.get(key)
        except TypeError:  # an unhashable constant, which LaunchPlan refuses by name
            plan = None
        if plan is None or not plan.is_current():
            plan = LaunchPlan(self._variants, call, arch)
            if len(self._plans) >= _MAX_GEOMETRIES or self._held_arrays >= _MAX_ARRAYS:
                self._plans.clear()
                self._quick.clear()
                self._held_arrays = 0
            self._held_arrays += len(call.views)
            self._plans[key] = plan
        return plan

    def _launch_slowly(self, grid: Any, stream: int | None, arguments: Sequence[Any]) -> object:
        if self._trace(grid, arguments):
            return None
        call = Call(self._parameters, arguments, stream, any_shapes=True)
        alias_variant, extents = self.prepare(grid, call)
        result = self._result_of(alias_variant.variant)
        # With no array on a GPU, the GPU is whichever is current, which no guard reads.
        settled = isinstance(call.backend, backends.Cpu) or any(
            view.geometry.device >= 0 for view in call.views.values()
        )
        if (recorded := observers.recorders.get(threading.get_ident())) is not None:
            recorded.append(replay.Recorded(call, alias_variant, extents, stream))
        elif settled and call.is_plain and 0 not in extents:
            # A fused entry that missed would have read the lists for nothing.
            fused = self.general if call.parameters.members else self._quick.fused(call, alias_variant, result)
            run = fast_path.quick_launch(call.guards, alias_variant)
            # Another thread may have changed an array since it was read, perhaps during a compilation.
            if Guards(call.parameters, call.arguments, arguments).key == call.guards.key:
                self._quick.add(call.guards, run, alias_variant.placement, result)
                self._install(fused)
        call.run(alias_variant.launcher, extents)
        return result


@forks.in_child
def _forget_quick_launches() -> None:
    """Send a forked child down the slow path, which knows that it must not touch the parent's GPU."""
    for dispatcher in _dispatchers:
        dispatcher.forget()
